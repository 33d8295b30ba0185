// Arrow's C data interface, through which columns leave without a copy or a link to libarrow.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "bytes.h"

// The layout is fixed by Arrow's specification.
struct ArrowArray {
  int64_t length;
  int64_t null_count;
  int64_t offset;
  int64_t n_buffers;
  int64_t n_children;
  const void** buffers;
  ArrowArray** children;
  ArrowArray* dictionary;
  void (*release)(ArrowArray*);
  void* private_data;
};

namespace recordfeed {

// A description of an array whose memory something else owns.
struct Array {
  size_t length = 0;
  size_t null_count = 0;
  size_t buffer_count = 0;
  std::array<const void*, 3> buffers{};  // The first is the validity bitmap, or null.
  std::vector<Array> children{};
};

// Fills `out`, which keeps `owner` alive until it and all its children are released.
void export_array(const Array& array, const std::shared_ptr<const void>& owner, ArrowArray& out);

}  // namespace recordfeed
