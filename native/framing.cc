#include "framing.h"

#include <stdexcept>
#include <string>

#include "crc32c.h"

namespace recordfeed {
namespace {

bool header_holds(const uint8_t* header) {
  return masked_crc({header, 8}) == load<uint32_t>(header + 8);
}

// Each header would wait for the last to come from memory. Among small frames it is cheapest to ask
// for every line, and among larger ones to guess that their sizes are like this one's.
void prefetch_headers(const uint8_t* frame, size_t size) {
  const bool is_small = size < 1024;
  const size_t first = is_small ? 8192 : 6 * size - 64, count = is_small ? size : 192;
  for (size_t at = first; at < first + count; at += 192) {
    for (size_t line = 0; line < 192; line += 64) prefetch(frame, at + line);
  }
}

}  // namespace

Frame required_frame_at(Bytes data, size_t start) {
  if (const auto frame = frame_at(data, start)) return *frame;
  throw std::invalid_argument("There is no whole frame at byte " + std::to_string(start) + ".");
}

size_t Frames::payload_bytes() const {
  size_t total = 0;
  for (size_t row = 0; row < size(); ++row) {
    if (const auto frame = (*this)[row]) total += frame->payload.size();
  }
  return total;
}

void seal_frame(uint8_t* frame, size_t length) {
  store<uint64_t>(frame, length);
  store(frame + 8, masked_crc({frame, 8}));
  store(frame + kHeaderBytes + length, masked_crc({frame + kHeaderBytes, length}));
}

int64_t offset_after(int64_t offset, size_t length) {
  if (length <= kMaxRecordBytes) return offset + length + kFramingBytes;
  throw std::invalid_argument("A record of " + std::to_string(length) +
                              " bytes is over the limit of 2 GiB. Split it into several.");
}

size_t walk(Bytes data, size_t start, bool check, std::vector<int64_t>& starts) {
  while (const auto frame = frame_at(data, start)) {
    if (check && !header_holds(data.data() + start)) break;
    starts.push_back(start);
    const size_t size = frame->payload.size() + kFramingBytes;
    prefetch_headers(data.data() + start, size);
    start += size;
  }
  return start;
}

std::optional<uint64_t> header_length(Bytes data, size_t start) {
  if (!has_room(data, start, kHeaderBytes) || !header_holds(data.data() + start)) return {};
  return load<uint64_t>(data.data() + start);
}

uint32_t implied_length(Bytes data, size_t start) {
  if (!has_room(data, start, kHeaderBytes)) throw std::invalid_argument("The header is cut.");
  // With its upper half zero, a length's CRC is its complement times x^64, complemented.
  const uint32_t crc = std::rotl(load<uint32_t>(data.data() + start + 8) - kCrcMask, 15);
  return ~crc::divided_by_x(~crc, 64);
}

std::optional<size_t> find_header(Bytes data, size_t start) {
  for (; has_room(data, start, kHeaderBytes); ++start) {
    const uint8_t* header = data.data() + start;
    const uint64_t length = load<uint64_t>(header);
    // Zeros are what a lost block reads as, and they are no header.
    if (length > kMaxRecordBytes || (length | load<uint32_t>(header + 8)) == 0) continue;
    if (header_holds(header)) return start;
  }
  return {};
}

std::vector<int64_t> bad_payloads(const Frames& frames) {
  std::vector<int64_t> rows;
  for (size_t row = 0; row < frames.size(); ++row) {
    const auto frame = frames.next(row);
    if (!frame || !frame->holds()) rows.push_back(row);
  }
  return rows;
}

Framed gather_frames(Bytes data, Ints starts) {
  std::vector<int64_t> offsets(starts.size() + 1);
  for (size_t i = 0; i < starts.size(); ++i) {
    offsets[i + 1] = offset_after(offsets[i], required_frame_at(data, starts[i]).payload.size());
  }
  Buffer out(offsets.back());
  for (size_t i = 0; i < starts.size(); ++i) {
    copy(data.subspan(starts[i], offsets[i + 1] - offsets[i]), out.data() + offsets[i]);
  }
  return {std::move(out), std::move(offsets)};
}

Framed frame_payloads(Bytes data, Ints bounds) {
  check_offsets(bounds, data.size());
  std::vector<int64_t> offsets(bounds.size());
  for (size_t i = 1; i < bounds.size(); ++i) {
    offsets[i] = offset_after(offsets[i - 1], bounds[i] - bounds[i - 1]);
  }
  Buffer out(offsets.back());
  for (size_t i = 0; i + 1 < bounds.size(); ++i) {
    const Bytes payload = data.subspan(bounds[i], bounds[i + 1] - bounds[i]);
    copy(payload, out.data() + offsets[i] + kHeaderBytes);
    seal_frame(out.data() + offsets[i], payload.size());
  }
  return {std::move(out), std::move(offsets)};
}

void check_offsets(Ints offsets, size_t most) {
  if (offsets.empty() || offsets.front() < 0 || static_cast<size_t>(offsets.back()) > most ||
      !std::is_sorted(offsets.begin(), offsets.end())) {
    throw std::invalid_argument("Offsets must ascend and stay inside what they point into.");
  }
}

}  // namespace recordfeed
