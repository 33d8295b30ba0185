#include "image/resize.h"

#include <algorithm>
#include <cmath>

namespace recordfeed::image {
namespace {

// The stretch of an axis that is resized. It starts and ends inside a pixel if that was shrunk.
struct Axis {
  int inputs, outputs;
  double start, length;
};

Filter empty_filter(size_t size, int longest) {
  const size_t padded = (size + kBlock - 1) / kBlock * kBlock, stride = (longest + 3) / 4 * 4;
  return {size, longest, stride, std::vector<Filter::Run>(padded),
          std::vector<int32_t>(padded * stride)};
}

Filter nearest_filter(Axis axis, bool is_reversed) {
  Filter filter = empty_filter(axis.outputs, 1);
  std::vector<int> inputs = nearest_inputs(axis.inputs, axis.outputs);
  if (is_reversed) std::reverse(inputs.begin(), inputs.end());
  for (size_t n = 0; n < filter.size; ++n) {
    filter.runs[n] = {inputs[n], 1};
    filter.weights[n * filter.stride] = 1 << kWeightBits;
  }
  return filter;
}

// A triangle about each output's centre, as wide as two outputs or two inputs, and cut at the ends.
Filter triangle_filter(Axis axis, bool is_reversed) {
  const double step = axis.length / axis.outputs, radius = std::max(step, 1.0), slope = 1 / radius;
  const auto centre = [&](int n) {
    return axis.start + ((is_reversed ? axis.outputs - 1 - n : n) + 0.5) * step;
  };
  const auto run_of = [&](int n) -> Filter::Run {
    const int first = std::max(centre(n) - radius + 0.5, 0.0);
    return {first,
            static_cast<int>(std::min<double>(centre(n) + radius + 0.5, axis.inputs)) - first};
  };
  int longest = 0;
  for (int n = 0; n < axis.outputs; ++n) longest = std::max(longest, run_of(n).count);
  Filter filter = empty_filter(axis.outputs, longest);
  std::vector<double> heights(longest);
  for (int n = 0; n < axis.outputs; ++n) {
    const auto [first, count] = filter.runs[n] = run_of(n);
    double total = 0;
    for (int i = 0; i < count; ++i) {
      total += heights[i] = std::max(1 - std::abs((first + i - centre(n) + 0.5) * slope), 0.0);
    }
    for (int i = 0; i < count; ++i) {
      filter.weights[n * filter.stride + i] = 0.5 + heights[i] / total * (1 << kWeightBits);
    }
  }
  return filter;
}

// Each channel's number, at every place where that channel lies in a row.
std::vector<float> along_row(const std::vector<float>& numbers, size_t width, bool is_planar) {
  std::vector<float> row(numbers.size() * width);
  for (size_t channel = 0; channel < numbers.size(); ++channel) {
    for (size_t x = 0; x < width; ++x) {
      row[is_planar ? channel * width + x : x * numbers.size() + channel] = numbers[channel];
    }
  }
  return row;
}

void row_down(Rows<const uint8_t> in, const Filter& filter, size_t y, std::span<uint8_t> out,
              const RowKernels& rows) {
  const auto [first, count] = filter.runs[y];
  if (count == 1) {
    copy({in[first], out.size()}, out.data());
  } else {
    rows.down({in[first], in.stride}, {filter.weights_of(y), static_cast<size_t>(count)}, out);
  }
}

// The last pass. Each row is finished while it is in the nearest cache.
void write_rows(Rows<const uint8_t> in, const Filter& filter, const Output& output, uint8_t* to,
                const RowKernels& rows) {
  const size_t width = output.size.width, values = width * output.channels;
  const size_t planes = output.is_planar ? output.channels : 1, length = values / planes;
  const bool is_float = !output.scale.empty();
  const std::vector<float> scale = along_row(output.scale, width, output.is_planar);
  const std::vector<float> bias = along_row(output.bias, width, output.is_planar);
  std::vector<uint8_t> mixed(values), apart(values);
  for (size_t y = 0; y < filter.size; ++y) {
    uint8_t* const row = is_float || planes > 1 ? mixed.data() : to + y * length;
    row_down(in, filter, y, {row, values}, rows);
    if (planes > 1) {
      rows.split(row, width,
                 is_float ? Rows<uint8_t>{apart.data(), width}
                          : Rows<uint8_t>{to + y * width, filter.size * width});
    }
    for (size_t plane = 0; is_float && plane < planes; ++plane) {
      const size_t at = plane * length;
      rows.normalise({planes > 1 ? &apart[at] : row, length}, &scale[at], &bias[at],
                     reinterpret_cast<float*>(to) + (plane * filter.size + y) * length);
    }
  }
}

}  // namespace

std::vector<int> nearest_inputs(int inputs, int outputs) {
  std::vector<int> found(outputs);
  // Pillow adds up its steps, and where a centre falls on an edge the rounding decides.
  const double step = 1.0 * inputs / outputs;
  double centre = step / 2;
  for (int& input : found) {
    input = std::min<double>(centre, inputs - 1);
    centre += step;
  }
  return found;
}

void resize(Picture& picture, const Cut& cut, const Output& output, uint8_t* to,
            const RowKernels& rows) {
  const Box box = cut.box, used = shrunk(box, cut.shrink);
  const double unit = 1.0 / cut.shrink;
  const auto filter = output.is_nearest ? nearest_filter : triangle_filter;
  const Axis x = {used.width, output.size.width, box.x * unit - used.x, box.width * unit};
  const Axis y = {used.height, output.size.height, box.y * unit - used.y, box.height * unit};
  Rows<const uint8_t> in = {picture.at(used.x, used.y), picture.stride()};
  Filter vertical = filter(y, false);
  int height = y.inputs;
  Picture low;
  // Each pass rounds, so their order shows in the pixels. This is Pillow 13's choice.
  if (y.inputs - y.outputs > std::max(0, 2 * (x.inputs - x.outputs))) {
    height = y.outputs;
    low = Picture({0, 0, x.inputs, height}, output.channels);
    for (int n = 0; n < height; ++n) row_down(in, vertical, n, {low.at(0, n), low.stride()}, rows);
    in = {low.at(0, 0), low.stride()};
    vertical = nearest_filter({height, height, 0, 0}, false);
  }
  const size_t stride = (static_cast<size_t>(x.outputs) * output.channels + 127) / 64 * 64;
  const Buffer narrow(stride * height);
  rows.across(in, height, output.channels, filter(x, cut.is_flipped), {narrow.data(), stride});
  write_rows({narrow.data(), stride}, vertical, output, to, rows);
}

}  // namespace recordfeed::image
