// The kernels for AVX-512. Its masked loads and stores leave no odd ends to a scalar loop.
#if defined(__x86_64__)

#if !defined(__clang__)  // GCC 12 warns of the undefined vectors in its own header.
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>

#include <algorithm>

#include "cpu.h"
#include "crc32c.h"

#define AVX512 \
  __attribute__((target("avx512bw,avx512vl,avx512vbmi,avx512vbmi2,vpclmulqdq,bmi2,lzcnt,popcnt")))

namespace recordfeed::x86 {
namespace {

// From state kPadded[n], n zero bytes lead to the initial state.
constexpr auto kPadded = [] {
  std::array<uint32_t, 64> padded{~0u};
  for (size_t n = 1; n < 64; ++n) padded[n] = crc::divided_by_x(padded[n - 1], 8);
  return padded;
}();

// The factors that move one 16-byte lane past so many words.
AVX512 __m128i skip(size_t words) {
  return _mm_set_epi64x(crc::kSkip[words], crc::kSkip[words + 1]);
}

AVX512 __m512i fold(__m512i sums, __m512i factors, __m512i data) {
  return _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(sums, factors, 0x00),
                                   _mm512_clmulepi64_epi128(sums, factors, 0x11), data, 0x96);
}

// Byte i holds i / kRepeats.
template <size_t kRepeats>
constexpr auto kCounting = [] {
  std::array<uint8_t, 64> bytes{};
  for (size_t i = 0; i < 64; ++i) bytes[i] = i / kRepeats;
  return bytes;
}();

// Decodes the `count` varints, of up to four bytes each, that start at the bits of `starts`.
AVX512 void decode_short(__m512i bytes, uint64_t starts, size_t count, int64_t* to) {
  const __m512i firsts = _mm512_maskz_compress_epi8(starts, _mm512_loadu_si512(&kCounting<1>));
  const __m512i low_bits = _mm512_set1_epi8(0x7f);
  __m512i spread = _mm512_loadu_si512(&kCounting<4>);
  for (uint64_t left = _bzhi_u64(~uint64_t{0}, count); left; left >>= 16, to += 16) {
    const __m512i places =
        _mm512_add_epi8(_mm512_permutexvar_epi8(spread, firsts), _mm512_set1_epi32(0x03020100));
    __m512i lanes = _mm512_permutexvar_epi8(places, bytes);
    // Adding one carries through the bytes that continue, and so marks the bytes to keep.
    const __m512i filled = lanes | low_bits;
    lanes &= low_bits & (filled ^ _mm512_add_epi32(filled, _mm512_set1_epi32(1)));
    lanes = _mm512_maddubs_epi16(_mm512_set1_epi16(static_cast<int16_t>(0x8001)), lanes);
    lanes = _mm512_madd_epi16(lanes, _mm512_set1_epi32(0x40000001));
    prefetch_output(to, 128);
    _mm512_mask_storeu_epi64(to, left, _mm512_cvtepu32_epi64(_mm512_castsi512_si256(lanes)));
    _mm512_mask_storeu_epi64(to + 8, left >> 8,
                             _mm512_cvtepu32_epi64(_mm512_extracti64x4_epi64(lanes, 1)));
    spread = _mm512_add_epi8(spread, _mm512_set1_epi8(16));
  }
}

}  // namespace

AVX512 uint32_t crc32c_avx512(Bytes data) {
  if (data.size() < 64) return crc32c_sse42(data);
  // Zeros in front make whole vectors of the data.
  const size_t zeros = -data.size() % 64;
  const uint8_t *at = data.data() + 64 - zeros, *const end = end_of(data);
  __m512i sum = _mm512_maskz_expand_epi8(~uint64_t{0} << zeros, _mm512_loadu_si512(data.data())) ^
                _mm512_zextsi128_si512(_mm_cvtsi32_si128(kPadded[zeros]));
  const __m512i one = _mm512_broadcast_i32x4(skip(8));
  if (end - at >= 1024) {
    const __m512i four = _mm512_broadcast_i32x4(skip(32));
    __m512i others[3];
    for (size_t i = 0; i < 3; ++i, at += 64) others[i] = _mm512_loadu_si512(at);
    for (; end - at >= 256; at += 256) {
      sum = fold(sum, four, _mm512_loadu_si512(at));
      for (size_t i = 0; i < 3; ++i) {
        others[i] = fold(others[i], four, _mm512_loadu_si512(at + 64 * (i + 1)));
      }
    }
    for (const __m512i other : others) sum = fold(sum, one, other);
  }
  for (; at < end; at += 64) sum = fold(sum, one, _mm512_loadu_si512(at));
  __m512i factors = _mm512_inserti32x4(_mm512_zextsi128_si512(skip(6)), skip(4), 1);
  factors = _mm512_inserti32x4(factors, skip(2), 2);
  sum = fold(sum, factors, _mm512_maskz_mov_epi64(0xc0, sum));
  const __m256i half = _mm512_castsi512_si256(sum) ^ _mm512_extracti64x4_epi64(sum, 1);
  const __m128i lane = _mm256_castsi256_si128(half) ^ _mm256_extracti128_si256(half, 1);
  return ~_mm_crc32_u64(_mm_crc32_u64(0, lane[0]), lane[1]);
}

AVX512 int64_t* decode_varints_avx512(Bytes packed, std::span<int64_t> out) {
  const uint8_t* at = packed.data();
  const uint8_t* const end = end_of(packed);
  int64_t* to = out.data();
  int64_t* const full = to + out.size();
  while (at < end) {
    const uint64_t present = _bzhi_u64(~uint64_t{0}, std::min<size_t>(end - at, 64));
    const __m512i bytes = _mm512_maskz_loadu_epi8(present, at);
    const uint64_t continues = _mm512_movepi8_mask(bytes), ends = present & ~continues;
    const uint64_t pairs = continues & continues >> 1;
    const ptrdiff_t count = std::popcount(ends);
    if (!ends || count > full - to || (pairs & pairs >> 2)) break;  // Or one has five bytes.
    if (count == 64) {
      prefetch_output(to, 512);
      for (size_t i = 0; i < 64; i += 8) {
        _mm512_storeu_si512(to + i, _mm512_cvtepu8_epi64(_mm_loadu_si64(at + i)));
      }
      at += 64;  // A constant, so that the next load need not wait for this one.
      to += 64;
      continue;
    }
    decode_short(bytes, ends << 1 | 1, count, to);
    at += std::bit_width(ends);
    to += count;
  }
  return at == end ? to : portable::decode_varints({at, end}, {to, full});
}

}  // namespace recordfeed::x86

#endif
