// Encodes columns as framed Examples or SequenceExamples.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "example.h"
#include "framing.h"

namespace recordfeed {

// One level of lists: item i holds items offsets[i] to offsets[i + 1] of the level below.
struct Level {
  std::optional<Bytes> validity;  // A byte an item.
  Ints offsets;

  bool is_valid(size_t item) const { return !validity || (*validity)[item]; }
};

struct SourceColumn {
  std::string name;
  Kind kind;
  std::vector<Level> levels;  // One for a feature; rows, then steps, for a feature list.
  Bytes values;
  Ints value_offsets;  // For bytes.
};

// Throws std::invalid_argument if the arrays disagree or a record would be too large.
Framed encode(std::span<const SourceColumn> columns, size_t rows);

}  // namespace recordfeed
