// The row kernels for any CPU.
#include <algorithm>

#include "image/rows.h"

namespace recordfeed::image {
namespace {

uint8_t rounded(int32_t sum) { return std::min((sum + kHalf) >> kWeightBits, 255); }

template <size_t kChannels>
void across_row(const uint8_t* in, const Filter& filter, uint8_t* __restrict out) {
  for (size_t x = 0; x < filter.size; ++x) {
    const uint8_t* pixel = in + filter.runs[x].first * kChannels;
    int32_t sums[kChannels] = {};
    for (const int32_t weight : std::span(filter.weights_of(x), filter.runs[x].count)) {
      for (int32_t& sum : sums) sum += *pixel++ * weight;
    }
    for (const int32_t sum : sums) *out++ = rounded(sum);
  }
}

void across(Rows<const uint8_t> in, size_t count, int channels, const Filter& filter,
            Rows<uint8_t> out) {
  const auto row = channels == 1 ? across_row<1> : across_row<3>;
  for (size_t y = 0; y < count; ++y) row(in[y], filter, out[y]);
}

void down(Rows<const uint8_t> in, std::span<const int32_t> weights, std::span<uint8_t> out) {
  constexpr size_t kPiece = 256;
  for (size_t start = 0; start < out.size(); start += kPiece) {
    const size_t count = std::min(kPiece, out.size() - start);
    int32_t sums[kPiece] = {};
    for (size_t y = 0; y < weights.size(); ++y) {
      for (size_t x = 0; x < count; ++x) sums[x] += in[y][start + x] * weights[y];
    }
    std::transform(sums, sums + count, &out[start], rounded);
  }
}

}  // namespace

constinit const RowKernels kPortableRows = {across, down, split, normalise};

}  // namespace recordfeed::image
