// What features some frames hold: the facts from which a schema is inferred.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "example.h"
#include "framing.h"

namespace recordfeed {

inline constexpr size_t kMaxFeatures = 100'000;

// The fields are documented in _native.pyi.
struct FeatureFacts {
  std::string name;
  bool is_list;
  std::array<int64_t, 3> first_rows = {-1, -1, -1};
  size_t records = 0;
  size_t least = 0;
  size_t most = 0;
  bool is_text = true;
};

struct Survey {
  std::vector<FeatureFacts> features;
  size_t examples = 0;
  size_t foreign = 0;
  std::vector<int64_t> bad_rows;
};

// Many other messages parse as an Example with nothing in it. This looks for their traces.
bool is_foreign(const Example& example);

Survey survey(const Frames& frames, bool check);

}  // namespace recordfeed
