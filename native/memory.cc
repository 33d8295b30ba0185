#include "memory.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <new>
#include <vector>

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace recordfeed {
namespace {

constexpr size_t kHugePage = 2 << 20;
constexpr size_t kIdleBytes = 96 << 20;
constexpr size_t kMaxIdleBlocks = 512;
// Only shuffle windows take this much. The pool then sets the process's peak, and so wastes less.
constexpr size_t kLargePoolBytes = 384 << 20;

struct Block {
  void* data;
  size_t size;
};

bool is_recycled([[maybe_unused]] size_t size) {
#if defined(RECORDFEED_EXACT_MEMORY)  // So that a sanitizer sees every overrun and stale pointer.
  return false;
#else
  return size >= (16 << 10);  // Below this, malloc recycles well enough.
#endif
}

bool is_mapped(size_t size) { return is_recycled(size) && size >= kHugePage; }

// Eight sizes to each doubling, so that similar requests can share blocks.
size_t rounded(size_t size) {
  const size_t step = std::bit_floor(size) / 8;
  return (size + step - 1) / step * step;
}

void* map_huge_pages(size_t size) {
  void* mapped =
      mmap(nullptr, size + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const size_t before = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  uint8_t* data = static_cast<uint8_t*>(mapped) + before;
  if (before > 0) munmap(mapped, before);
  munmap(data + size, kHugePage - before);
#if defined(MADV_HUGEPAGE)
  madvise(data, size, MADV_HUGEPAGE);
#endif
  return data;
}

Block from_system(size_t size) {
  void* data = nullptr;
  if (is_mapped(size)) {
    data = map_huge_pages(size);
  } else if (posix_memalign(&data, kAlignment, std::max<size_t>(size, 1)) != 0) {
    data = nullptr;
  }
  if (!data) throw std::bad_alloc();
  return {data, size};
}

void to_system(Block block) {
  if (is_mapped(block.size)) {
    munmap(block.data, block.size);
  } else {
    std::free(block.data);
  }
}

class Pool {
 public:
  // Never destroyed: arrays may be released while the process exits.
  static Pool& instance() {
    static Pool* const pool = new Pool;
    return *pool;
  }

  // The newest idle block that fits without much waste, as it is the likeliest to be in cache.
  Block take(size_t size) {
    std::unique_lock lock(mutex_);
    const size_t fresh = rounded(size);
    const size_t most = peak_bytes_ > kLargePoolBytes ? fresh + fresh / 8 : size + size / 2;
    for (size_t i = idle_.size(); i-- > 0;) {
      const Block block = idle_[i];
      if (block.size < size || block.size > most) continue;
      remove(i);
      return lent(block);
    }
    // Blocks that fit nothing would otherwise lie on top of the peak.
    while (!idle_.empty() &&
           lent_bytes_ + idle_bytes_ + fresh > std::max(peak_bytes_, kLargePoolBytes)) {
      free_oldest(lock);
    }
    lock.unlock();
    const Block block = from_system(fresh);
    lock.lock();
    return lent(block);
  }

  void give(Block block) {
    std::unique_lock lock(mutex_);
    lent_bytes_ -= block.size;
    if (block.size > kIdleBytes) {
      lock.unlock();
      return to_system(block);
    }
    while (idle_bytes_ + block.size > most_idle_bytes() || idle_.size() == kMaxIdleBlocks) {
      free_oldest(lock);
    }
    idle_.push_back(block);
    idle_bytes_ += block.size;
  }

 private:
  Pool() {
    idle_.reserve(kMaxIdleBlocks);
    // A child must not inherit the lock from a thread that it does not have.
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  Block lent(Block block) {
    lent_bytes_ += block.size;
    peak_bytes_ = std::max(peak_bytes_, lent_bytes_);
    return block;
  }

  // While one shuffle window is in use, the last one's memory waits for the next. That adds nothing
  // to the peak, and ends when the reading does. If loading is the slow part, the one in use is
  // only partly loaded when the last is freed.
  size_t most_idle_bytes() const {
    return kIdleBytes + std::min(4 * lent_bytes_, peak_bytes_ - lent_bytes_);
  }

  void free_oldest(std::unique_lock<std::mutex>& lock) {
    const Block oldest = idle_.front();
    remove(0);
    lock.unlock();
    to_system(oldest);
    lock.lock();
  }

  void remove(size_t index) {
    idle_bytes_ -= idle_[index].size;
    idle_.erase(idle_.begin() + index);
  }

  std::mutex mutex_;
  std::vector<Block> idle_;  // Oldest first.
  size_t idle_bytes_ = 0, lent_bytes_ = 0, peak_bytes_ = 0;
};

// Made on loading, before any thread could fork in the middle of it.
Pool& pool = Pool::instance();

}  // namespace

Buffer::Buffer(size_t size) {
  if (size >> 56) throw std::bad_alloc();
  const Block block = is_recycled(size) ? pool.take(size) : from_system(size);
  data_ = block.data;
  capacity_ = block.size;
}

Buffer::~Buffer() {
  if (!data_) return;
  is_recycled(capacity_) ? pool.give({data_, capacity_}) : to_system({data_, capacity_});
}

void copy_far(Bytes from, uint8_t* to) {
#if defined(__SSE2__)
  if (from.size() >= kFarBytes) {
    size_t done = -reinterpret_cast<uintptr_t>(to) % kAlignment;
    copy(from.first(done), to);
    for (; from.size() - done >= kAlignment; done += kAlignment) {
      prefetch<Cache::kSecond>(from.data() + done, 4096);
      for (size_t at = done; at < done + kAlignment; at += sizeof(__m128i)) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(to + at), load<__m128i>(from.data() + at));
      }
    }
    _mm_sfence();
    from = from.subspan(done);
    to += done;
  }
#endif
  copy(from, to);
}

}  // namespace recordfeed
