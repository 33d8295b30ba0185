// What is done to every image of a column, and doing it to a batch of JPEGs.
#pragma once

#include "image/resize.h"

namespace recordfeed::image {

struct Plan {
  Crop crop;
  double flip = 0;
  Output output;
  size_t max_bytes = 0;

  // Its `shrink` is the most that leaves a JPEG's crop as large as the output.
  Cut draw(Size image, uint64_t key) const;

  // Decodes `data` once for all of `rows`, and writes those images of the batch `out`. Returns
  // false if the file is declined.
  bool decode(Bytes data, std::span<const size_t> rows, const uint64_t* keys, uint8_t* out) const;
};

// The numbers of `values`, with those of equal values together. Windows of steps repeat frames.
std::vector<std::vector<size_t>> group_equal(std::span<const Bytes> values);

}  // namespace recordfeed::image
