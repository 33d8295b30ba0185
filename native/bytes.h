// Views of bytes, and unaligned little-endian access to them.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

namespace recordfeed {

static_assert(std::endian::native == std::endian::little && sizeof(size_t) == 8,
              "recordfeed needs a 64-bit little-endian machine");

using Bytes = std::span<const uint8_t>;
using Ints = std::span<const int64_t>;

// The top bit of each byte in a word.
inline constexpr uint64_t kTopBits = 0x8080808080808080;

template <typename T>
T load(const uint8_t* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
void store(uint8_t* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

// Returns the end of the copy. Unlike memcpy, it allows an empty view to be null.
inline uint8_t* copy(Bytes from, uint8_t* to) {
  if (!from.empty()) std::memcpy(to, from.data(), from.size());
  return to + from.size();
}

// A hint, so the address need not be valid.
inline void prefetch(const void* from, size_t ahead) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(from) + ahead));
}

inline const uint8_t* end_of(Bytes bytes) { return bytes.data() + bytes.size(); }

inline std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline Bytes as_bytes(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

}  // namespace recordfeed
