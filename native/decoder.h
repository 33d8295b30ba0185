// Decodes frames straight into Arrow columns.
#pragma once

#include <string>
#include <vector>

#include "arrow.h"
#include "column.h"
#include "framing.h"
#include "keys.h"

namespace recordfeed {

enum class Fault : uint8_t { kBounds, kChecksum, kMalformed, kKind, kLength, kUnseen };

inline constexpr const char* kFaultNames[] = {"bounds", "checksum", "malformed",
                                              "kind",   "length",   "unseen"};

// A row that was left out.
struct Failure {
  Fault fault;
  std::string feature{};
  std::string found{};  // The kind or the count.
  size_t row = 0;
};

// Immutable, so threads may share it. The contract is in _native.pyi.
class Decoder {
 public:
  Decoder(std::vector<ColumnSpec> columns, bool whole, bool check);

  // Exports a struct array of the good rows. Throws std::overflow_error if it would be too large.
  std::vector<Failure> decode(const Frames& frames, ArrowArray& out) const;

 private:
  class Batch;

  // Features come first, then feature lists, then payloads, so a name's number finds its column.
  std::vector<ColumnSpec> specs_;
  std::vector<size_t> positions_;  // Where the caller wants each column.
  Keys features_;
  Keys lists_;
  bool whole_;
  bool check_;
  bool parses_;
};

}  // namespace recordfeed
