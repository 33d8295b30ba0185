// The loops over rows of pixels. Every instruction set's version gives exactly the same result.
#pragma once

#include <vector>

#include "bytes.h"

namespace recordfeed::image {

// Weights are fixed-point numbers with as many bits as Pillow's, so that the pixels are its own.
inline constexpr int kWeightBits = 22;
inline constexpr int kHalf = 1 << (kWeightBits - 1);
// The most pixels that a kernel makes at once.
inline constexpr size_t kBlock = 8;

// For each output along an axis, a run of inputs and their weights.
struct Filter {
  struct Run {
    int first = 0, count = 0;
  };

  size_t size = 0;
  int longest = 0;
  size_t stride = 0;             // a multiple of 4
  std::vector<Run> runs;         // padded to a multiple of kBlock
  std::vector<int32_t> weights;  // `stride` for each run, padded with zeros

  const int32_t* weights_of(size_t output) const { return &weights[output * stride]; }
};

template <typename Byte>
struct Rows {
  Byte* data;
  size_t stride;

  Byte* operator[](size_t row) const { return data + row * stride; }
};

struct RowKernels {
  // Filters `count` rows of a Picture with 1 or 3 channels. It may write 64 bytes past each row.
  void (*across)(Rows<const uint8_t> in, size_t count, int channels, const Filter& filter,
                 Rows<uint8_t> out);
  // The weighted sum of as many rows as there are weights.
  void (*down)(Rows<const uint8_t> in, std::span<const int32_t> weights, std::span<uint8_t> out);
  // `count` RGB pixels as three rows.
  void (*split)(const uint8_t* in, size_t count, Rows<uint8_t> out);
  // in * scale + bias, rounded after each of the two.
  void (*normalise)(Bytes in, const float* scale, const float* bias, float* out);
};

extern const RowKernels kPortableRows, kAvx2Rows, kNeonRows;

// Compilers vectorise these two well, for the instruction set of the function that calls them.
[[gnu::always_inline]] inline void split(const uint8_t* __restrict in, size_t count,
                                         Rows<uint8_t> out) {
  uint8_t* __restrict red = out[0], * __restrict green = out[1], * __restrict blue = out[2];
  for (size_t x = 0; x < count; ++x) {
    red[x] = in[3 * x];
    green[x] = in[3 * x + 1];
    blue[x] = in[3 * x + 2];
  }
}

[[gnu::always_inline]] inline void normalise(Bytes in, const float* scale, const float* bias,
                                             float* __restrict out) {
  for (size_t x = 0; x < in.size(); ++x) out[x] = in[x] * scale[x] + bias[x];
}

}  // namespace recordfeed::image
