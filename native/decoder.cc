#include "decoder.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "plain.h"
#include "text.h"

namespace recordfeed {
namespace {

// A null takes as much room as a value, so a few small records under a wide schema could ask for
// any amount of memory. Values that are present take at most 8 times their bytes in the input.
constexpr double kFreeBytes = 1 << 30;
constexpr double kBytesPerInputByte = 16;

struct Storage {
  Buffer fixed;
  std::vector<Column> columns;
};

Fault make_fault(Cause cause, Bytes key, std::string found = {}) {
  return {cause, std::string(as_text(key)), std::move(found)};
}

Fault wrong_kind(Bytes key, Kind kind) {
  return make_fault(Cause::kKind, key, kKindNames[static_cast<size_t>(kind)]);
}

void check_size(std::span<const ColumnSpec> specs, size_t rows, size_t input_bytes) {
  double row_bytes = 0;
  for (const ColumnSpec& spec : specs) row_bytes += 8.0 * std::max<size_t>(spec.width, 1);
  if (row_bytes * rows <= kFreeBytes + kBytesPerInputByte * input_bytes) return;
  throw std::overflow_error(std::to_string(rows) + " records would take over 1 GiB, nearly all " +
                            "of it for absent features. Select fewer columns or read fewer rows.");
}

}  // namespace

// The state of one call to decode().
class Decoder::Batch {
 public:
  Batch(const Decoder& decoder, const Frames& frames)
      : decoder_(decoder), scan_(decoder.features_, !decoder.whole_) {
    progress_.total = frames.payload_bytes();
    check_size(decoder.specs_, frames.size(), progress_.total);
    size_t size = 0;
    for (const ColumnSpec& spec : decoder.specs_) size += Column::fixed_bytes(spec, frames.size());
    storage_->fixed = Buffer(size);
    storage_->columns.reserve(decoder.specs_.size());
    uint8_t* memory = storage_->fixed.data();
    for (const ColumnSpec& spec : decoder.specs_) {
      storage_->columns.emplace_back(spec, frames.size(), memory, progress_);
      memory += Column::fixed_bytes(spec, frames.size());
    }
    columns_ = storage_->columns;
  }

  std::optional<Fault> add(const Frame& frame) {
    progress_.done += frame.payload.size();
    // Whichever comes first fetches the payload from memory. The checksum does that best for a
    // small one, and the copy of its values for a large one.
    const bool checks_first = frame.payload.size() < kFarBytes;
    if (checks_first && is_damaged(frame)) return Fault{Cause::kChecksum};
    if (decoder_.parses_ && !try_add_plain(frame)) [[unlikely]] {
      take_back_row();
      if (auto failed = add_parsed(frame.payload)) {
        take_back_row();
        return is_damaged(frame) ? Fault{Cause::kChecksum} : failed;
      }
    }
    for (Column& column : columns_.subspan(decoder_.features_.size() + decoder_.lists_.size())) {
      column.set(row_, {&frame.payload, 1}, 1);
    }
    if (!checks_first && is_damaged(frame)) {
      take_back_row();
      return Fault{Cause::kChecksum};
    }
    ++row_;
    return std::nullopt;
  }

  void finish(ArrowArray& out) {
    Array array{row_, 0, 1, {}, std::vector<Array>(columns_.size())};
    for (size_t i = 0; i < columns_.size(); ++i) {
      array.children[decoder_.positions_[i]] = columns_[i].finish(row_);
    }
    export_array(array, storage_, out);
  }

 private:
  bool is_damaged(const Frame& frame) const { return decoder_.check_ && !frame.holds(); }

  // The fast path gives up at a repeated key and at any failure, since a later entry of the same
  // key may yet put that right.
  bool try_add_plain(const Frame& frame) {
    // A plain record has no feature list, and it may have a feature in place of one.
    if ((decoder_.strict_ && decoder_.lists_.size()) || !scan_.scan(frame)) return false;
    Column* const columns = columns_.data();
    const size_t row = row_;
    for (const NumberEntry& entry : scan_.numbers()) {
      if (!columns[entry.key_number].try_set(row, entry)) return false;
    }
    for (const PlainEntry& entry : scan_.plain()) {
      if (entry.key_number != Keys::kMissing) {
        if (!columns[entry.key_number].try_set(row, entry)) return false;
      } else if (decoder_.whole_ || !is_utf8(entry.key) || !count_values(entry)) {
        return false;
      }
    }
    for (const Bytes message : scan_.others()) {
      if (!example_.parse_entry(message)) return false;
      const Entry& entry = example_.entries().front();
      const uint32_t number = decoder_.features_.find(entry.key);
      if ((number != Keys::kMissing && columns_[number].has(row_)) || add_entry(entry, number))
        return false;
    }
    return true;
  }

