// A large record that a Riegeli chunk holds as it is: uncompressed, or in the raw blocks that
// Zstandard gives an image. It needs no codec, and so can go straight to its frame.
#pragma once

#include "chunks.h"

namespace recordfeed::riegeli {

// Some of a chunk's data.
struct Run {
  uint64_t start, size;
};

// Where the record lies in the chunk at the start of `stretch`, which must hold all of that chunk.
// Empty for any other kind of chunk, or a malformed one.
std::vector<Run> verbatim_runs(Stretch stretch, const Header& header);

}  // namespace recordfeed::riegeli
