// The members of a tar archive: ustar, with GNU's and PAX's extensions.
#pragma once

#include <optional>
#include <string>

#include "bytes.h"

namespace recordfeed::tar {

inline constexpr size_t kBlockBytes = 512;
// For all the extension headers of one member. macOS keeps extended attributes in them.
inline constexpr size_t kMaxExtensionBytes = 16 << 20;

enum class Found {
  kMember,
  kShort,  // The headers go on past the data.
  kZeros,  // A block of zeros, which ends an archive.
  kBadHeader,
  kBadExtension,
};

struct Member {
  std::string path;
  size_t header = 0;   // The last block that was looked at as a header.
  size_t content = 0;  // It may reach past the data.
  size_t size = 0;
  size_t end = 0;  // Past the content's padding; with kShort, how much data the next step needs.
  bool is_file = false;
  bool is_sparse = false;
  bool has_long_name = false;  // The path is from an extension header.
};

// Reads the headers of the member at `start`. `member` is the caller's, to reuse its memory.
Found read_member(Bytes data, size_t start, Member& member);

// The first offset, aligned or not, of a whole block with ustar's magic and a good checksum.
std::optional<size_t> find_header(Bytes data);

}  // namespace recordfeed::tar
