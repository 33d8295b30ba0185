// Reading many ranges of a local file in one call.
#pragma once

#include "bytes.h"

namespace recordfeed {

// Returns the bytes read, which are fewer at the end of the file. Throws std::system_error.
size_t read_ranges(int fd, Ints starts, Ints stops, std::span<uint8_t> out);

}  // namespace recordfeed
