// Holds the TensorProto parser equal to protobuf.
#include "tensor.h"

#include <stdexcept>

#include "cells.h"
#include "check.h"
#include "oracle.pb.h"

namespace recordfeed {
namespace {

using Cells = std::vector<std::string>;

template <typename T>
Cells cells(const T& values) {
  Cells out;
  for (const auto& value : values) {
    using Value = std::decay_t<decltype(value)>;
    if constexpr (std::is_integral_v<Value>) {
      out.push_back(cell(static_cast<int64_t>(value)));
    } else if constexpr (std::is_same_v<Value, double>) {
      out.push_back("d" + cell(std::bit_cast<int64_t>(value)));
    } else if constexpr (std::is_same_v<Value, Bytes>) {
      out.push_back(cell(as_text(value)));
    } else {
      out.push_back(cell(value));
    }
  }
  return out;
}

std::pair<uint32_t, Cells> typed_field(const oracle::Tensor& tensor) {
  // clang-format off
  switch (tensor.dtype()) {
    case 1: return {5, cells(tensor.float_val())};
    case 2: return {6, cells(tensor.double_val())};
    case 3: case 4: case 5: case 6: case 11: case 12: case 13: case 15: case 16: case 17:
      return {7, cells(tensor.int_val())};
    case 7: return {8, cells(tensor.string_val())};
    case 8: return {9, cells(tensor.scomplex_val())};
    case 9: return {10, cells(tensor.int64_val())};
    case 10: return {11, cells(tensor.bool_val())};
    case 18: return {12, cells(tensor.dcomplex_val())};
    case 14: case 19: return {13, cells(tensor.half_val())};
    case 22: return {16, cells(tensor.uint32_val())};
    case 23: return {17, cells(tensor.uint64_val())};
    default: return {};
  }
  // clang-format on
}

void check(Bytes payload) {
  oracle::Tensor expected;
  bool valid = expected.ParseFromArray(payload.data(), payload.size());
  valid &= !expected.shape().unknown_rank();
  std::vector<int64_t> shape;
  for (const auto& dim : expected.shape().dim()) valid &= shape.emplace_back(dim.size()) >= 0;
  try {
    const Tensor found = parse_tensor(payload);
    CHECK(valid && found.dtype == expected.dtype() && found.shape == shape);
    CHECK(as_text(found.content) == expected.content());
    const auto [field, values] = typed_field(expected);
    CHECK(found.field == (values.empty() ? 0 : field));
    CHECK(std::visit([](const auto& all) { return cells(all); }, found.values) == values);
  } catch (const std::invalid_argument&) {
    CHECK(!valid);
  }
}

}  // namespace
}  // namespace recordfeed

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  recordfeed::check({data, size});
  return 0;
}
