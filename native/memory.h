// Memory that is recycled, since faulting in fresh pages costs more than decoding into them.
#pragma once

#include <utility>

#include "bytes.h"

namespace recordfeed {

inline constexpr size_t kAlignment = 64;

// Owns at least `size` uninitialised bytes, aligned to kAlignment. Any thread may destroy it.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t size);
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(capacity_, other.capacity_);
    return *this;
  }
  ~Buffer();

  template <typename T = uint8_t>
  T* data() const {
    return static_cast<T*>(data_);
  }
  size_t capacity() const { return capacity_; }

 private:
  void* data_ = nullptr;
  size_t capacity_ = 0;
};

inline constexpr size_t kFarBytes = 8 << 10;

// As `copy`, for memory that will have left the cache before it is read. From kFarBytes on, it goes
// round the cache, which spares it reading each line that it overwrites and makes it twice as fast.
void copy_far(Bytes from, uint8_t* to);

}  // namespace recordfeed