  std::optional<Fault> add_parsed(Bytes payload) {
    const auto lists =
        decoder_.lists_.size() ? Example::Lists::kRequired : Example::Lists::kIfValid;
    if (!example_.parse(payload, lists)) return Fault{Cause::kMalformed};
    example_.drop_replaced();
    for (const Entry& entry : example_.entries()) {
      if (auto failed = add_entry(entry, decoder_.features_.find(entry.key))) return failed;
    }
    for (const ListEntry& list : example_.lists()) {
      if (auto failed = add_list(list)) return failed;
    }
    return decoder_.strict_ ? find_other_shape() : std::nullopt;
  }

  // A column that is left null although the record has its name, in the other half of the message.
  std::optional<Fault> find_other_shape() const {
    for (const ListEntry& list : example_.lists()) {
      const uint32_t number = decoder_.features_.find(list.key);
      if (number != Keys::kMissing && list.step_count && !columns_[number].has(row_))
        return make_fault(Cause::kShape, list.key, "feature list");
    }
    if (!decoder_.lists_.size()) return std::nullopt;
    for (const auto& [key, feature] : example_.entries()) {
      const uint32_t number = feature.count ? decoder_.lists_.find(key) : Keys::kMissing;
      if (number != Keys::kMissing && !columns_[decoder_.features_.size() + number].has(row_))
        return make_fault(Cause::kShape, key, "feature");
    }
    return std::nullopt;
  }

  std::optional<Fault> add_entry(const Entry& entry, uint32_t number) {
    const Feature& feature = entry.feature;
    if (number == Keys::kMissing) {
      if (!decoder_.whole_ || feature.kind == Kind::kNone) return std::nullopt;
      return make_fault(Cause::kUnseen, entry.key);
    }
    if (feature.kind == Kind::kNone) return std::nullopt;
    const ColumnSpec& spec = decoder_.specs_[number];
    if (feature.kind != spec.kind) return wrong_kind(entry.key, feature.kind);
    if (spec.shape != Shape::kList && feature.count != spec.width) {
      return make_fault(Cause::kLength, entry.key, std::to_string(feature.count));
    }
    columns_[number].set(row_, example_.runs(feature), feature.count);
    return std::nullopt;
  }

  std::optional<Fault> add_list(const ListEntry& list) {
    const uint32_t number = decoder_.lists_.find(list.key);
    if (number == Keys::kMissing) {
      if (!decoder_.whole_) return std::nullopt;
      return make_fault(Cause::kUnseen, list.key);
    }
    const size_t column = decoder_.features_.size() + number;
    for (const Feature& step : example_.steps(list)) {
      if (step.kind != Kind::kNone && step.kind != decoder_.specs_[column].kind) {
        return wrong_kind(list.key, step.kind);
      }
    }
    columns_[column].set_steps(row_, example_, example_.steps(list));
    return std::nullopt;
  }

  void take_back_row() {
    for (Column& column : columns_) column.take_back(row_);
  }

  const Decoder& decoder_;
  std::shared_ptr<Storage> storage_ = std::make_shared<Storage>();
  std::span<Column> columns_;
  size_t row_ = 0;
  Progress progress_;
  PlainScan scan_;
  Example example_;
};

Decoder::Decoder(std::vector<ColumnSpec> columns, bool whole, bool check, bool strict)
    : positions_(columns.size()), whole_(whole), check_(check), strict_(strict) {
  std::iota(positions_.begin(), positions_.end(), 0);
  std::stable_sort(positions_.begin(), positions_.end(),
                   [&](size_t a, size_t b) { return columns[a].shape < columns[b].shape; });
  for (const size_t position : positions_) {
    ColumnSpec& spec = specs_.emplace_back(std::move(columns[position]));
    if (spec.shape == Shape::kScalar || spec.shape == Shape::kPayload) spec.width = 1;
    if (spec.shape == Shape::kList || spec.shape == Shape::kSteps) spec.width = 0;
    if (spec.width >= kMaxRecordBytes) throw std::invalid_argument(spec.name + " is too wide.");
    if (spec.shape == Shape::kPayload) {
      spec.kind = Kind::kBytes;
      continue;
    }
    Keys& keys = spec.shape == Shape::kSteps ? lists_ : features_;
    if (keys.find(as_bytes(spec.name)) != Keys::kMissing) {
      throw std::invalid_argument("The feature \"" + spec.name + "\" is asked for twice.");
    }
    keys.add(as_bytes(spec.name));
  }
  parses_ = features_.size() + lists_.size() > 0 || (whole && specs_.empty());
}

std::vector<Fault> Decoder::decode(const Frames& frames, ArrowArray& out) const {
  Batch batch(*this, frames);
  std::vector<Fault> faults;
  for (size_t row = 0; row < frames.size(); ++row) {
    const auto frame = frames.next(row);
    if (auto failed = frame ? batch.add(*frame) : Fault{Cause::kBounds}) [[unlikely]] {
      faults.emplace_back(std::move(*failed)).row = row;
    }
  }
  batch.finish(out);
  return faults;
}

}  // namespace recordfeed
