// Which part of an image is kept, and whether it is flipped: a pure function of a key and a size.
#pragma once

#include <array>
#include <cstdint>
#include <variant>

namespace recordfeed::image {

struct Size {
  int width = 0, height = 0;
};

struct Box {
  int x = 0, y = 0, width = 0, height = 0;

  int right() const { return x + width; }
  int bottom() const { return y + height; }
};

// The least and the most of the area's share, then of width over height.
using RandomCrop = std::array<double, 4>;
// The share of the largest centred box that has the output's shape.
using CenterCrop = double;
using Crop = std::variant<std::monostate, CenterCrop, RandomCrop>;

// Only operations that IEEE 754 rounds exactly are used, so every platform draws the same.
Box draw_box(const Crop& crop, Size image, Size output, uint64_t key);
bool draw_flip(double probability, uint64_t key);

// The pixels that `box` touches in the image at 1/`shrink` of its size.
Box shrunk(Box box, int shrink);
Box enclosing(Box a, Box b);

}  // namespace recordfeed::image
