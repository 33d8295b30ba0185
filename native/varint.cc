#include "varint.h"

namespace recordfeed {

std::optional<size_t> count_varints(Bytes packed) {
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

}  // namespace recordfeed
