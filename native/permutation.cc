#include "permutation.h"

#include <array>
#include <stdexcept>

namespace recordfeed {
namespace {

// A Feistel network with halves of a few bits is far from uniform, so small sizes get a table.
constexpr int64_t kMaxTableSize = 1024;

// SplitMix64's finalizer.
uint64_t mix(uint64_t value) {
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
  value = (value ^ value >> 27) * 0x94d049bb133111eb;
  return value ^ value >> 31;
}

// SplitMix64. The key is mixed first, so that related keys do not give overlapping streams.
class Random {
 public:
  explicit Random(uint64_t key) : state_(mix(key)) {}

  uint64_t next() { return mix(state_ += 0x9e3779b97f4a7c15); }

  // Lemire's method: multiply, and reject the few draws that would bias the result.
  uint64_t below(uint64_t bound) {
    while (true) {
      const __uint128_t product = static_cast<__uint128_t>(next()) * bound;
      const uint64_t low = static_cast<uint64_t>(product);
      if (low >= bound || low >= -bound % bound) return static_cast<uint64_t>(product >> 64);
    }
  }

 private:
  uint64_t state_;
};

// A bijection of the numbers with so many bits. The halves differ by a bit if that is odd.
class Feistel {
 public:
  Feistel(int bits, uint64_t key) : low_bits_(bits / 2), high_bits_(bits - bits / 2) {
    Random random(key ^ mix(bits));
    for (uint64_t& round_key : keys_) round_key = random.next();
  }

  uint64_t operator()(uint64_t value) const {
    uint64_t high = value >> low_bits_, low = value ^ high << low_bits_;
    for (size_t round = 0; round < keys_.size(); round += 2) {
      high ^= mix(low ^ keys_[round]) >> (64 - high_bits_);
      low ^= mix(high ^ keys_[round + 1]) >> (64 - low_bits_);
    }
    return high << low_bits_ | low;
  }

 private:
  int low_bits_, high_bits_;
  std::array<uint64_t, 8> keys_;
};

}  // namespace

void shuffle(uint64_t key, std::span<int64_t> out) {
  Random random(key ^ mix(out.size()));
  for (size_t i = 0; i < out.size(); ++i) {
    out[i] = i;
    std::swap(out[i], out[random.below(i + 1)]);
  }
}

void permute(Ints positions, int64_t size, uint64_t key, int64_t* out) {
  for (const int64_t position : positions) {
    if (position < 0 || position >= size)
      throw std::invalid_argument("A position is out of range.");
  }
  if (positions.empty()) return;
  if (size <= kMaxTableSize) {
    std::array<int64_t, kMaxTableSize> table;
    shuffle(key, std::span(table).first(size));
    for (const int64_t position : positions) *out++ = table[position];
    return;
  }
  const Feistel feistel(std::bit_width(static_cast<uint64_t>(size - 1)), key);
  for (int64_t position : positions) {
    do position = feistel(position);
    while (position >= size);
    *out++ = position;
  }
}

}  // namespace recordfeed
