// Protobuf's varints: seven bits a byte, low bits first, the top bit set on all but the last byte.
#pragma once

#include <array>
#include <optional>

#include "bytes.h"

namespace recordfeed {

inline constexpr size_t kMaxVarintBytes = 10;

// Returns the byte after the varint, or null if it is cut or too long. Excess bits are dropped.
inline const uint8_t* read_varint(const uint8_t* at, const uint8_t* end, uint64_t& value) {
  value = 0;
  for (size_t shift = 0; shift < 7 * kMaxVarintBytes && at < end; shift += 7) {
    value |= uint64_t{*at & 0x7fu} << shift;
    if (*at++ < 0x80) return at;
  }
  return nullptr;
}

inline size_t varint_size(uint64_t value) { return (std::bit_width(value | 1) * 9 + 64) / 64; }

inline uint8_t* write_varint(uint64_t value, uint8_t* to) {
  for (; value >= 0x80; value >>= 7) *to++ = static_cast<uint8_t>(value | 0x80);
  *to++ = static_cast<uint8_t>(value);
  return to;
}

// The value of a varint of up to 8 bytes that lies in a word, with zeros after it.
inline uint64_t squeeze_varint(uint64_t word) {
  word = (word & 0x007f007f007f007f) | (word & 0x7f007f007f007f00) >> 1;
  word = (word & 0x00003fff00003fff) | (word & 0x3fff00003fff0000) >> 2;
  return (word & 0x000000000fffffff) | (word >> 32) << 28;
}

// How many varints are packed here, or nothing if they are malformed.
std::optional<size_t> count_varints(Bytes packed);

// For the vector kernels. Given a bit for each of 8 bytes that starts a varint, this is the byte
// shuffle that puts the first four bytes of each varint in a 32-bit lane, and zeros in the rest.
alignas(32) inline constexpr auto kVarintShuffles = [] {
  std::array<std::array<uint32_t, 8>, 256> shuffles{};
  for (uint32_t starts = 0; starts < 256; ++starts) {
    shuffles[starts].fill(0x80808080);
    for (uint32_t byte = 0, lane = 0; byte < 8; ++byte) {
      if (starts >> byte & 1) shuffles[starts][lane++] = 0x03020100 + byte * 0x01010101;
    }
  }
  return shuffles;
}();

}  // namespace recordfeed
