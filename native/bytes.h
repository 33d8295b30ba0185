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

// The values are the compiler's. More lines can be on their way to the second than to the first.
enum class Cache { kSecond = 2, kFirst = 3 };

// A hint, so the address need not be valid.
template <Cache kTo = Cache::kFirst>
void prefetch(const void* from, size_t ahead) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(from) + ahead;
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, static_cast<int>(kTo));
}

// For a loop that is about to write `size` bytes. Stores alone wait for one line after another,
// and fill memory that is out of the cache at a third of the speed.
inline void prefetch_output(const void* to, size_t size) {
  for (size_t line = 0; line < size; line += 64) prefetch(to, 2048 + line);
}

inline const uint8_t* end_of(Bytes bytes) { return bytes.data() + bytes.size(); }

inline std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline Bytes as_bytes(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

}  // namespace recordfeed
