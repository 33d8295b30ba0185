// TFRecord frames: a 64-bit length, its masked CRC, the payload, and the payload's masked CRC.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "bytes.h"
#include "cpu.h"
#include "memory.h"

namespace recordfeed {

inline constexpr size_t kHeaderBytes = 12;
inline constexpr size_t kFooterBytes = 4;
inline constexpr size_t kFramingBytes = kHeaderBytes + kFooterBytes;
inline constexpr size_t kMaxRecordBytes = size_t{1} << 31;
inline constexpr uint32_t kCrcMask = 0xa282ead8;

inline uint32_t masked_crc(Bytes data) { return std::rotr(kernels.crc32c(data), 15) + kCrcMask; }

// A frame that lies wholly inside its buffer.
struct Frame {
  Bytes payload;
  const uint8_t* buffer_end;  // Fast paths read past the payload, but never past this.

  bool holds() const { return masked_crc(payload) == load<uint32_t>(end_of(payload)); }
};

inline bool has_room(Bytes data, size_t start, size_t size) {
  return start <= data.size() && size <= data.size() - start;
}

inline std::optional<Frame> frame_at(Bytes data, size_t start, size_t length) {
  if (length > kMaxRecordBytes || !has_room(data, start, length + kFramingBytes)) return {};
  return Frame{data.subspan(start + kHeaderBytes, length), end_of(data)};
}

inline std::optional<Frame> frame_at(Bytes data, size_t start) {
  if (!has_room(data, start, kHeaderBytes)) return {};
  return frame_at(data, start, load<uint64_t>(data.data() + start));
}

// As frame_at, but throws std::invalid_argument.
Frame required_frame_at(Bytes data, size_t start);

// Frames picked from several buffers. A ref is `buffer number << 40 | offset`.
class Frames {
 public:
  Frames(std::span<const Bytes> buffers, Ints refs) : buffers_(buffers), refs_(refs) {}

  size_t size() const { return refs_.size(); }

  std::optional<Frame> operator[](size_t row) const { return frame_at(from(row), 0); }

  // As operator[], for a loop over the rows. Shuffled rows defeat the hardware's prefetcher, so
  // this asks for a far frame's header, and for the payload of a near one whose header has come.
  std::optional<Frame> next(size_t row) const {
    if (row + kFar < size()) {
      prefetch<Cache::kSecond>(from(row + kFar).data(), 0);
      if (const auto near = (*this)[row + kNear]) {
        const size_t size = std::min(near->payload.size(), kPrefetchBytes);
        // Four lines at a time, so that the number of rounds is easy to predict.
        for (size_t at = 0; at < size; at += 256) {
          for (size_t line = 1; line <= 4; ++line)
            prefetch<Cache::kSecond>(near->payload.data(), at + 64 * line);
        }
      }
    }
    return (*this)[row];
  }

  size_t payload_bytes() const;

 private:
  static constexpr size_t kOffsetBits = 40, kNear = 4, kFar = 12, kPrefetchBytes = 1024;

  // The row's buffer from its frame on; empty if the ref points nowhere.
  Bytes from(size_t row) const {
    const uint64_t ref = refs_[row];
    const size_t buffer = ref >> kOffsetBits, offset = ref & ((size_t{1} << kOffsetBits) - 1);
    if (buffer >= buffers_.size() || offset > buffers_[buffer].size()) return {};
    return buffers_[buffer].subspan(offset);
  }

  std::span<const Bytes> buffers_;
  Ints refs_;
};

// Frames back to back.
struct Framed {
  Buffer data;
  std::vector<int64_t> offsets;  // Of each frame, then of the end.
};

// Writes the header and footer round a payload that is already in place.
void seal_frame(uint8_t* frame, size_t length);

// Returns the offset for the frame after this one. Throws if the payload is too long.
int64_t offset_after(int64_t offset, size_t length);

// These are documented in _native.pyi.
size_t walk(Bytes data, size_t start, bool check, std::vector<int64_t>& starts);
std::optional<uint64_t> header_length(Bytes data, size_t start);
uint32_t implied_length(Bytes data, size_t start);
std::optional<size_t> find_header(Bytes data, size_t start);
std::vector<int64_t> bad_payloads(const Frames& frames);
Framed gather_frames(Bytes data, Ints starts);
Framed frame_payloads(Bytes data, Ints offsets);

// Throws std::invalid_argument unless there are offsets, ascending from 0 or more up to `most`.
void check_offsets(Ints offsets, size_t most);

}  // namespace recordfeed
