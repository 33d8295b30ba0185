// Numbering of feature names. A lookup costs the same in whatever order the names come.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "bytes.h"

namespace recordfeed {

class Keys {
 public:
  static constexpr uint32_t kMissing = ~0u;
  static constexpr size_t kHeadBytes = 16;

  Keys();

  // Gives a new name the next number, counting from 0.
  uint32_t add(Bytes name);

  size_t size() const { return names_.size(); }
  const std::string& name(uint32_t number) const { return names_[number]; }

  uint32_t find(Bytes name) const { return find(name, head_of(name)); }

  // Faster, for a name from whose start kHeadBytes may be read.
  uint32_t find_padded(Bytes name) const {
    const auto& masks = kHeadMasks[std::min(name.size(), kHeadBytes)];
    const uint8_t* at = name.data();
    return find(name, {load<uint64_t>(at) & masks[0], load<uint64_t>(at + 8) & masks[1]});
  }

 private:
  using Head = std::array<uint64_t, 2>;  // The first bytes of a name, then zeros.

  struct Slot {
    Head head{};
    uint32_t size = 0;
    uint32_t number = kMissing;
  };

  static constexpr auto kHeadMasks = [] {
    std::array<Head, kHeadBytes + 1> masks{};
    for (size_t size = 0; size <= kHeadBytes; ++size) {
      for (size_t i = 0; i < size; ++i) masks[size][i / 8] |= uint64_t{0xff} << i % 8 * 8;
    }
    return masks;
  }();

  static Head head_of(Bytes name);

  static uint64_t fold(uint64_t a, uint64_t b) {
    const __uint128_t product = static_cast<__uint128_t>(a) * b;
    return static_cast<uint64_t>(product >> 64) ^ static_cast<uint64_t>(product);
  }

  uint64_t hash(Bytes name, Head head) const {
    uint64_t hash = fold(head[0] ^ seeds_[0], head[1] ^ seeds_[1]);
    for (size_t end = name.size(); end > kHeadBytes; end -= kHeadBytes) [[unlikely]] {
      const uint8_t* at = name.data() + end - kHeadBytes;
      hash = fold(load<uint64_t>(at) ^ seeds_[0], load<uint64_t>(at + 8) ^ seeds_[1] ^ hash);
    }
    return hash;
  }

  uint32_t find(Bytes name, Head head) const {
    for (size_t at = hash(name, head) >> shift_;; at = (at + 1) & (slots_.size() - 1)) {
      const Slot& slot = slots_[at];
      if (((slot.head[0] ^ head[0]) | (slot.head[1] ^ head[1]) | (slot.size ^ name.size())) == 0)
          [[likely]] {
        if (name.size() <= kHeadBytes || names_[slot.number] == as_text(name)) return slot.number;
      }
      if (slot.number == kMissing) return kMissing;
    }
  }

  bool place(uint32_t number);
  void rebuild();

  std::vector<std::string> names_;
  std::vector<Slot> slots_;
  Head seeds_;
  int shift_;
};

}  // namespace recordfeed
