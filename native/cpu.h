// The loops that have a version for each instruction set, and the one place that picks among them.
#pragma once

#include <vector>

#include "bytes.h"
#include "image/rows.h"

namespace recordfeed {

struct Kernels {
  const char* name;
  uint32_t (*crc32c)(Bytes data);
  // Decodes packed varints and returns the end of the values, or null if they are malformed or
  // do not fit. All of `out` may be overwritten.
  int64_t* (*decode_varints)(Bytes packed, std::span<int64_t> out);
  // Of the parts joined. The size of each but the last must be a multiple of 32.
  uint64_t (*highway_hash_parts)(std::span<const Bytes> parts);
  const image::RowKernels* rows = &image::kPortableRows;

  uint64_t highway_hash(Bytes data) const { return highway_hash_parts({&data, 1}); }
};

// What this CPU can run, from "portable" to the fastest.
std::vector<Kernels> supported_kernels();

// The fastest, unless RECORDFEED_PORTABLE=1 was set when the program was loaded.
extern const Kernels kernels;

namespace portable {
uint32_t crc32c(Bytes data);
int64_t* decode_varints(Bytes packed, std::span<int64_t> out);
uint64_t highway_hash(std::span<const Bytes> parts);
}  // namespace portable

namespace x86 {
uint32_t crc32c_sse42(Bytes data);
uint32_t crc32c_vpclmul(Bytes data);
uint32_t crc32c_avx512(Bytes data);
int64_t* decode_varints_avx2(Bytes packed, std::span<int64_t> out);
int64_t* decode_varints_avx512(Bytes packed, std::span<int64_t> out);
uint64_t highway_hash_avx2(std::span<const Bytes> parts);
}  // namespace x86

namespace arm {
uint32_t crc32c(Bytes data);
int64_t* decode_varints(Bytes packed, std::span<int64_t> out);
uint64_t highway_hash(std::span<const Bytes> parts);
}  // namespace arm

}  // namespace recordfeed
