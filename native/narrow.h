// Checked narrowing of integers, which Examples can only store in 64 bits.
#pragma once

#include "bytes.h"

namespace recordfeed {

struct Narrow {
  uint8_t bytes = 0;  // 1, 2 or 4; or 0 to leave integers as they are.
  bool is_signed = false;
};

// Throws std::range_error if a value does not fit.
void write_narrow(Ints values, Narrow type, uint8_t* out);

}  // namespace recordfeed
