#include "packing.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "memory.h"

namespace recordfeed {
namespace {

void require(bool holds) {
  if (!holds) throw std::invalid_argument("The arguments for packing do not agree.");
}

size_t words_for(int64_t length) { return (length + 63) / 64; }

// Best fit decreasing. Rows then come in the order of their first segments, and segments in stored
// order within a row. Returns the slots taken.
int64_t fit(std::vector<Segment>& segments, PackRules rules) {
  struct Row {
    int64_t free, segments = 0, next_slot = -1;
  };
  std::vector<size_t> order(segments.size()), row_of(segments.size()), open;
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return segments[a].size > segments[b].size; });
  std::vector<Row> rows;
  for (const size_t number : order) {
    const int64_t size = segments[number].size;
    size_t best = open.size();
    int64_t least = rules.length + 1;
    for (size_t i = 0; i < open.size(); ++i) {
      const int64_t free = rows[open[i]].free;
      if (size <= free && free < least) best = i, least = free;
    }
    if (best == open.size()) {
      open.push_back(rows.size());
      rows.push_back({rules.length});
    }
    Row& row = rows[row_of[number] = open[best]];
    row.free -= size;
    if (++row.segments == rules.max_segments || row.free == 0) open.erase(open.begin() + best);
  }

  int64_t room = 0;
  for (size_t number = 0; number < segments.size(); ++number) {
    Row& row = rows[row_of[number]];
    if (row.next_slot < 0) row.next_slot = room, room += rules.length;
    segments[number].slot = row.next_slot;
    row.next_slot += segments[number].size;
  }
  std::sort(segments.begin(), segments.end(), [](auto& a, auto& b) { return a.slot < b.slot; });
  return room;
}

// The segments of one stretch that starts at the slot `first`, in order. Returns the slots taken.
int64_t lay_out(Stretches stretches, size_t stretch, int64_t first, PackRules rules,
                std::vector<Segment>& segments) {
  const int64_t begin = stretches.bounds[stretch], end = stretches.bounds[stretch + 1];
  require(0 <= begin && end <= std::ssize(stretches.lengths) && rules.length > 0 && first >= 0);
  segments.clear();
  int64_t slot = first;
  for (int64_t document = begin; document < end; ++document) {
    if (stretches.lengths[document] <= 0) continue;
    int64_t size = stretches.lengths[document] + rules.marks;
    if (!rules.split && rules.truncate) size = std::min(size, rules.length);
    for (int64_t skip = 0; skip < size;) {
      const int64_t fits = rules.length - (rules.split ? slot % rules.length : 0);
      const int64_t part = std::min(size - skip, fits);
      segments.push_back({document, skip, part, slot});
      skip += part;
      slot += part;
    }
  }
  if (rules.split) return slot - first;
  require(first % rules.length == 0);
  const int64_t room = fit(segments, rules);
  for (Segment& segment : segments) segment.slot += first;
  return room;
}

// Writes one segment of one column, and returns its end.
uint8_t* store_segment(Segment segment, int64_t tokens, const TokenColumn& column, uint8_t* to) {
  const int64_t width = column.pad.size(), start = column.starts[segment.document];
  require(start >= 0 && start + tokens <= std::ssize(column.values) / width);
  size_t skip = segment.skip * width, left = segment.size * width;
  for (Bytes part :
       {column.bos, column.values.subspan(start * width, tokens * width), column.eos}) {
    const size_t skipped = std::min(skip, part.size());
    const size_t taken = std::min(left, part.size() - skipped);
    to = copy(part.subspan(skipped, taken), to);
    skip -= skipped;
    left -= taken;
  }
  require(left == 0);
  return to;
}

// Repeats `token`, in copies that double.
void pad(Bytes token, uint8_t* from, uint8_t* end) {
  for (uint8_t* to = from < end ? copy(token, from) : end; to < end;) {
    to = copy({from, static_cast<size_t>(std::min(to - from, end - to))}, to);
  }
}

