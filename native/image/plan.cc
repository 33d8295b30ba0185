#include "image/plan.h"

#include <algorithm>
#include <map>

#include "cpu.h"
#include "image/jpeg.h"

namespace recordfeed::image {

Cut Plan::draw(Size image, uint64_t key) const {
  const Box box = draw_box(crop, image, output.size, key);
  // Other eighths are slower to decode than the full size.
  int shrink = std::holds_alternative<std::monostate>(crop) || output.is_nearest ? 1 : 8;
  while (shrink > 1 &&
         (box.width / shrink < output.size.width || box.height / shrink < output.size.height)) {
    shrink /= 2;
  }
  return {box, draw_flip(flip, key), shrink};
}

bool Plan::decode(Bytes data, std::span<const size_t> rows, const uint64_t* keys,
                  uint8_t* out) const {
  const std::optional<Size> size = jpeg_size(data, max_bytes);
  if (!size) return false;
  std::map<int, std::vector<std::pair<size_t, Cut>>> by_shrink;
  for (const size_t row : rows) {
    const Cut cut = draw(*size, keys[row]);
    by_shrink[cut.shrink].emplace_back(row, cut);
  }
  for (const auto& [shrink, cuts] : by_shrink) {
    Box all = cuts.front().second.box;
    for (const auto& [row, cut] : cuts) all = enclosing(all, cut.box);
    auto picture = decode_jpeg(data, shrink, shrunk(all, shrink), output.channels);
    if (!picture) return false;
    for (const auto& [row, cut] : cuts) {
      resize(*picture, cut, output, out + row * output.bytes(), *kernels.rows);
    }
  }
  return true;
}

std::vector<std::vector<size_t>> group_equal(std::span<const Bytes> values) {
  // With the size first, few values are read at all.
  std::map<std::pair<size_t, std::string_view>, size_t> seen;
  std::vector<std::vector<size_t>> groups;
  for (size_t n = 0; n < values.size(); ++n) {
    const auto [at, is_new] =
        seen.try_emplace({values[n].size(), as_text(values[n])}, groups.size());
    if (is_new) groups.emplace_back();
    groups[at->second].push_back(n);
  }
  return groups;
}

}  // namespace recordfeed::image
