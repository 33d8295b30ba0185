// TensorProto, as tf.io.serialize_tensor and tf.make_tensor_proto write it.
#pragma once

#include <variant>
#include <vector>

#include "bytes.h"

namespace recordfeed {

struct Tensor {
  int32_t dtype = 0;
  std::vector<int64_t> shape;
  Bytes content;
  uint32_t field = 0;  // The typed field that belongs to the dtype, or 0 if it has no values.
  std::variant<std::vector<int64_t>, std::vector<float>, std::vector<double>, std::vector<Bytes>>
      values;
};

// Throws std::invalid_argument if the payload is malformed or the shape is not fully known.
Tensor parse_tensor(Bytes payload);

}  // namespace recordfeed
