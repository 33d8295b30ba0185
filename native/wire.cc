#include "wire.h"

namespace recordfeed {

std::optional<size_t> Fields::group_size(Bytes rest, uint32_t start_tag, int depth) {
  if (depth > kMaxDepth) return std::nullopt;
  Fields inner(rest, depth);
  while (inner.read_tag()) {
    if (inner.tag_ == recordfeed::tag(start_tag >> 3, kGroupEnd)) return inner.at_ - rest.data();
    if (!inner.read_value()) break;
  }
  return std::nullopt;
}

}  // namespace recordfeed
