// Keyed permutations. Saved feed states depend on these exact values, so they must never change.
#pragma once

#include "bytes.h"

namespace recordfeed {

// Fills `out` with a uniform permutation of its indices.
void shuffle(uint64_t key, std::span<int64_t> out);

// Writes where a bijection of [0, size) sends each position. Throws std::invalid_argument.
void permute(Ints positions, int64_t size, uint64_t key, int64_t* out);

}  // namespace recordfeed
