#include "narrow.h"

#include <stdexcept>

namespace recordfeed {
namespace {

// One pass with no branch or comparison, so that it is vectorised on any processor.
template <typename T>
bool narrow_to(Ints values, bool is_signed, uint8_t* out) {
  constexpr int kBits = 8 * sizeof(T);
  const uint64_t shift = is_signed ? uint64_t{1} << (kBits - 1) : 0;
  uint64_t seen = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    seen |= values[i] + shift;
    store(out + i * sizeof(T), static_cast<T>(values[i]));
  }
  return seen >> kBits == 0;
}

}  // namespace

void write_narrow(Ints values, Narrow type, uint8_t* out) {
  const bool fit = (type.bytes == 1 && narrow_to<uint8_t>(values, type.is_signed, out)) ||
                   (type.bytes == 2 && narrow_to<uint16_t>(values, type.is_signed, out)) ||
                   (type.bytes == 4 && narrow_to<uint32_t>(values, type.is_signed, out));
  if (!fit) throw std::range_error("A value does not fit the narrow type.");
}

}  // namespace recordfeed
