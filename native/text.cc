#include "text.h"

#include <algorithm>

namespace recordfeed {
namespace {

bool is_control(uint8_t byte) { return byte < 0x20 || byte == 0x7f; }
bool is_space(uint8_t byte) { return byte >= '\t' && byte <= '\r'; }

// The size of the character of two to four bytes that `rest` starts with, or 0 if there is none.
size_t wide_character_size(Bytes rest) {
  const size_t size = std::countl_one(rest[0]);
  if (size < 2 || size > 4 || size > rest.size()) return 0;
  uint32_t code = rest[0] & 0x7f >> size;
  for (const uint8_t byte : rest.subspan(1, size - 1)) {
    if ((byte & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3f);
  }
  constexpr uint32_t kLeast[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
  return code >= kLeast[size] && code <= 0x10ffff && !is_surrogate ? size : 0;
}

// Whether all eight bytes are from 0x20 to 0x7e.
bool is_printable(uint64_t word) {
  return (((word - 0x2020202020202020) | (word + 0x0101010101010101)) & kTopBits) == 0;
}

// The usual case, with one branch that depends on the data: where the loop ends.
bool is_printable(Bytes bytes) {
  using Block = int8_t __attribute__((vector_size(16)));
  if (bytes.size() < sizeof(Block)) return false;
  const auto unprintable = [&](size_t at) {
    const Block block = load<Block>(bytes.data() + at);
    return (block < 0x20) | (block == 0x7f);
  };
  auto found = unprintable(bytes.size() - sizeof(Block));
  for (size_t at = 0; at + sizeof(Block) < bytes.size(); at += sizeof(Block))
    found |= unprintable(at);
  return std::bit_cast<__uint128_t>(found) == 0;
}

template <bool kAllowControls>
bool is_valid(Bytes rest) {
  while (!rest.empty()) {
    size_t size = 1;
    if (rest.size() >= 8 && is_printable(load<uint64_t>(rest.data()))) {
      size = 8;
    } else if (rest[0] >= 0x80) {
      if (!(size = wide_character_size(rest))) return false;
    } else if (!kAllowControls && is_control(rest[0]) && !is_space(rest[0])) {
      return false;
    }
    rest = rest.subspan(size);
  }
  return true;
}

}  // namespace

bool is_utf8(Bytes bytes) { return is_valid<true>(bytes); }
bool is_text(Bytes bytes) { return is_printable(bytes) || is_valid<false>(bytes); }
bool has_control(Bytes bytes) { return std::any_of(bytes.begin(), bytes.end(), is_control); }

}  // namespace recordfeed
