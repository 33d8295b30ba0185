// The kernels for x86-64.
#if defined(__x86_64__)

#include <immintrin.h>

#include <algorithm>

#include "cpu.h"
#include "crc32c.h"
#include "varint.h"

#define SSE42 __attribute__((target("sse4.2,pclmul")))
#define AVX2 __attribute__((target("avx2,popcnt")))

namespace recordfeed::x86 {
namespace {

SSE42 uint64_t skip_words(uint64_t crc, size_t words) {
  return _mm_cvtsi128_si64(
      _mm_clmulepi64_si128(_mm_cvtsi64_si128(crc), _mm_cvtsi32_si128(crc::kSkip[words]), 0));
}

SSE42 uint32_t extend_crc(uint64_t crc, const uint8_t* at, size_t size) {
  while (size >= 72) {
    const size_t words = std::min(size / 24, crc::kStretchWords), stretch = 8 * words;
    uint64_t second = 0, third = 0;
    for (const uint8_t* end = at + stretch; at < end; at += 8) {
      crc = _mm_crc32_u64(crc, load<uint64_t>(at));
      second = _mm_crc32_u64(second, load<uint64_t>(at + stretch));
      third = _mm_crc32_u64(third, load<uint64_t>(at + 2 * stretch));
    }
    crc = third ^ _mm_crc32_u64(0, skip_words(crc, 2 * words) ^ skip_words(second, words));
    at += 2 * stretch;
    size -= 3 * stretch;
  }
  for (; size >= 8; size -= 8, at += 8) crc = _mm_crc32_u64(crc, load<uint64_t>(at));
  for (; size > 0; --size) crc = _mm_crc32_u8(crc, *at++);
  return crc;
}

AVX2 __m256i load256(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

AVX2 void store256(void* to, __m256i value) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), value);
}

// Decodes the varints, of up to four bytes each, that start where `starts` has its low 8 bits set.
AVX2 int64_t* decode_group(const uint8_t* at, uint32_t starts, int64_t* to) {
  const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(at));
  __m256i lanes = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bytes),
                                      load256(kVarintShuffles[starts & 0xff].data()));
  // Adding one carries through the bytes that continue, and so marks the bytes to keep.
  const __m256i low_bits = _mm256_set1_epi8(0x7f);
  const __m256i filled = _mm256_or_si256(lanes, low_bits);
  const __m256i keep = _mm256_xor_si256(filled, _mm256_add_epi32(filled, _mm256_set1_epi32(1)));
  lanes = _mm256_and_si256(_mm256_and_si256(lanes, low_bits), keep);
  lanes = _mm256_maddubs_epi16(_mm256_set1_epi16(static_cast<int16_t>(0x8001)), lanes);
  lanes = _mm256_madd_epi16(lanes, _mm256_set1_epi32(0x40000001));
  store256(to, _mm256_cvtepu32_epi64(_mm256_castsi256_si128(lanes)));
  store256(to + 4, _mm256_cvtepu32_epi64(_mm256_extracti128_si256(lanes, 1)));
  return to + std::popcount(starts & 0xff);
}

}  // namespace

SSE42 uint32_t crc32c_sse42(Bytes data) { return ~extend_crc(~0u, data.data(), data.size()); }

AVX2 int64_t* decode_varints_avx2(Bytes packed, std::span<int64_t> out) {
  const uint8_t* at = packed.data();
  const uint8_t* const end = end_of(packed);
  int64_t* to = out.data();
  int64_t* const full = to + out.size();
  uint32_t inside = 0;  // Whether `at` is inside a varint that is already decoded.
  while (end - at >= 32 && full - to >= 32) {
    const uint32_t continues = _mm256_movemask_epi8(load256(at));
    if ((continues | inside) == 0) {
      for (size_t i = 0; i < 32; i += 4) {
        store256(to + i, _mm256_cvtepu8_epi64(_mm_cvtsi32_si128(load<int32_t>(at + i))));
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

}  // namespace recordfeed::x86

#endif
