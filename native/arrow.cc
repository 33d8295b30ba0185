#include "arrow.h"

namespace recordfeed {
namespace {

// What one exported array points to. A consumer may move a child out and release it later.
struct Exported {
  std::shared_ptr<const void> owner;
  std::array<const void*, 3> buffers;
  std::vector<ArrowArray> children;
  std::vector<ArrowArray*> child_pointers;

  ~Exported() {
    for (ArrowArray& child : children) {
      if (child.release) child.release(&child);
    }
  }
};

void release(ArrowArray* array) {
  delete static_cast<Exported*>(array->private_data);
  array->release = nullptr;
}

}  // namespace

void export_array(const Array& array, const std::shared_ptr<const void>& owner, ArrowArray& out) {
  auto exported = std::make_unique<Exported>();
  exported->owner = owner;
  exported->buffers = array.buffers;
  exported->children.resize(array.children.size());
  exported->child_pointers.resize(array.children.size());
  for (size_t i = 0; i < array.children.size(); ++i) {
    export_array(array.children[i], owner, exported->children[i]);
    exported->child_pointers[i] = &exported->children[i];
  }
  out = {.length = static_cast<int64_t>(array.length),
         .null_count = static_cast<int64_t>(array.null_count),
         .offset = 0,
         .n_buffers = static_cast<int64_t>(array.buffer_count),
         .n_children = static_cast<int64_t>(array.children.size()),
         .buffers = exported->buffers.data(),
         .children = exported->child_pointers.data(),
         .dictionary = nullptr,
         .release = release,
         .private_data = exported.release()};
}

}  // namespace recordfeed
