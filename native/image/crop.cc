#include "image/crop.h"

#include <algorithm>
#include <cmath>

namespace recordfeed::image {
namespace {

// Each choice has a number of its own, so that none depends on whether another is made.
enum Choice { kFlip, kLeft, kTop, kFirstTry };
constexpr int kTries = 10;

// In [0, 1), from SplitMix64.
double uniform(uint64_t key, int choice) {
  uint64_t bits = key + (choice + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return ((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

// For an exponent in [0, 1). std::pow's last bit depends on the platform, and std::sqrt's does not.
double power(double base, double exponent) {
  double result = 1;
  for (uint32_t bits = exponent * 0x1p32; bits; bits <<= 1) {
    base = std::sqrt(base);
    if (bits >> 31) result *= base;
  }
  return result;
}

Box centred(Size image, double width, double height) {
  const int w = std::clamp<double>(std::nearbyint(width), 1, image.width);
  const int h = std::clamp<double>(std::nearbyint(height), 1, image.height);
  return {(image.width - w) / 2, (image.height - h) / 2, w, h};
}

Box random_box(const RandomCrop& crop, Size image, uint64_t key) {
  const auto [least, most, narrowest, widest] = crop;
  const double width = image.width, height = image.height;
  for (int choice = kFirstTry; choice < kFirstTry + 2 * kTries; choice += 2) {
    const double area = width * height * (least + (most - least) * uniform(key, choice));
    const double ratio = narrowest * power(widest / narrowest, uniform(key, choice + 1));
    const double w = std::nearbyint(std::sqrt(area * ratio));
    const double h = std::nearbyint(std::sqrt(area / ratio));
    if (w > 0 && w <= width && h > 0 && h <= height) {
      return {static_cast<int>(uniform(key, kLeft) * (width - w + 1)),
              static_cast<int>(uniform(key, kTop) * (height - h + 1)), static_cast<int>(w),
              static_cast<int>(h)};
    }
  }
  return centred(image, height * widest, width / narrowest);
}

}  // namespace

Box draw_box(const Crop& crop, Size image, Size output, uint64_t key) {
  if (const auto* random = std::get_if<RandomCrop>(&crop)) return random_box(*random, image, key);
  const auto* share = std::get_if<CenterCrop>(&crop);
  if (!share) return {0, 0, image.width, image.height};
  const double scale =
      *share * std::min(1.0 * image.width / output.width, 1.0 * image.height / output.height);
  return centred(image, output.width * scale, output.height * scale);
}

bool draw_flip(double probability, uint64_t key) { return uniform(key, kFlip) < probability; }

Box shrunk(Box box, int shrink) {
  const int x = box.x / shrink, y = box.y / shrink;
  return {x, y, (box.right() - 1) / shrink + 1 - x, (box.bottom() - 1) / shrink + 1 - y};
}

Box enclosing(Box a, Box b) {
  const int x = std::min(a.x, b.x), y = std::min(a.y, b.y);
  return {x, y, std::max(a.right(), b.right()) - x, std::max(a.bottom(), b.bottom()) - y};
}

}  // namespace recordfeed::image
