// The row kernels for AVX2. It multiplies numbers of 16 bits, two at a time, so the inputs go in
// pairs and each weight in two halves.
#if defined(__x86_64__)

#include <immintrin.h>

#include <algorithm>

#include "image/rows.h"

#define AVX2 __attribute__((target("avx2")))

namespace recordfeed::image {
namespace {

constexpr int kLowBits = 11;

struct Pair {
  Pair(int32_t a, int32_t b)
      : high(a >> kLowBits | b >> kLowBits << 16), low((a & kLow) | (b & kLow) << 16) {}

  static constexpr int32_t kLow = (1 << kLowBits) - 1;
  int32_t high, low;
};

struct Sums {
  AVX2 Sums() : high(_mm256_setzero_si256()), low(_mm256_set1_epi32(kHalf)) {}

  AVX2 void add(__m256i pairs, __m256i high_weights, __m256i low_weights) {
    high = _mm256_add_epi32(high, _mm256_madd_epi16(pairs, high_weights));
    low = _mm256_add_epi32(low, _mm256_madd_epi16(pairs, low_weights));
  }
  AVX2 __m256i rounded() const {
    return _mm256_srai_epi32(_mm256_add_epi32(_mm256_slli_epi32(high, kLowBits), low), kWeightBits);
  }

  __m256i high, low;
};

AVX2 __m256i packed(__m256i a, __m256i b, __m256i c, __m256i d) {
  return _mm256_packus_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
}

AVX2 __m256i load32(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

// A pair of weights for two outputs, one in each half of a vector, repeated for every channel.
struct alignas(32) Spread {
  int32_t high[8], low[8];
};

// A block's outputs n and n + 4 share a vector, so that packing puts all eight in order.
std::vector<Spread> spread(const Filter& filter, size_t pairs) {
  std::vector<Spread> all(filter.runs.size() / 2 * pairs);
  for (size_t x = 0; x < filter.size; ++x) {
    for (size_t n = 0; n < pairs; ++n) {
      const Pair pair(filter.weights_of(x)[2 * n], filter.weights_of(x)[2 * n + 1]);
      Spread& to = all[(x / 8 * 4 + x % 4) * pairs + n];
      std::fill_n(to.high + (x & 4), 4, pair.high);
      std::fill_n(to.low + (x & 4), 4, pair.low);
    }
  }
  return all;
}

// The shuffle that widens each channel of two pixels, from `first`, side by side.
AVX2 __m256i pairing(int channels, int first) {
  const auto slot = [=](int c) { return 0x80008000 + (first * channels + c) * 0x10001; };
  const __m128i slots = _mm_setr_epi32(slot(0), slot(1), slot(2), slot(3));
  return _mm256_broadcastsi128_si256(_mm_add_epi32(slots, _mm_set1_epi32(channels << 16)));
}

// kPairs is 0 for a filter of any length.
template <size_t kChannels, size_t kPairs>
AVX2 void across_rows(Rows<const uint8_t> in, size_t count, const Filter& filter,
                      Rows<uint8_t> out) {
  const size_t pairs = kPairs ? kPairs : filter.stride / 2;
  const std::vector<Spread> weights = spread(filter, pairs);
  std::vector<size_t> starts;
  for (const Filter::Run run : filter.runs) starts.push_back(run.first * kChannels);
  const __m256i near = pairing(kChannels, 0), far = pairing(kChannels, 2);
  const __m256i compact = _mm256_broadcastsi128_si256(
      kChannels == 1 ? _mm_set1_epi32(0x0c080400)
                     : _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0));
  const size_t *const begin = starts.data(), *const end = begin + starts.size();
  for (size_t y = 0; y < count; ++y) {
    const Spread* weight = weights.data();
    uint8_t* to = out[y];
    for (const size_t* start = begin; start != end; start += 8, to += 8 * kChannels) {
      __m256i found[4];
#pragma GCC unroll 4
      for (size_t x = 0; x < 4; ++x, weight += pairs) {
        Sums sums;
        for (size_t n = 0; n < pairs; n += 2) {
          const uint8_t* const from = in[y] + 2 * n * kChannels;
          const __m256i four =
              _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(from + start[x + 4]),
                                  reinterpret_cast<const __m128i*>(from + start[x]));
          sums.add(_mm256_shuffle_epi8(four, near), load32(weight[n].high), load32(weight[n].low));
          if (kPairs == 1) break;
          const Spread& next = weight[n + 1];
          sums.add(_mm256_shuffle_epi8(four, far), load32(next.high), load32(next.low));
        }
        found[x] = sums.rounded();
      }
      const __m256i pixels =
          _mm256_shuffle_epi8(packed(found[0], found[1], found[2], found[3]), compact);
      _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(to + 4 * kChannels),
                           reinterpret_cast<__m128i*>(to), pixels);
    }
  }
}

template <size_t kChannels>
auto across_for(const Filter& filter) {
  if (filter.longest <= 2) return across_rows<kChannels, 1>;
  return filter.longest <= 4 ? across_rows<kChannels, 2> : across_rows<kChannels, 0>;
}

void across(Rows<const uint8_t> in, size_t count, int channels, const Filter& filter,
            Rows<uint8_t> out) {
  (channels == 1 ? across_for<1>(filter) : across_for<3>(filter))(in, count, filter, out);
}

// kPairs is 0 for any number of weights.
template <size_t kPairs>
AVX2 void down_row(Rows<const uint8_t> in, std::span<const int32_t> weights,
                   std::span<uint8_t> out) {
  const size_t last = weights.size() - 1, pairs = kPairs ? kPairs : last / 2 + 1;
  uint8_t* __restrict const to = out.data();
  const __m256i zero = _mm256_setzero_si256();
  for (size_t next = 0; next < out.size(); next += 32) {
    const size_t x = std::min(next, out.size() - 32);
    Sums sums[4];
    for (size_t y = 0; y < 2 * pairs; y += 2) {
      const size_t second = std::min(y + 1, last);
      const Pair pair(weights[y], weights[second] * (second > y));
      const __m256i high = _mm256_set1_epi32(pair.high), low = _mm256_set1_epi32(pair.low);
      const __m256i a = load32(in[y] + x), b = load32(in[second] + x);
      const __m256i left = _mm256_unpacklo_epi8(a, b), right = _mm256_unpackhi_epi8(a, b);
      sums[0].add(_mm256_unpacklo_epi8(left, zero), high, low);
      sums[1].add(_mm256_unpackhi_epi8(left, zero), high, low);
      sums[2].add(_mm256_unpacklo_epi8(right, zero), high, low);
      sums[3].add(_mm256_unpackhi_epi8(right, zero), high, low);
    }
    _mm256_storeu_si256(
        reinterpret_cast<__m256i*>(to + x),
        packed(sums[0].rounded(), sums[1].rounded(), sums[2].rounded(), sums[3].rounded()));
  }
}

void down(Rows<const uint8_t> in, std::span<const int32_t> weights, std::span<uint8_t> out) {
  if (out.size() < 32) return kPortableRows.down(in, weights, out);
  if (weights.size() <= 2) return down_row<1>(in, weights, out);
  (weights.size() <= 4 ? down_row<2> : down_row<0>)(in, weights, out);
}

AVX2 void split_avx2(const uint8_t* in, size_t count, Rows<uint8_t> out) { split(in, count, out); }

AVX2 void normalise_avx2(Bytes in, const float* scale, const float* bias, float* out) {
  normalise(in, scale, bias, out);
}

}  // namespace

constinit const RowKernels kAvx2Rows = {across, down, split_avx2, normalise_avx2};

}  // namespace recordfeed::image

#endif
