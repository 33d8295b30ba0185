// The arithmetic of CRC-32C that the kernels share. Polynomials are bit-reflected: x^0 is bit 31.
#pragma once

#include <array>

#include "bytes.h"

namespace recordfeed::crc {

inline constexpr uint32_t kPolynomial = 0x82f63b78;

constexpr uint32_t times_x(uint32_t value, size_t times) {
  for (; times > 0; --times) value = value >> 1 ^ (value & 1 ? kPolynomial : 0);
  return value;
}

constexpr uint32_t divided_by_x(uint32_t value, size_t times) {
  for (; times > 0; --times) value = value >> 31 ? (value ^ kPolynomial) << 1 | 1 : value << 1;
  return value;
}

// A CRC instruction takes three cycles and one can start in each, so the kernels run three
// stretches of up to this many 8-byte words side by side.
inline constexpr size_t kStretchWords = 256;

// kSkip[n] is x^(64n - 33). A carry-less multiplication by it, then a CRC instruction on the
// product, moves a CRC past n words of zeros; that is how stretches are joined.
inline constexpr auto kSkip = [] {
  std::array<uint32_t, 2 * kStretchWords + 1> skip{0, 1};
  for (size_t n = 2; n < skip.size(); ++n) skip[n] = times_x(skip[n - 1], 64);
  return skip;
}();

// From state kStart[n], 8 - n zero bytes lead to the initial state. So the first n bytes of the
// data, shifted to the top of a word, go in with one instruction and no branch on n.
inline constexpr auto kStart = [] {
  std::array<uint32_t, 8> start{};
  for (size_t n = 0; n < 8; ++n) start[n] = divided_by_x(~0u, 64 - 8 * n);
  return start;
}();

}  // namespace recordfeed::crc
