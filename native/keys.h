// Numbering of feature names. A lookup costs the same in whatever order the names come.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "bytes.h"

namespace recordfeed {

class Keys {
  struct Slot;

 public:
  static constexpr uint32_t kMissing = ~0u;
  static constexpr size_t kHeadBytes = 16;

  using Head = std::array<uint64_t, 2>;  // The first bytes of a name, then zeros.

  // What it takes to find a name of at most kHeadBytes, small enough to stay in registers.
  // It reads kHeadBytes, whatever the size.
  struct Short {
    const Slot* slots;
    size_t mask;
    Head seeds;

    uint32_t find(Bytes name) const {
      const size_t size = name.size();
      const Head head = read_head(name.data(), size);
      const Slot* slot = slots + (hash(head, seeds) & mask);
      while (!slot->matches(head, size)) [[unlikely]] {
        if (slot++->number == kMissing) return kMissing;
      }
      return slot->number;
    }
  };

  // Reads kHeadBytes, whatever the size.
  static bool is_short_ascii(Bytes name) {
    if (name.size() > kHeadBytes) return false;
    const Head head = read_head(name.data(), name.size());
    return ((head[0] | head[1]) & kTopBits) == 0;
  }

  Keys();

  // Gives a new name the next number, counting from 0.
  uint32_t add(Bytes name);

  size_t size() const { return names_.size(); }
  Short short_names() const { return {slots_.data(), mask_, seeds_}; }
  uint32_t find(Bytes name) const;

  // Faster, for a name from whose start kHeadBytes may be read.
  uint32_t find_padded(Bytes name) const {
    if (name.size() > kHeadBytes) return find(name);
    return short_names().find(name);
  }

 private:
  struct alignas(32) Slot {
    Head head{};
    size_t size = 0;
    uint32_t number = kMissing;

    bool matches(Head other, size_t other_size) const {
      return head[0] == other[0] && head[1] == other[1] && size == other_size;
    }
  };

  static constexpr auto kHeadMasks = [] {
    std::array<Head, kHeadBytes + 1> masks{};
    for (size_t size = 0; size <= kHeadBytes; ++size) {
      for (size_t i = 0; i < size; ++i) masks[size][i / 8] |= uint64_t{0xff} << i % 8 * 8;
    }
    return masks;
  }();

  // The halves of a full product, folded. Its low half alone would not show the high bytes.
  static uint64_t hash(Head head, Head seeds) {
    const uint64_t a = head[0] ^ seeds[0], b = head[1] ^ seeds[1];
    return static_cast<uint64_t>(static_cast<__uint128_t>(a) * b >> 64) ^ a * b;
  }

  static Head read_head(const uint8_t* at, size_t size) {
    return {load<uint64_t>(at) & kHeadMasks[size][0], load<uint64_t>(at + 8) & kHeadMasks[size][1]};
  }

  static Head head_of(Bytes name);
  size_t home(Bytes name, Head head) const;
  bool place(uint32_t number);
  void rebuild();

  std::vector<std::string> names_;
  std::vector<Slot> slots_;  // The last is always empty, so probing never wraps.
  size_t mask_;
  Head seeds_;
};

}  // namespace recordfeed
