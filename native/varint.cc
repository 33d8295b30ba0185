#include "varint.h"

namespace recordfeed {
namespace {

std::optional<size_t> count_long_varints(Bytes packed) {
  const uint8_t* at = packed.data();
  const uint8_t* const end = end_of(packed);
  size_t count = 0;
  size_t open = 0;  // Bytes since the last varint ended.
  for (; end - at >= 8; at += 8) {
    const uint64_t ends = ~load<uint64_t>(at) & kTopBits;
    open += std::countr_zero(ends) / 8;
    if (open >= kMaxVarintBytes) return std::nullopt;
    if (ends) open = std::countl_zero(ends) / 8;
    count += (ends >> 7) * 0x0101010101010101 >> 56;
  }
  for (; at < end; ++at) {
    count += *at < 0x80;
    open = *at < 0x80 ? 0 : open + 1;
    if (open >= kMaxVarintBytes) return std::nullopt;
  }
  return open == 0 ? std::optional(count) : std::nullopt;
}

}  // namespace

// A varint that is too long covers four aligned bytes that all continue. Few lists have those, and
// the compiler vectorises this search for them.
std::optional<size_t> count_varints(Bytes packed) {
  constexpr uint32_t kOnes = 0x01010101;
  const size_t words = packed.size() / 4;
  uint32_t continuing = 0, suspect = 0;
  for (size_t i = 0; i < words; ++i) {
    uint32_t tops = load<uint32_t>(packed.data() + 4 * i) >> 7 & kOnes;
    tops += tops >> 16;
    tops = (tops + (tops >> 8)) & 7;
    continuing += tops;
    suspect |= tops;
  }
  if (suspect & 4 || packed.size() >> 32) return count_long_varints(packed);
  for (const uint8_t byte : packed.subspan(4 * words)) continuing += byte >> 7;
  if (!packed.empty() && packed.back() >= 0x80) return std::nullopt;
  return packed.size() - continuing;
}

}  // namespace recordfeed
