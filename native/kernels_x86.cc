// The kernels for x86-64.
#if defined(__x86_64__)

#include <immintrin.h>

#include <algorithm>

#include "cpu.h"
#include "crc32c.h"
#include "varint.h"

#define SSE42 __attribute__((target("sse4.2,pclmul")))
#define VPCLMUL __attribute__((target("avx2,pclmul,vpclmulqdq")))
#define AVX2 __attribute__((target("avx2,popcnt")))

namespace recordfeed::x86 {
namespace {

SSE42 uint64_t skip_words(uint64_t crc, size_t words) {
  return _mm_cvtsi128_si64(
      _mm_clmulepi64_si128(_mm_cvtsi64_si128(crc), _mm_cvtsi32_si128(crc::kSkip[words]), 0));
}

SSE42 uint64_t crc_word(uint64_t crc, const uint8_t* at) {
  return _mm_crc32_u64(crc, load<uint64_t>(at));
}

// The state after the bytes that do not make a whole word, of data that has one at least.
SSE42 uint64_t start_crc(Bytes data) {
  const size_t odd = data.size() % 8;
  return _mm_crc32_u64(crc::kStart[odd], load<uint64_t>(data.data()) << 8 << (56 - 8 * odd));
}

SSE42 uint32_t extend_crc(uint64_t crc, const uint8_t* at, size_t words) {
  if (words < 9) {
    for (; words > 0; --words, at += 8) crc = crc_word(crc, at);
    return crc;
  }
  // A mispredicted branch costs as much as 100 bytes, so the spare words are taken without one.
  const uint64_t once = crc_word(crc, at), states[] = {crc, once, crc_word(once, at + 8)};
  crc = states[words % 3];
  at += words % 3 * 8;
  for (size_t left = words / 3; left > 0;) {
    const size_t each = std::min(left, crc::kStretchWords), stretch = 8 * each;
    uint64_t second = 0, third = 0;
    for (const uint8_t* end = at + stretch; at < end; at += 8) {
      crc = crc_word(crc, at);
      second = crc_word(second, at + stretch);
      third = crc_word(third, at + 2 * stretch);
    }
    crc = third ^ _mm_crc32_u64(0, skip_words(crc, 2 * each) ^ skip_words(second, each));
    at += 2 * stretch;
    left -= each;
  }
  return crc;
}

AVX2 __m256i load256(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

AVX2 void store256(void* to, __m256i value) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), value);
}

// Moves both halves of `sums` past so many words, to be added to the data there.
VPCLMUL __m256i fold(__m256i sums, size_t words) {
  const int64_t low = crc::kSkip[words + 1], high = crc::kSkip[words];
  const __m256i factors = _mm256_setr_epi64x(low, high, low, high);
  return _mm256_clmulepi64_epi128(sums, factors, 0x00) ^
         _mm256_clmulepi64_epi128(sums, factors, 0x11);
}

// Carry-less multiplication and the CRC instruction use different units, and each takes about 8
// bytes a cycle. So a round gives 16 words to the first, and 5 from each of three stretches to the
// second.
constexpr size_t kRoundWords = 16 + 3 * 5, kMostRounds = 2 * crc::kStretchWords / 15;

VPCLMUL uint64_t extend_crc_rounds(uint64_t crc, const uint8_t* at, size_t rounds) {
  const size_t each = 5 * rounds, stretch = 8 * each;
  const uint8_t* word = at + 128 * rounds;
  __m256i sums[4] = {load256(at) ^ _mm256_setr_epi64x(crc, 0, 0, 0), load256(at + 32),
                     load256(at + 64), load256(at + 96)};
  uint64_t first = 0, second = 0, third = 0;
  while (true) {
    for (size_t i = 0; i < 5; ++i, word += 8) {
      first = crc_word(first, word);
      second = crc_word(second, word + stretch);
      third = crc_word(third, word + 2 * stretch);
    }
    if (--rounds == 0) break;
    at += 128;
    for (size_t i = 0; i < 4; ++i) sums[i] = fold(sums[i], 16) ^ load256(at + 32 * i);
  }
  const __m256i sum = fold(sums[0], 12) ^ fold(sums[1], 8) ^ fold(sums[2], 4) ^ sums[3];
  crc = 0;
  for (size_t i = 0; i < 4; ++i) crc = _mm_crc32_u64(crc, sum[i]);
  return third ^ _mm_crc32_u64(0, skip_words(crc, 3 * each) ^ skip_words(first, 2 * each) ^
                                      skip_words(second, each));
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

SSE42 uint32_t crc32c_sse42(Bytes data) {
  if (data.size() < 8) return portable::crc32c(data);
  return ~extend_crc(start_crc(data), data.data() + data.size() % 8, data.size() / 8);
}

VPCLMUL uint32_t crc32c_vpclmul(Bytes data) {
  constexpr size_t kLeastWords = 5 * kRoundWords;
  size_t words = data.size() / 8;
  if (words < kLeastWords) return crc32c_sse42(data);
  const uint8_t* at = data.data() + data.size() % 8;
  uint64_t crc = start_crc(data);
  while (words >= kLeastWords) {
    const size_t rounds = std::min(words / kRoundWords, kMostRounds);
    crc = extend_crc_rounds(crc, at, rounds);
    at += 8 * kRoundWords * rounds;
    words -= kRoundWords * rounds;
  }
  return ~extend_crc(crc, at, words);
}

AVX2 int64_t* decode_varints_avx2(Bytes packed, std::span<int64_t> out) {
  const uint8_t* at = packed.data();
  const uint8_t* const end = end_of(packed);
  int64_t* to = out.data();
  int64_t* const full = to + out.size();
  uint32_t inside = 0;  // Whether `at` is inside a varint that is already decoded.
  while (end - at >= 32 && full - to >= 32) {
    const uint32_t continues = _mm256_movemask_epi8(load256(at));
    prefetch_output(to, 256);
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
