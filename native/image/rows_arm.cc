// The row kernels for 64-bit Arm.
#if defined(__aarch64__)

#include <arm_neon.h>

#include <algorithm>

#include "image/rows.h"

namespace recordfeed::image {
namespace {

uint8x8_t rounded(uint32x4_t a, uint32x4_t b) {
  return vqmovn_u16(vrshrq_n_u16(vshrn_high_n_u32(vshrn_n_u32(a, 16), b, 16), kWeightBits - 16));
}

void across(Rows<const uint8_t> in, size_t count, int channels, const Filter& filter,
            Rows<uint8_t> out) {
  // Each widens the channels of one pixel of four. An index out of range gives zero.
  uint8x16_t picks[4];
  for (int n = 0; n < 4; ++n) {
    const uint32x4_t first = {0xffffff00, 0xffffff01, 0xffffff02, 0xffffff03};
    picks[n] = vreinterpretq_u8_u32(vaddq_u32(first, vdupq_n_u32(n * channels)));
  }
  const uint8x8_t compact = vcreate_u8(channels == 1 ? 0x0400 : 0x060504020100);
  const auto sums = [&](const uint8_t* row, size_t x) {
    const uint8_t* from = row + static_cast<size_t>(filter.runs[x].first) * channels;
    uint32x4_t sum = vdupq_n_u32(0);
    for (size_t n = 0; n < filter.stride; n += 4, from += 4 * channels) {
      const uint8x16_t four = vld1q_u8(from);
      const auto pixel = [&](int i) { return vreinterpretq_u32_u8(vqtbl1q_u8(four, picks[i])); };
      const uint32x4_t weights = vreinterpretq_u32_s32(vld1q_s32(filter.weights_of(x) + n));
      sum = vmlaq_laneq_u32(vmlaq_laneq_u32(sum, pixel(0), weights, 0), pixel(1), weights, 1);
      sum = vmlaq_laneq_u32(vmlaq_laneq_u32(sum, pixel(2), weights, 2), pixel(3), weights, 3);
    }
    return sum;
  };
  for (size_t y = 0; y < count; ++y) {
    for (size_t x = 0; x < filter.size; x += 2) {
      vst1_u8(out[y] + x * channels,
              vtbl1_u8(rounded(sums(in[y], x), sums(in[y], x + 1)), compact));
    }
  }
}

void down(Rows<const uint8_t> in, std::span<const int32_t> weights, std::span<uint8_t> out) {
  if (out.size() < 16) return kPortableRows.down(in, weights, out);
  for (size_t next = 0; next < out.size(); next += 16) {
    const size_t x = std::min(next, out.size() - 16);
    uint32x4_t sums[4] = {};
    for (size_t y = 0; y < weights.size(); ++y) {
      const uint8x16_t bytes = vld1q_u8(in[y] + x);
      const uint16x8_t left = vmovl_u8(vget_low_u8(bytes)), right = vmovl_high_u8(bytes);
      sums[0] = vmlaq_n_u32(sums[0], vmovl_u16(vget_low_u16(left)), weights[y]);
      sums[1] = vmlaq_n_u32(sums[1], vmovl_high_u16(left), weights[y]);
      sums[2] = vmlaq_n_u32(sums[2], vmovl_u16(vget_low_u16(right)), weights[y]);
      sums[3] = vmlaq_n_u32(sums[3], vmovl_high_u16(right), weights[y]);
    }
    vst1q_u8(&out[x], vcombine_u8(rounded(sums[0], sums[1]), rounded(sums[2], sums[3])));
  }
}

}  // namespace

constinit const RowKernels kNeonRows = {across, down, split, normalise};

}  // namespace recordfeed::image

#endif
