#include "transposed.h"

#include <algorithm>
#include <utility>

#include "wire.h"

namespace recordfeed::riegeli {
namespace {

// Tags below 8 name no field, and mean these instead.
enum Step : uint32_t { kNothing, kOpaqueRecord, kMessageStart, kRecordStart };
// The wire type that marks where a field holding a message ends.
constexpr uint32_t kMessageEnd = 6;
// From this subtype on, a varint's one byte is in the state and not in a buffer.
constexpr uint8_t kInlineVarint = 10;
// A writer's machine makes a byte or reads a transition every few steps.
constexpr uint64_t kMostStepsPerByte = 16;

struct State {
  uint32_t tag = 0;
  uint8_t subtype = 0;
  bool is_implicit = false;  // It leads on to `next` without using up a transition.
  size_t next = 0;
  Cursor* buffer = nullptr;

  bool is_varint() const { return tag >= 8 && tag % 8 == kVarint; }

  bool has_buffer() const {
    if (tag < 8) return tag == kOpaqueRecord;
    if (is_varint()) return subtype < kInlineVarint;
    return tag % 8 == kFixed64 || tag % 8 == kFixed32 || tag % 8 == kSized;
  }
};

// Bytes that grow at the front, up to a limit.
class Backward {
 public:
  explicit Backward(uint64_t limit) : limit_(limit) {}

  size_t size() const { return size_; }

  uint8_t* prepend(Bytes bytes) {
    require(bytes.size() <= limit_ - size_);
    if (bytes.size() > bytes_.size() - size_) {
      const size_t room = std::min<uint64_t>(limit_, 4 * (size_ + bytes.size()) + 4096);
      bytes_.insert(bytes_.begin(), room - bytes_.size(), 0);
    }
    size_ += bytes.size();
    uint8_t* front = bytes_.data() + bytes_.size() - size_;
    copy(bytes, front);
    return front;
  }

  void prepend_varint(uint64_t value) {
    uint8_t bytes[kMaxVarintBytes];
    prepend({bytes, write_varint(value, bytes)});
  }

  std::vector<uint8_t> finish() {
    bytes_.erase(bytes_.begin(), bytes_.end() - size_);
    return std::move(bytes_);
  }

 private:
  std::vector<uint8_t> bytes_;
  size_t size_ = 0;
  uint64_t limit_;
};

class Machine {
 public:
  Machine(Cursor header, std::span<const Bytes> buckets, uint64_t count, uint64_t decoded_size)
      : values_(decoded_size), sizes_(count * kMaxVarintBytes), count_(count), size_(decoded_size) {
    read_buffers(header, buckets);
    read_states(header);
    first_ = header.varint();
    require(first_ < states_.size());
  }

  Records run(Cursor transitions) {
    size_t at = first_, free_moves = states_[at].is_implicit, implicit_run = 0;
    for (uint64_t steps = 0, moves = 0;; ++steps) {
      const State& state = states_[at];
      implicit_run = state.is_implicit ? implicit_run + 1 : 0;
      require(implicit_run <= states_.size());  // Or they are a cycle.
      require(steps <= states_.size() + kMostStepsPerByte * (values_.size() + records_ + moves));
      perform(state);
      at = state.next;
      if (free_moves > 0) {
        free_moves -= !states_[at].is_implicit;
        continue;
      }
      if (transitions.rest.empty()) break;
      const uint8_t move = transitions.byte();
      require((at += move >> 2) < states_.size());
      free_moves = (move & 3) + states_[at].is_implicit;
      ++moves;
    }
    require(records_ == count_ && record_end_ == size_ && marks_.empty());
    return {values_.finish(), sizes_.finish()};
  }

 private:
  void read_buffers(Cursor& header, std::span<const Bytes> buckets) {
    header.count();
    buffers_.resize(header.count());
    for (size_t i = 0; i < buckets.size(); ++i) header.varint();
    Cursor bucket;
    for (Cursor& buffer : buffers_) {
      const uint64_t size = header.varint();
      while (size > 0 && bucket.rest.empty() && !buckets.empty()) {
        bucket.rest = buckets.front();
        buckets = buckets.subspan(1);
      }
      buffer.rest = bucket.take(size);
    }
  }

  void read_states(Cursor& header) {
    states_.resize(header.count());
    for (State& state : states_) {
      const uint64_t tag = header.varint();
      require(tag <= kRecordStart || (tag >= 8 && tag <= UINT32_MAX && tag % 8 <= kMessageEnd));
      state.tag = tag;
    }
    for (State& state : states_) {
      const uint64_t next = header.varint();
      state.is_implicit = next >= states_.size();
      state.next = state.is_implicit ? next - states_.size() : next;
      require(state.next < states_.size());
    }
    for (State& state : states_) {
      if (state.is_varint()) state.subtype = header.byte();
    }
    for (State& state : states_) {
      if (!state.has_buffer()) continue;
      const uint64_t buffer = header.varint();
      require(buffer < buffers_.size());
      state.buffer = &buffers_[buffer];
    }
  }

  void perform(const State& state) {
    switch (state.tag) {
      case kNothing:
        return;
      case kOpaqueRecord:
        values_.prepend(state.buffer->take(buffers_.back().varint()));
        [[fallthrough]];
      case kRecordStart:
        require(marks_.empty() && records_++ < count_);
        sizes_.prepend_varint(values_.size() - std::exchange(record_end_, values_.size()));
        return;
      case kMessageStart:
        require(!marks_.empty());
        values_.prepend_varint(values_.size() - marks_.back().end);
        values_.prepend_varint(marks_.back().tag);
        return marks_.pop_back();
      default:
        if (state.tag % 8 == kMessageEnd) {
          require(2 * marks_.size() < size_);  // Each will make a tag and a length.
          return marks_.push_back({values_.size(), state.tag - kMessageEnd + kSized});
        }
        prepend_value(state);
        values_.prepend_varint(state.tag);
    }
  }

  void prepend_value(const State& state) {
    const uint32_t type = state.tag % 8;
    if (type == kFixed64 || type == kFixed32) {
      values_.prepend(state.buffer->take(type == kFixed64 ? 8 : 4));
    } else if (type == kSized) {
      const Bytes field = state.buffer->rest;
      state.buffer->take(state.buffer->varint());
      values_.prepend(field.first(field.size() - state.buffer->rest.size()));
    } else if (type == kVarint && state.buffer) {
      uint8_t* varint = values_.prepend(state.buffer->take(state.subtype + 1));
      for (size_t i = 0; i < state.subtype; ++i) varint[i] |= 0x80;
    } else if (type == kVarint) {
      const uint8_t value = state.subtype - kInlineVarint;
      values_.prepend({&value, 1});
    }
  }

  struct Mark {
    size_t end;
    uint32_t tag;
  };

  std::vector<Cursor> buffers_;
  std::vector<State> states_;
  std::vector<Mark> marks_;
  Backward values_, sizes_;
  uint64_t count_, size_, first_ = 0, records_ = 0;
  size_t record_end_ = 0;
};

}  // namespace

std::vector<uint64_t> bucket_sizes(Bytes header) {
  Cursor cursor{header};
  std::vector<uint64_t> sizes(cursor.count());
  cursor.count();
  for (uint64_t& size : sizes) size = cursor.varint();
  return sizes;
}

Records untranspose(Bytes header, std::span<const Bytes> buckets, Bytes transitions, uint64_t count,
                    uint64_t decoded_size) {
  return Machine({header}, buckets, count, decoded_size).run({transitions});
}

}  // namespace recordfeed::riegeli
