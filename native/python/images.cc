// Cropping, decoding and resizing images.
#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

#include <chrono>

#include "binding.h"
#include "image/jpeg.h"
#include "image/plan.h"

namespace recordfeed {
namespace {

using namespace image;
using Keys = nb::ndarray<const uint64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Pixels = nb::ndarray<const uint8_t, nb::ndim<3>, nb::c_contig, nb::device::cpu>;
using Sides = std::pair<int, int>;  // height and width
using CutTuple = std::tuple<int, int, int, int, bool, int>;

// How long a batch is worked on before Python may stop it.
constexpr std::chrono::milliseconds kTurn(100);

void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

Size to_size(Sides sides) {
  require(sides.first > 0 && sides.second > 0, "it has no pixels");
  return {sides.second, sides.first};
}

std::vector<Bytes> split_values(const Pinned& data, const IntArray& offset_array) {
  const Ints offsets = ints(offset_array);
  require(!offsets.empty() && offsets.front() >= 0 &&
              std::is_sorted(offsets.begin(), offsets.end()) &&
              static_cast<size_t>(offsets.back()) <= data.size(),
          "The offsets do not fit the data.");
  std::vector<Bytes> values;
  for (size_t n = 1; n < offsets.size(); ++n) {
    values.push_back(data.bytes().subspan(offsets[n - 1], offsets[n] - offsets[n - 1]));
  }
  return values;
}

void make_plan(Plan* plan, Sides size, int channels, Crop crop, double flip, bool is_nearest,
               bool is_planar, std::vector<float> scale, std::vector<float> bias,
               size_t max_bytes) {
  require(channels == 1 || channels == 3, "There must be 1 or 3 channels.");
  require(scale.size() == bias.size() && (scale.empty() || std::ssize(scale) == channels),
          "Each channel needs a scale and a bias.");
  const Output output = {to_size(size), channels, is_nearest, is_planar, scale, bias};
  new (plan) Plan{crop, flip, output, max_bytes};
}

CutTuple draw(const Plan& plan, Sides size, uint64_t key) {
  const auto [box, is_flipped, shrink] = plan.draw(to_size(size), key);
  return {box.x, box.y, box.width, box.height, is_flipped, shrink};
}

std::vector<std::vector<size_t>> decode(const Plan& plan, nb::handle data, IntArray offsets,
                                        Keys keys, nb::handle out, nb::callable checkpoint) {
  const Pinned stored(data), batch(out, PyBUF_WRITABLE);
  const std::vector<Bytes> values = split_values(stored, offsets);
  require(keys.size() == values.size() && batch.size() == values.size() * plan.output.bytes(),
          "Each value needs a key and an image to fill.");
  std::vector<std::vector<size_t>> groups, declined;
  if (values.empty()) return {};
  for (size_t next = 0; next == 0 || next < groups.size(); checkpoint()) {
    const ReleasedGil released;
    if (next == 0) groups = group_equal(values);
    const auto end = std::chrono::steady_clock::now() + kTurn;
    do {
      const std::vector<size_t>& rows = groups[next++];
      if (!plan.decode(values[rows[0]], rows, keys.data(), batch.data())) declined.push_back(rows);
    } while (next < groups.size() && std::chrono::steady_clock::now() < end);
  }
  return declined;
}

void resize_pixels(const Plan& plan, Pixels pixels, CutTuple drawn, nb::handle out) {
  const auto [x, y, width, height, is_flipped, shrink] = drawn;
  require(x >= 0 && y >= 0 && width > 0 && height > 0 && shrink > 0, "The box is empty.");
  const Cut cut = {{x, y, width, height}, is_flipped, shrink};
  const Box used = shrunk(cut.box, shrink);
  const Pinned to(out, PyBUF_WRITABLE);
  const size_t channels = plan.output.channels;
  require(size_t(used.bottom()) <= pixels.shape(0) && size_t(used.right()) <= pixels.shape(1) &&
              pixels.shape(2) == channels && to.size() == plan.output.bytes(),
          "its pixels do not have the size that its header gives");
  without_gil(pixels.size() + to.size(), [&] {
    Picture picture(used, channels);
    for (int row = used.y; row < used.bottom(); ++row) {
      copy({&pixels(row, used.x, 0), picture.stride()}, picture.at(used.x, row));
    }
    resize(picture, cut, plan.output, to.data(), *kernels.rows);
  });
}

std::vector<std::optional<Sides>> jpeg_sizes(nb::handle data, IntArray offsets) {
  const Pinned stored(data);
  const std::vector<Bytes> values = split_values(stored, offsets);
  std::vector<std::optional<Sides>> sizes(values.size());
  const ReleasedGil released;
  for (size_t n = 0; n < values.size(); ++n) {
    if (const auto size = jpeg_size(values[n], SIZE_MAX)) sizes[n] = {size->height, size->width};
  }
  return sizes;
}

}  // namespace

void bind_images(nb::module_& m) {
  m.attr("MAX_JPEG_SCANS") = kMaxScans;
  m.def("jpeg_library", jpeg_library);
  m.def("jpeg_sizes", jpeg_sizes, "data"_a, "offsets"_a);
  m.def("nearest_inputs", nearest_inputs, "inputs"_a, "outputs"_a);
  nb::class_<Plan>(m, "ImagePlan")
      .def("__init__", make_plan, "size"_a, "channels"_a, "crop"_a.none(), "flip"_a, "is_nearest"_a,
           "is_planar"_a, "scale"_a, "bias"_a, "max_bytes"_a)
      .def("draw", draw, "size"_a, "key"_a)
      .def("decode", decode, "data"_a, "offsets"_a, "keys"_a, "out"_a, "checkpoint"_a)
      .def("resize", resize_pixels, "pixels"_a, "cut"_a, "out"_a);
}

}  // namespace recordfeed
