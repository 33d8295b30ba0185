// The kernels in plain C++. The others are tested against these.
#include "cpu.h"
#include "crc32c.h"
#include "varint.h"

namespace recordfeed::portable {
namespace {

// kTables[n][byte] is the CRC of that byte followed by n zeros.
constexpr auto kTables = [] {
  std::array<std::array<uint32_t, 256>, 8> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t value = byte;
    for (auto& table : tables) table[byte] = value = crc::times_x(value, 8);
  }
  return tables;
}();

}  // namespace

uint32_t crc32c(Bytes data) {
  uint32_t crc = ~0u;
  for (; data.size() >= 8; data = data.subspan(8)) {
    const uint64_t word = load<uint64_t>(data.data()) ^ crc;
    crc = 0;
    for (size_t byte = 0; byte < 8; ++byte) crc ^= kTables[7 - byte][word >> 8 * byte & 0xff];
  }
  for (const uint8_t byte : data) crc = kTables[0][(crc ^ byte) & 0xff] ^ crc >> 8;
  return ~crc;
}

int64_t* decode_varints(Bytes packed, std::span<int64_t> out) {
  const uint8_t* at = packed.data();
  const uint8_t* const end = end_of(packed);
  int64_t* to = out.data();
  for (int64_t* const full = to + out.size(); at < end; ++to) {
    if (to == full) return nullptr;
    uint64_t value;
    if (end - at < static_cast<ptrdiff_t>(kMaxVarintBytes)) {
      if (!(at = read_varint(at, end, value))) return nullptr;
    } else if (const uint64_t word = load<uint64_t>(at), ends = ~word & kTopBits; ends) {
      value = squeeze_varint(word & (ends ^ (ends - 1)));
      at += std::countr_zero(ends) / 8 + 1;
    } else {
      const uint64_t ninth = at[8], has_tenth = ninth >> 7, tenth = at[9] * has_tenth;
      if (tenth >= 0x80) return nullptr;
      value = squeeze_varint(word) | (ninth & 0x7f) << 56 | tenth << 63;
      at += 9 + has_tenth;
    }
    *to = static_cast<int64_t>(value);
  }
  return to;
}

}  // namespace recordfeed::portable