void number_segments(const uint8_t* ends, int64_t length, int32_t* ids, int32_t* positions) {
  int64_t start = 0;
  int32_t id = 0;
  for (size_t word = 0; word < words_for(length); ++word) {
    for (auto bits = load<uint64_t>(ends + 8 * word); bits; bits &= bits - 1) {
      const int64_t stop = 64 * word + std::countr_zero(bits) + 1;
      require(stop <= length);
      ++id;
      for (int64_t at = start; at < stop; at += 64) {
        const int64_t end = std::min(at + 64, stop);
        prefetch_output(ids + at, 256);
        prefetch_output(positions + at, 256);
        std::fill(ids + at, ids + end, id);
        std::iota(positions + at, positions + end, static_cast<int32_t>(at - start));
      }
      start = stop;
    }
  }
  std::fill(ids + start, ids + length, 0);
  std::fill(positions + start, positions + length, 0);
}

}  // namespace

std::vector<int64_t> rooms(Stretches stretches, PackRules rules) {
  std::vector<int64_t> found;
  std::vector<Segment> segments;
  for (size_t stretch = 0; stretch + 1 < stretches.bounds.size(); ++stretch) {
    found.push_back(lay_out(stretches, stretch, 0, rules, segments));
  }
  return found;
}

std::vector<Segment> segments_in(Stretches stretches, Ints firsts, Ints rows, PackRules rules) {
  require(firsts.size() + 1 == stretches.bounds.size());
  std::vector<Segment> chosen, segments;
  size_t row = 0;
  for (size_t stretch = 0; stretch < firsts.size(); ++stretch) {
    lay_out(stretches, stretch, firsts[stretch], rules, segments);
    for (Segment segment : segments) {
      const int64_t own = segment.slot / rules.length;
      while (row < rows.size() && rows[row] < own) ++row;
      if (row == rows.size() || rows[row] != own) continue;
      segment.slot -= (own - static_cast<int64_t>(row)) * rules.length;
      chosen.push_back(segment);
    }
  }
  return chosen;
}

size_t stored_bytes(Ints widths, int64_t length) {
  require(length > 0 && std::all_of(widths.begin(), widths.end(), [](auto w) { return w > 0; }));
  return std::accumulate(widths.begin(), widths.end(), int64_t{0}) * length + 8 * words_for(length);
}

void store_rows(std::span<const Segment> segments, Ints lengths,
                std::span<const TokenColumn> columns, int64_t length, std::span<uint8_t> out) {
  std::vector<int64_t> widths;
  for (const TokenColumn& column : columns) {
    require(column.starts.size() == lengths.size());
    widths.push_back(column.pad.size());
  }
  const size_t row_bytes = stored_bytes(widths, length);
  auto next = segments.begin();
  for (size_t row = 0; row < out.size() / row_bytes; ++row) {
    const auto first = next;
    uint8_t *to = out.data() + row * row_bytes, *ends = to + row_bytes - 8 * words_for(length);
    std::fill_n(ends, 8 * words_for(length), 0);
    const int64_t origin = row * length;
    for (int64_t used = 0; next != segments.end() && next->slot < origin + length; ++next) {
      require(next->slot == origin + used && 0 < next->size && next->size <= length - used);
      require(0 <= next->document && next->document < std::ssize(lengths) && next->skip >= 0);
      used += next->size;
      ends[(used - 1) / 8] |= 1 << (used - 1) % 8;
    }
    for (const TokenColumn& column : columns) {
      uint8_t* const end = to + column.pad.size() * length;
      for (const Segment& segment : std::span(first, next)) {
        to = store_segment(segment, lengths[segment.document], column, to);
      }
      pad(column.pad, to, end);
      to = end;
    }
  }
}

void unpack_rows(std::span<const uint8_t* const> rows, Ints widths, int64_t length,
                 std::span<uint8_t* const> columns, int32_t* segment_ids, int32_t* positions) {
  require(columns.size() == widths.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    const uint8_t* from = rows[row];
    for (size_t column = 0; column < columns.size(); ++column) {
      const size_t size = widths[column] * length;
      copy_far({from, size}, columns[column] + row * size);
      from += size;
    }
    number_segments(from, length, segment_ids + row * length, positions + row * length);
  }
}

}  // namespace recordfeed
