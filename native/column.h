// One column of a batch, built in Arrow's layout.
#pragma once

#include <string>

#include "arrow.h"
#include "example.h"
#include "memory.h"
#include "narrow.h"
#include "plain.h"

namespace recordfeed {

enum class Shape : uint8_t { kScalar, kFixed, kList, kSteps, kPayload };

inline constexpr const char* kShapeNames[] = {"scalar", "fixed", "list", "steps", "payload"};

struct ColumnSpec {
  std::string name;
  Kind kind;
  Shape shape;
  size_t width;     // Values in a row: 1 for a scalar or payload, 0 where it varies.
  Narrow narrow{};  // Applies to a list of int64 alone.
};

// How far a batch has got, in payload bytes. Growing buffers extrapolate from it.
struct Progress {
  size_t done = 0;
  size_t total = 0;
};

// Rows are set in ascending order, and those passed over are null, so an absent feature costs
// nothing until later. Every size follows from the number of rows and the offsets, so a row is
// taken back just by counting it out.
class alignas(64) Column {
 public:
  // A column's size for so many rows, apart from the values whose number varies.
  static size_t fixed_bytes(const ColumnSpec& spec, size_t rows);

  // `memory` has fixed_bytes(spec, capacity) bytes.
  Column(const ColumnSpec& spec, size_t capacity, uint8_t* memory, const Progress& progress);

  bool has(size_t row) const { return rows_ > row; }
  void take_back(size_t row) { rows_ = std::min(rows_, row); }

  // The caller has checked the kind and the count.
  void set(size_t row, Runs runs, size_t count);
  void set_steps(size_t row, const Example& example, std::span<const Feature> steps);

  // These return false, with the row not set, if the entry does not suit or repeats a key.
  bool try_set(size_t row, const NumberEntry& entry) {
    if (entry.kind != scalar_kind_ || rows_ != row) [[unlikely]]
      return try_set_number(row, entry);
    // After a float come four spare bytes, on a row not yet set or on the padding.
    uint8_t* to = slots_ + row * value_bytes_;
    store(to, entry.bits);
    prefetch(to, 128);  // The hardware does not follow dozens of columns at once.
    rows_ = row + 1;
    return true;
  }

  bool try_set(size_t row, const PlainEntry& entry) {
    const bool is_next_bytes =
        entry.kind == Kind::kBytes && scalar_kind_ == Kind::kBytes && rows_ == row;
    return (is_next_bytes && try_set_bytes(row, entry.run)) ||
           try_set_run(row, entry.kind, entry.run);
  }

  Array finish(size_t rows);

 private:
  bool try_set_bytes(size_t row, Bytes value) {
    int64_t* offsets = reinterpret_cast<int64_t*>(slots_) + row;
    const size_t start = offsets[0], end = start + value.size();
    if (end + kPlainSlack > data_.capacity()) return false;
    uint8_t* to = data_.data() + start;
    for (size_t ahead = 512; ahead < 704; ahead += 64) prefetch(to, ahead);
    if (value.size() <= 512) {  // Copying too much mispredicts less than copying exactly.
      size_t done = 0;
      do std::memcpy(to + done, value.data() + done, 128);
      while ((done += 128) < value.size());
    } else {
      copy_far(value, to);
    }
    offsets[1] = end;
    rows_ = row + 1;
    return true;
  }

  bool try_set_number(size_t row, const NumberEntry& entry);
  bool try_set_run(size_t row, Kind kind, Bytes run);
  void fill_nulls(size_t row);
  void reserve(Buffer& buffer, size_t used, size_t more);
  uint8_t* reserve_values(size_t first, size_t count);
  int64_t* wide_values(size_t first, size_t count);
  void narrow_values(size_t first, size_t count);
  void write_values(size_t first, Runs runs, size_t count);
  Array values_array(size_t count) const;
  Array steps_array(size_t count);

  bool is_list() const { return shape_ == Shape::kList || shape_ == Shape::kSteps; }
  int32_t* list_offsets() const { return reinterpret_cast<int32_t*>(slots_); }
  size_t first_value(size_t row) const { return is_list() ? list_offsets()[row] : row * width_; }
  uint8_t* values() const { return is_list() ? values_.data() : slots_; }

  size_t rows_ = 0;
  uint8_t* slots_;      // For a list its offsets, and otherwise the values.
  size_t value_bytes_;  // A bytes value is an offset into data_.
  Kind scalar_kind_;    // kNone unless the shape is kScalar.
  Kind kind_;
  Shape shape_;
  Narrow narrow_;
  Buffer data_;  // In a narrow list, one row's values as int64, which stay in the cache.
  size_t width_;
  size_t capacity_;
  size_t null_count_ = 0;
  uint8_t* validity_;  // Not written until there is a null.
  Buffer values_;
  Buffer step_offsets_;
  Buffer step_validity_;  // A byte a step, until finish() packs it.
  const Progress* progress_;
};

}  // namespace recordfeed
