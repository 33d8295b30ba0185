// Riegeli's transposed chunks. Records are split by protobuf field into buffers, which lie end to
// end in buckets, and a state machine rebuilds them from the last byte of the last record.
#pragma once

#include <vector>

#include "chunk_cursor.h"

namespace recordfeed::riegeli {

struct Records {
  std::vector<uint8_t> values;
  std::vector<uint8_t> sizes;  // A varint for each.
};

// The stored size of each bucket, from the chunk's decompressed header. Both throw BadChunk.
std::vector<uint64_t> bucket_sizes(Bytes header);

// Memory is taken as records are made, so `decoded_size` may be any claim.
Records untranspose(Bytes header, std::span<const Bytes> buckets, Bytes transitions, uint64_t count,
                    uint64_t decoded_size);

}  // namespace recordfeed::riegeli
