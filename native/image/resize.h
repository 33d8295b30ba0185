// From decoded pixels to an image of the batch: resize, flip, normalise and lay out.
#pragma once

#include "image/picture.h"
#include "image/rows.h"

namespace recordfeed::image {

struct Output {
  Size size;
  int channels = 3;  // 1 or 3
  bool is_nearest = false;
  bool is_planar = false;
  // One of each for every channel makes the values floats. With none they are bytes.
  std::vector<float> scale, bias;

  size_t bytes() const {
    return (scale.empty() ? 1 : sizeof(float)) * channels * size.width * size.height;
  }
};

// A box of the stored image, to be taken from pixels that were decoded at 1/`shrink` of its size.
struct Cut {
  Box box;
  bool is_flipped = false;
  int shrink = 1;
};

// The input that each of `outputs` takes when resizing to the nearest pixel.
std::vector<int> nearest_inputs(int inputs, int outputs);

// Gives exactly the pixels of Pillow's crop and then resize. `picture` must hold all of the cut.
void resize(Picture& picture, const Cut& cut, const Output& output, uint8_t* to,
            const RowKernels& rows);

}  // namespace recordfeed::image
