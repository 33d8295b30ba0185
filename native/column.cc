#include "column.h"

#include <limits>
#include <stdexcept>

#include "cpu.h"

namespace recordfeed {
namespace {

// Until a buffer holds this much, too little has been seen to say how large it will get.
constexpr size_t kSampleBytes = 16 << 10;

size_t value_bytes(Kind kind) { return kind == Kind::kNone ? 0 : kind == Kind::kFloat ? 4 : 8; }
size_t aligned(size_t size) { return (size + kAlignment - 1) / kAlignment * kAlignment; }
size_t bitmap_bytes(size_t bits) { return (bits + 7) / 8; }

int32_t list_offset(size_t offset) {
  if (offset <= std::numeric_limits<int32_t>::max()) return static_cast<int32_t>(offset);
  throw std::overflow_error("A list column has over 2**31 - 1 values. Read fewer rows at a time.");
}

template <typename T>
Buffer first_offset() {
  Buffer buffer(sizeof(T));
  *buffer.data<T>() = 0;
  return buffer;
}

}  // namespace

size_t Column::fixed_bytes(const ColumnSpec& spec, size_t rows) {
  const bool is_list = spec.shape == Shape::kList || spec.shape == Shape::kSteps;
  const size_t row_bytes = is_list ? sizeof(int32_t) : spec.width * value_bytes(spec.kind);
  // An odd number of cache lines, or else a row of many columns could fall in one cache set.
  return (aligned(bitmap_bytes(rows)) + aligned(rows * row_bytes + sizeof(int64_t))) | kAlignment;
}

Column::Column(const ColumnSpec& spec, size_t capacity, uint8_t* memory, const Progress& progress)
    : slots_(memory + aligned(bitmap_bytes(capacity))),
      value_bytes_(value_bytes(spec.kind)),
      scalar_kind_(spec.shape == Shape::kScalar ? spec.kind : Kind::kNone),
      kind_(spec.kind),
      shape_(spec.shape),
      narrow_(kind_ == Kind::kInt64 && shape_ == Shape::kList ? spec.narrow : Narrow{}),
      width_(spec.width),
      capacity_(capacity),
      validity_(memory),
      progress_(&progress) {
  store<int64_t>(slots_, 0);
  if (narrow_.bytes) value_bytes_ = narrow_.bytes;
  if (kind_ == Kind::kBytes) data_ = Buffer(0);
  if (is_list()) values_ = first_offset<int64_t>();
  if (shape_ == Shape::kSteps) step_offsets_ = first_offset<int32_t>();
}

void Column::reserve(Buffer& buffer, size_t used, size_t more) {
  const size_t needed = used + more;
  if (needed <= buffer.capacity()) return;
  const double to_come = static_cast<double>(progress_->total) / (progress_->done + 1);
  size_t size = static_cast<size_t>(needed * std::max(to_come, 1.0) * 1.2) + kPlainSlack;
  if (needed < kSampleBytes) size = std::min(size, kSampleBytes + kPlainSlack);
  Buffer larger(size);
  copy({buffer.data(), used}, larger.data());
  buffer = std::move(larger);
}

// Returns where value number `first` goes. For bytes that is its start offset, already written.
uint8_t* Column::reserve_values(size_t first, size_t count) {
  if (is_list())
    reserve(values_, (first + (kind_ == Kind::kBytes)) * value_bytes_, count * value_bytes_);
  return values() + first * value_bytes_;
}

// Where to decode integers. Once they are there, narrow_values() completes the work.
int64_t* Column::wide_values(size_t first, size_t count) {
  if (!narrow_.bytes) return reinterpret_cast<int64_t*>(reserve_values(first, count));
  if (data_.capacity() < count * sizeof(int64_t)) data_ = Buffer(count * sizeof(int64_t));
  return data_.data<int64_t>();
}

void Column::narrow_values(size_t first, size_t count) {
  if (!narrow_.bytes) return;
  write_narrow({data_.data<int64_t>(), count}, narrow_, reserve_values(first, count));
}

void Column::write_values(size_t first, Runs runs, size_t count) {
  if (kind_ == Kind::kInt64) {
    read_numbers(runs, {wide_values(first, count), count});
    return narrow_values(first, count);
  }
  uint8_t* to = reserve_values(first, count);
  if (kind_ == Kind::kFloat) return read_numbers(runs, {reinterpret_cast<float*>(to), count});
  int64_t* offset = reinterpret_cast<int64_t*>(to);
  for (const Bytes value : runs) {
    reserve(data_, *offset, value.size());
    copy_far(value, data_.data() + *offset);
    offset[1] = offset[0] + value.size();
    ++offset;
  }
}

void Column::fill_nulls(size_t row) {
  if (rows_ == row) return;
  if (null_count_ == 0) std::memset(validity_, 0xff, bitmap_bytes(capacity_));
  null_count_ += row - rows_;
  for (size_t null = rows_; null < row; ++null) validity_[null / 8] &= ~(1 << null % 8);
  const size_t first = rows_ * width_, count = (row - rows_) * width_;
  if (is_list()) {
    std::fill_n(list_offsets() + rows_ + 1, row - rows_, list_offsets()[rows_]);
  } else if (kind_ == Kind::kBytes) {
    int64_t* offsets = reinterpret_cast<int64_t*>(slots_) + first;
    std::fill_n(offsets + 1, count, offsets[0]);
  } else {
    std::memset(slots_ + first * value_bytes_, 0, count * value_bytes_);
  }
  rows_ = row;
}

void Column::set(size_t row, Runs runs, size_t count) {
  fill_nulls(row);
  const size_t first = first_value(row);
  if (is_list()) list_offsets()[row + 1] = list_offset(first + count);
  write_values(first, runs, count);
  rows_ = row + 1;
}

void Column::set_steps(size_t row, const Example& example, std::span<const Feature> steps) {
  fill_nulls(row);
  const size_t first = list_offsets()[row];
  list_offsets()[row + 1] = list_offset(first + steps.size());
  reserve(step_offsets_, (first + 1) * sizeof(int32_t), steps.size() * sizeof(int32_t));
  reserve(step_validity_, first, steps.size());
  int32_t* offsets = step_offsets_.data<int32_t>() + first;
  for (size_t i = 0; i < steps.size(); ++i) {
    step_validity_.data()[first + i] = steps[i].kind != Kind::kNone;
    offsets[i + 1] = list_offset(offsets[i] + steps[i].count);
    write_values(offsets[i], example.runs(steps[i]), steps[i].count);
  }
  rows_ = row + 1;
}

bool Column::try_set_number(size_t row, const NumberEntry& entry) {
  if (entry.kind != kind_ || has(row) || (!is_list() && width_ != 1)) return false;
  fill_nulls(row);
  const size_t first = first_value(row);
  if (is_list()) list_offsets()[row + 1] = list_offset(first + 1);
  if (narrow_.bytes) {
    *wide_values(first, 1) = entry.bits;
    narrow_values(first, 1);
  } else {
    store(reserve_values(first, 2), entry.bits);
  }
  rows_ = row + 1;
  return true;
}

bool Column::try_set_run(size_t row, Kind kind, Bytes run) {
  if (kind != kind_ || has(row)) return false;
  if (kind != Kind::kInt64) {
    const size_t count = kind == Kind::kBytes ? 1 : run.size() / sizeof(float);
    if (kind == Kind::kFloat && run.size() % sizeof(float) != 0) return false;
    if (!is_list() && count != width_) return false;
    set(row, {&run, 1}, count);
    return true;
  }
  // Varints are checked and counted as they are decoded. Each takes a byte at least.
  fill_nulls(row);
  const size_t first = first_value(row), most = is_list() ? run.size() : width_;
  int64_t* to = wide_values(first, most);
  const int64_t* end = kernels.decode_varints(run, {to, most});
  if (!end || (!is_list() && end != to + width_)) return false;
  narrow_values(first, end - to);
  if (is_list()) list_offsets()[row + 1] = list_offset(first + (end - to));
  rows_ = row + 1;
  return true;
}

Array Column::values_array(size_t count) const {
  if (kind_ == Kind::kNone) return {count, count};
  if (kind_ == Kind::kBytes) return {count, 0, 3, {nullptr, values(), data_.data()}};
  return {count, 0, 2, {nullptr, values()}};
}

Array Column::steps_array(size_t count) {
  uint8_t* validity = step_validity_.data();
  const size_t nulls = std::count(validity, validity + count, 0);
  for (size_t i = 0; nulls > 0 && i < count; ++i) {
    validity[i / 8] = (i % 8 ? validity[i / 8] : 0) | validity[i] << i % 8;
  }
  const int32_t* offsets = step_offsets_.data<int32_t>();
  return {count, nulls, 2, {nulls ? validity : nullptr, offsets}, {values_array(offsets[count])}};
}

Array Column::finish(size_t rows) {
  fill_nulls(rows);
  const size_t count = first_value(rows);
  Array array = shape_ == Shape::kSteps ? steps_array(count) : values_array(count);
  if (is_list()) array = {rows, 0, 2, {nullptr, slots_}, {array}};
  if (shape_ == Shape::kFixed) array = {rows, 0, 1, {}, {array}};
  array.null_count = null_count_;
  if (null_count_ > 0) array.buffers[0] = validity_;
  return array;
}

}  // namespace recordfeed
