// Whether bytes are text.
#pragma once

#include "bytes.h"

namespace recordfeed {

bool is_utf8(Bytes bytes);

// Valid UTF-8 with no ASCII control character but white space.
bool is_text(Bytes bytes);

// Whether there is an ASCII control character, white space included.
bool has_control(Bytes bytes);

}  // namespace recordfeed
