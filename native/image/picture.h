// Decoded pixels of 8 bits, with their channels interleaved.
#pragma once

#include "image/crop.h"
#include "memory.h"

namespace recordfeed::image {

// The part `box` of an image. Coordinates are the whole image's.
class Picture {
 public:
  Picture() = default;
  // The kernels read whole vectors and pad their filters with zero weights, so there is a spare
  // row and more at the end.
  Picture(Box box, int channels)
      : box_(box), channels_(channels), data_(stride() * (box.height + size_t{1}) + 64) {}

  size_t stride() const { return static_cast<size_t>(box_.width) * channels_; }
  uint8_t* at(int x, int y) {
    return data_.data() + (y - box_.y) * stride() + static_cast<size_t>(x - box_.x) * channels_;
  }

 private:
  Box box_;
  int channels_ = 0;
  Buffer data_;
};

}  // namespace recordfeed::image
