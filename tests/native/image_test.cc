// Every path that this CPU can run resizes as the portable one does, and within its memory.
#include <algorithm>
#include <random>

#include "check.h"
#include "cpu.h"
#include "image/plan.h"

namespace recordfeed::image {

TEST(resizing_is_the_same_on_every_path) {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return static_cast<int>(random() % most + 1); };
  for (int round = 0; round < 400; ++round) {
    Output output = {
        {up_to(70), up_to(12)}, round % 3 ? 3 : 1, round % 7 == 0, up_to(2) > 1, {}, {}};
    if (round % 2) {
      output.scale = output.bias = {0.017f, -2.1f, 0.3f};
      output.scale.resize(output.channels), output.bias.resize(output.channels);
    }
    const Box box = {up_to(9), up_to(9), up_to(up_to(400)), up_to(up_to(60))};
    const Cut cut = {box, up_to(2) > 1, output.is_nearest ? 1 : up_to(2)};
    const Box used = shrunk(box, cut.shrink);
    Picture picture(used, output.channels);
    std::generate_n(picture.at(used.x, used.y), picture.stride() * used.height,
                    [&] { return round % 5 ? random() : 255; });
    std::vector<uint8_t> expected(output.bytes());
    resize(picture, cut, output, expected.data(), kPortableRows);
    if (round % 10 == 0) CHECK(std::ranges::count(expected, 255) == std::ssize(expected));
    for (const Kernels& path : supported_kernels()) {
      std::vector<uint8_t> found(output.bytes());
      resize(picture, cut, output, found.data(), *path.rows);
      CHECK(found == expected);
    }
  }
}

TEST(a_key_draws_the_same_box_on_every_platform) {
  const Box box = draw_box(RandomCrop{0.08, 1, 3. / 4, 4. / 3}, {1000, 750}, {224, 224}, 1);
  CHECK(box.x == 302 && box.y == 132 && box.width == 596 && box.height == 615);
}

TEST(equal_values_are_grouped) {
  const Bytes values[] = {as_bytes("ab"), as_bytes("ac"), {}, as_bytes("ab"), {}};
  CHECK(group_equal(values) == std::vector<std::vector<size_t>>{{0, 3}, {1}, {2, 4}});
}

}  // namespace recordfeed::image
