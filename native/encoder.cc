#include "encoder.h"

#include <limits>
#include <stdexcept>

#include "wire.h"

namespace recordfeed {
namespace {

void check_column(const SourceColumn& column, size_t rows) {
  const auto require = [&](bool holds) {
    if (!holds) throw std::invalid_argument("The arrays of \"" + column.name + "\" disagree.");
  };
  require(column.levels.size() == 1 || column.levels.size() == 2);
  size_t items = std::numeric_limits<int64_t>::max();
  if (column.kind == Kind::kFloat) items = column.values.size() / sizeof(float);
  if (column.kind == Kind::kInt64) items = column.values.size() / sizeof(int64_t);
  if (column.kind == Kind::kBytes) {
    check_offsets(column.value_offsets, column.values.size());
    items = column.value_offsets.size() - 1;
  }
  for (auto level = column.levels.rbegin(); level != column.levels.rend(); ++level) {
    check_offsets(level->offsets, items);
    items = level->offsets.size() - 1;
    require(!level->validity || level->validity->size() >= items);
  }
  require(items >= rows);
}

// Protobuf puts a size before its content. Writing from the end backwards, the content comes first
// and its size is then known, so nothing is measured twice. Measure and Write take the same calls.
class Measure {
 public:
  size_t size() const { return size_; }
  void bytes(Bytes bytes) { size_ += bytes.size(); }
  void varint(uint64_t value) { size_ += value < 0x80 ? 1 : varint_size(value); }
  void open(uint32_t, size_t mark) {
    varint(size_ - mark);
    ++size_;
  }

 private:
  size_t size_ = 0;
};

class Write {
 public:
  explicit Write(uint8_t* end) : end_(end), at_(end) {}
  size_t size() const { return end_ - at_; }
  void bytes(Bytes bytes) { copy(bytes, at_ -= bytes.size()); }
  void varint(uint64_t value) {
    if (value < 0x80) {
      *--at_ = static_cast<uint8_t>(value);
    } else {
      write_varint(value, at_ -= varint_size(value));
    }
  }
  // Makes a field of all that was written since size() was `mark`.
  void open(uint32_t number, size_t mark) {
    varint(size() - mark);
    *--at_ = static_cast<uint8_t>(tag(number));
  }

 private:
  uint8_t* end_;
  uint8_t* at_;
};

template <typename Out>
void put_feature(const SourceColumn& column, size_t item, Out& out) {
  const Level& level = column.levels.back();
  if (column.kind == Kind::kNone || !level.is_valid(item)) return;
  const size_t first = level.offsets[item], last = level.offsets[item + 1], mark = out.size();
  if (column.kind == Kind::kBytes) {
    for (size_t i = last; i-- > first;) {
      const size_t start = column.value_offsets[i], value_mark = out.size();
      out.bytes(column.values.subspan(start, column.value_offsets[i + 1] - start));
      out.open(1, value_mark);
    }
  } else if (first < last) {
    const uint8_t* values = column.values.data();
    if (column.kind == Kind::kFloat) {
      out.bytes({values + first * sizeof(float), values + last * sizeof(float)});
    } else {
      for (size_t i = last; i-- > first;) out.varint(load<uint64_t>(values + i * sizeof(int64_t)));
    }
    out.open(1, mark);
  }
  out.open(static_cast<uint32_t>(column.kind), mark);
}

template <typename Out>
void put_entry(const SourceColumn& column, size_t row, Out& out) {
  const Level& rows = column.levels.front();
  if (!rows.is_valid(row)) return;
  const size_t mark = out.size();
  if (column.levels.size() == 1) {
    put_feature(column, row, out);
  } else {
    for (int64_t step = rows.offsets[row + 1]; step-- > rows.offsets[row];) {
      const size_t step_mark = out.size();
      put_feature(column, step, out);
      out.open(1, step_mark);
    }
  }
  out.open(2, mark);
  const size_t key_mark = out.size();
  out.bytes(as_bytes(column.name));
  out.open(1, key_mark);
  out.open(1, mark);
}

// Returns the size. Features are field 1 and have one level; feature lists are field 2, with two.
// Flattened, so that `out` stays in registers: any store of a byte could otherwise change it.
template <typename Out>
[[gnu::flatten]] size_t put_record(std::span<const SourceColumn> columns, bool has_lists,
                                   size_t row, Out out) {
  for (uint32_t field = has_lists ? 2 : 1; field > 0; --field) {
    const size_t mark = out.size();
    for (auto column = columns.rbegin(); column != columns.rend(); ++column) {
      if (column->levels.size() == field) put_entry(*column, row, out);
    }
    out.open(field, mark);
  }
  return out.size();
}

}  // namespace

Framed encode(std::span<const SourceColumn> columns, size_t rows) {
  bool has_lists = false;
  for (const SourceColumn& column : columns) {
    check_column(column, rows);
    has_lists |= column.levels.size() == 2;
  }
  std::vector<int64_t> offsets(rows + 1);
  for (size_t row = 0; row < rows; ++row) {
    offsets[row + 1] = offset_after(offsets[row], put_record(columns, has_lists, row, Measure()));
  }
  Buffer data(offsets.back());
  for (size_t row = 0; row < rows; ++row) {
    const Write out(data.data() + offsets[row + 1] - kFooterBytes);
    seal_frame(data.data() + offsets[row], put_record(columns, has_lists, row, out));
  }
  return {std::move(data), std::move(offsets)};
}

}  // namespace recordfeed
