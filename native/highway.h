// What the kernels of the 64-bit HighwayHash share. Riegeli's key is the only one in use.
//
// The state is four vectors, a, b, p and q, of four 64-bit lanes. It absorbs 32 bytes at a time.
#pragma once

#include <array>

#include "bytes.h"

namespace recordfeed::highway {

using Lanes = std::array<uint64_t, 4>;

inline constexpr size_t kPacketBytes = 32;
inline constexpr int kFinalRounds = 4;

// "Riegeli/records\n", twice.
inline constexpr uint64_t kKey[2] = {0x2f696c6567656952, 0x0a7364726f636572};

inline constexpr Lanes kStartP = {0xdbe6d5d5fe4cce2f, 0xa4093822299f31d0, 0x13198a2e03707344,
                                  0x243f6a8885a308d3};
inline constexpr Lanes kStartQ = {0x3bd39e10cb0ef593, 0xc0acf169b5f18a8c, 0xbe5466cf34e90c6c,
                                  0x452821e638d01377};

constexpr Lanes keyed(Lanes lanes, int rotation) {
  for (size_t i = 0; i < 4; ++i) lanes[i] ^= std::rotl(kKey[i % 2], rotation);
  return lanes;
}

inline constexpr Lanes kStartA = keyed(kStartP, 0), kStartB = keyed(kStartQ, 32);

// Where each byte of a pair of lanes comes from, when the pair is mixed into another.
inline constexpr uint8_t kZip[16] = {3, 12, 2, 5, 14, 1, 15, 0, 11, 4, 10, 13, 9, 6, 8, 7};

// The packet that stands for the last 1 to 31 bytes.
inline std::array<uint8_t, kPacketBytes> last_packet(Bytes tail) {
  std::array<uint8_t, kPacketBytes> packet{};
  const size_t odd = tail.size() % 4, whole = tail.size() - odd;
  for (size_t at = 0; at < whole; at += 4) store(&packet[at], load<uint32_t>(&tail[at]));
  if (tail.size() >= 16) {
    store(&packet[28], load<uint32_t>(end_of(tail) - 4));
  } else if (odd) {
    packet[16] = tail[whole];
    packet[17] = tail[whole + odd / 2];
    packet[18] = tail.back();
  }
  return packet;
}

}  // namespace recordfeed::highway
