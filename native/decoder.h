// Decodes frames straight into Arrow columns.
#pragma once

#include <string>
#include <vector>

#include "arrow.h"
#include "column.h"
#include "framing.h"
#include "keys.h"

namespace recordfeed {

enum class Cause : uint8_t { kBounds, kChecksum, kMalformed, kKind, kLength, kUnseen, kShape };

inline constexpr const char* kCauseNames[] = {"bounds", "checksum", "malformed", "kind",
                                              "length", "unseen",   "shape"};

// A row that was left out.
struct Fault {
  Cause cause;
  std::string feature{};
  std::string found{};  // The kind or the count.
  size_t row = 0;
};

// Immutable, so threads may share it. The contract is in _native.pyi.
class Decoder {
 public:
  Decoder(std::vector<ColumnSpec> columns, bool whole, bool check, bool strict = false);

  // Exports a struct array of the good rows. Throws std::overflow_error if it would be too large.
  std::vector<Fault> decode(const Frames& frames, ArrowArray& out) const;

 private:
  class Batch;

  // Features come first, then feature lists, then payloads, so a name's number finds its column.
  std::vector<ColumnSpec> specs_;
  std::vector<size_t> positions_;  // Where the caller wants each column.
  Keys features_;
  Keys lists_;
  bool whole_;
  bool check_;
  bool strict_;
  bool parses_;
};

}  // namespace recordfeed
