// HighwayHash for each instruction set. The three take the same steps, in the same order.
#include "highway.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "cpu.h"

namespace recordfeed {

using namespace highway;

namespace portable {
namespace {

struct State {
  Lanes a = kStartA, b = kStartB, p = kStartP, q = kStartQ;

  static void add_zipped(const Lanes& from, Lanes& to) {
#pragma GCC unroll 32
    for (size_t byte = 0; byte < kPacketBytes; ++byte) {
      const size_t source = byte / 16 * 16 + kZip[byte % 16];
      to[byte / 8] += (from[source / 8] >> source % 8 * 8 & 0xff) << byte % 8 * 8;
    }
  }

  void absorb(const Lanes& packet) {
    for (size_t i = 0; i < 4; ++i) {
      b[i] += p[i] + packet[i];
      p[i] ^= (b[i] & 0xffffffff) * (a[i] >> 32);
      a[i] += q[i];
      q[i] ^= (a[i] & 0xffffffff) * (b[i] >> 32);
    }
    add_zipped(b, a);
    add_zipped(a, b);
  }
};

}  // namespace

uint64_t highway_hash(std::span<const Bytes> parts) {
  State s;
  Bytes data;
  for (const Bytes part : parts) {
    for (data = part; data.size() >= kPacketBytes; data = data.subspan(kPacketBytes)) {
      s.absorb(load<Lanes>(data.data()));
    }
  }
  if (const int n = data.size()) {
    for (size_t i = 0; i < 4; ++i) {
      s.a[i] += n * uint64_t{0x100000001};
      s.b[i] =
          uint64_t{std::rotl<uint32_t>(s.b[i] >> 32, n)} << 32 | std::rotl<uint32_t>(s.b[i], n);
    }
    s.absorb(load<Lanes>(last_packet(data).data()));
  }
  for (int round = 0; round < kFinalRounds; ++round) {
    Lanes turned;
    for (size_t i = 0; i < 4; ++i) turned[i] = std::rotl(s.a[i ^ 2], 32);
    s.absorb(turned);
  }
  return s.a[0] + s.b[0] + s.p[0] + s.q[0];
}

}  // namespace portable

#if defined(__x86_64__)
#define AVX2 __attribute__((target("avx2")))

namespace x86 {
namespace {

AVX2 __m256i lanes_at(const void* at) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(at));
}

struct State {
  __m256i a, b, p, q;

  AVX2 void absorb(__m256i packet) {
    const __m256i zip =
        _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(kZip)));
    b = _mm256_add_epi64(_mm256_add_epi64(b, packet), p);
    p = _mm256_xor_si256(p, _mm256_mul_epu32(b, _mm256_srli_epi64(a, 32)));
    a = _mm256_add_epi64(a, q);
    q = _mm256_xor_si256(q, _mm256_mul_epu32(a, _mm256_srli_epi64(b, 32)));
    a = _mm256_add_epi64(a, _mm256_shuffle_epi8(b, zip));
    b = _mm256_add_epi64(b, _mm256_shuffle_epi8(a, zip));
  }
};

}  // namespace

AVX2 uint64_t highway_hash_avx2(std::span<const Bytes> parts) {
  State s{lanes_at(&kStartA), lanes_at(&kStartB), lanes_at(&kStartP), lanes_at(&kStartQ)};
  Bytes data;
  for (const Bytes part : parts) {
    for (data = part; data.size() >= kPacketBytes; data = data.subspan(kPacketBytes)) {
      prefetch(data.data(), 2048);
      s.absorb(lanes_at(data.data()));
    }
  }
  if (const int n = data.size()) {
    s.a = _mm256_add_epi64(s.a, _mm256_set1_epi32(n));
    s.b = _mm256_or_si256(_mm256_slli_epi32(s.b, n), _mm256_srli_epi32(s.b, 32 - n));
    s.absorb(lanes_at(last_packet(data).data()));
  }
  for (int round = 0; round < kFinalRounds; ++round) {
    s.absorb(_mm256_permutevar8x32_epi32(s.a, _mm256_setr_epi32(5, 4, 7, 6, 1, 0, 3, 2)));
  }
  const __m256i sum = _mm256_add_epi64(_mm256_add_epi64(s.a, s.b), _mm256_add_epi64(s.p, s.q));
  return _mm_cvtsi128_si64(_mm256_castsi256_si128(sum));
}

}  // namespace x86

#elif defined(__aarch64__)

namespace arm {
namespace {

// Two lanes of each vector. The halves meet only in the final rounds.
struct Half {
  uint64x2_t a, b, p, q;

  explicit Half(size_t lane)
      : a(vld1q_u64(&kStartA[lane])),
        b(vld1q_u64(&kStartB[lane])),
        p(vld1q_u64(&kStartP[lane])),
        q(vld1q_u64(&kStartQ[lane])) {}

  static uint64x2_t zipped(uint64x2_t lanes) {
    return vreinterpretq_u64_u8(vqtbl1q_u8(vreinterpretq_u8_u64(lanes), vld1q_u8(kZip)));
  }

  void absorb(uint64x2_t packet) {
    b = vaddq_u64(vaddq_u64(b, packet), p);
    p = veorq_u64(p, vmull_u32(vmovn_u64(b), vshrn_n_u64(a, 32)));
    a = vaddq_u64(a, q);
    q = veorq_u64(q, vmull_u32(vmovn_u64(a), vshrn_n_u64(b, 32)));
    a = vaddq_u64(a, zipped(b));
    b = vaddq_u64(b, zipped(a));
  }

  void absorb(const uint8_t* packet) { absorb(vreinterpretq_u64_u8(vld1q_u8(packet))); }

  void mark_tail(int n) {
    const uint32x4_t words = vreinterpretq_u32_u64(b);
    a = vaddq_u64(a, vreinterpretq_u64_u32(vdupq_n_u32(n)));
    b = vreinterpretq_u64_u32(
        vorrq_u32(vshlq_u32(words, vdupq_n_s32(n)), vshlq_u32(words, vdupq_n_s32(n - 32))));
  }

  uint64x2_t turned() const { return vreinterpretq_u64_u32(vrev64q_u32(vreinterpretq_u32_u64(a))); }
};

}  // namespace

uint64_t highway_hash(std::span<const Bytes> parts) {
  Half low(0), high(2);
  const auto absorb = [&](const uint8_t* packet) {
    low.absorb(packet);
    high.absorb(packet + 16);
  };
  Bytes data;
  for (const Bytes part : parts) {
    for (data = part; data.size() >= kPacketBytes; data = data.subspan(kPacketBytes)) {
      absorb(data.data());
    }
  }
  if (const int n = data.size()) {
    low.mark_tail(n);
    high.mark_tail(n);
    absorb(last_packet(data).data());
  }
  for (int round = 0; round < kFinalRounds; ++round) {
    const uint64x2_t for_high = low.turned();
    low.absorb(high.turned());
    high.absorb(for_high);
  }
  return vgetq_lane_u64(vaddq_u64(vaddq_u64(low.a, low.b), vaddq_u64(low.p, low.q)), 0);
}

}  // namespace arm

#endif

}  // namespace recordfeed
