// The kernels for 64-bit Arm.
#if defined(__aarch64__)

#include <arm_neon.h>

#include <algorithm>

#include "cpu.h"
#include "crc32c.h"
#include "varint.h"

namespace recordfeed::arm {
namespace {

// These are in assembly because compilers disagree on how to enable an intrinsic for one function.
uint32_t crc_word(uint32_t crc, uint64_t word) {
  asm(".arch_extension crc\n crc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(word));
  return crc;
}

uint32_t crc_byte(uint32_t crc, uint32_t byte) {
  asm(".arch_extension crc\n crc32cb %w0, %w0, %w1" : "+r"(crc) : "r"(byte));
  return crc;
}

uint64_t skip_words(uint32_t crc, size_t words) {
  uint64x2_t product;
  asm(".arch_extension aes\n pmull %0.1q, %1.1d, %2.1d"
      : "=w"(product)
      : "w"(vcreate_u64(crc)), "w"(vcreate_u64(crc::kSkip[words])));
  return vgetq_lane_u64(product, 0);
}

// The top bit of each of 32 bytes.
uint32_t top_bits(const uint8_t* at) {
  const uint8x16_t weights = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201));
  const auto weighted = [&](const uint8_t* half) {
    return vandq_u8(vcltzq_s8(vreinterpretq_s8_u8(vld1q_u8(half))), weights);
  };
  uint8x16_t sums = vpaddq_u8(weighted(at), weighted(at + 16));
  sums = vpaddq_u8(sums, sums);
  return vgetq_lane_u32(vreinterpretq_u32_u8(vpaddq_u8(sums, sums)), 0);
}

void store_widened(int64_t* to, uint32x4_t lanes) {
  vst1q_s64(to, vreinterpretq_s64_u64(vmovl_u32(vget_low_u32(lanes))));
  vst1q_s64(to + 2, vreinterpretq_s64_u64(vmovl_high_u32(lanes)));
}

// The values of the four varints that the shuffle picks.
uint32x4_t decode_lanes(uint8x16_t bytes, const uint32_t* shuffle) {
  uint32x4_t lanes =
      vreinterpretq_u32_u8(vqtbl1q_u8(bytes, vreinterpretq_u8_u32(vld1q_u32(shuffle))));
  // Adding one carries through the bytes that continue, and so marks the bytes to keep.
  const uint32x4_t low_bits = vdupq_n_u32(0x7f7f7f7f);
  const uint32x4_t filled = vorrq_u32(lanes, low_bits);
  lanes =
      vandq_u32(vandq_u32(lanes, low_bits), veorq_u32(filled, vaddq_u32(filled, vdupq_n_u32(1))));
  const uint16x8_t pairs = vreinterpretq_u16_u32(lanes);
  lanes = vreinterpretq_u32_u16(vsliq_n_u16(pairs, vshrq_n_u16(pairs, 8), 7));
  return vsliq_n_u32(lanes, vshrq_n_u32(lanes, 16), 14);
}

// Decodes the varints, of up to four bytes each, that start where `starts` has its low 8 bits set.
int64_t* decode_group(const uint8_t* at, uint32_t starts, int64_t* to) {
  const uint32_t* shuffle = kVarintShuffles[starts & 0xff].data();
  store_widened(to, decode_lanes(vld1q_u8(at), shuffle));
  store_widened(to + 4, decode_lanes(vld1q_u8(at), shuffle + 4));
  return to + std::popcount(starts & 0xff);
}

}  // namespace

uint32_t crc32c(Bytes data) {
  const uint8_t* at = data.data();
  size_t size = data.size();
  uint32_t crc = ~0u;
  while (size >= 72) {
    const size_t words = std::min(size / 24, crc::kStretchWords), stretch = 8 * words;
    uint32_t second = 0, third = 0;
    for (const uint8_t* end = at + stretch; at < end; at += 8) {
      crc = crc_word(crc, load<uint64_t>(at));
      second = crc_word(second, load<uint64_t>(at + stretch));
      third = crc_word(third, load<uint64_t>(at + 2 * stretch));
    }
    crc = third ^ crc_word(0, skip_words(crc, 2 * words) ^ skip_words(second, words));
    at += 2 * stretch;
    size -= 3 * stretch;
  }
  for (; size >= 8; size -= 8, at += 8) crc = crc_word(crc, load<uint64_t>(at));
  for (; size > 0; --size) crc = crc_byte(crc, *at++);
  return ~crc;
}

int64_t* decode_varints(Bytes packed, std::span<int64_t> out) {
  const uint8_t* at = packed.data();
  const uint8_t* const end = end_of(packed);
  int64_t* to = out.data();
  int64_t* const full = to + out.size();
  uint32_t inside = 0;  // Whether `at` is inside a varint that is already decoded.
  while (end - at >= 32 && full - to >= 32) {
    const uint32_t continues = top_bits(at);
    prefetch_output(to, 256);
    if ((continues | inside) == 0) {
      for (size_t i = 0; i < 32; i += 8) {
        const uint16x8_t values = vmovl_u8(vld1_u8(at + i));
        store_widened(to + i, vmovl_u16(vget_low_u16(values)));
        store_widened(to + i + 4, vmovl_high_u16(values));
      }
      at += 32;
      to += 32;
      continue;
    }
    const uint32_t pairs = continues & continues >> 1;
    if (pairs & pairs >> 2) break;  // A varint of five bytes or more.
    const uint32_t starts = ~(continues << 1 | inside);
    for (size_t i = 0; i < 24; i += 8) to = decode_group(at + i, starts >> i, to);
    inside = continues >> 23 & 1;
    at += 24;
  }
  while (inside) inside = *at++ >> 7;
  return portable::decode_varints({at, end}, {to, full});
}

}  // namespace recordfeed::arm

#endif
