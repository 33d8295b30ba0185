// The encoder, the framing, the decoder and the survey together.
#include <random>
#include <thread>

#include "cells.h"
#include "check.h"
#include "encoder.h"
#include "survey.h"

namespace recordfeed {
namespace {

// A column of random rows, some null, with the cells that it should decode to.
class RandomColumn {
 public:
  RandomColumn(ColumnSpec spec, size_t rows) : spec(std::move(spec)) {
    for (size_t row = 0; row < rows; ++row) {
      cells.push_back(this->spec.shape == Shape::kSteps ? add_steps() : add_feature());
    }
  }

  SourceColumn source() const {
    std::vector<Level> levels = {{validity_, offsets_}};
    if (spec.shape == Shape::kSteps) levels.insert(levels.begin(), {std::nullopt, step_offsets_});
    return {spec.name, spec.kind, levels, as_bytes(values_), value_offsets_};
  }

  ColumnSpec spec;
  std::vector<std::string> cells;

 private:
  template <typename T>
  std::string add_number(T value) {
    values_.append(reinterpret_cast<const char*>(&value), sizeof value);
    return cell(value);
  }

  std::string add_value() {
    if (spec.kind == Kind::kFloat) return add_number(static_cast<float>(random_() % 999) / 7);
    if (spec.kind == Kind::kInt64) return add_number<int64_t>(random_() >> random_() % 64);
    std::string value(random_() % (random_() % 64 ? 300 : 20'000), 0);
    for (size_t i = 0; i < value.size(); ++i) value[i] = static_cast<char>(i + values_.size());
    value_offsets_.push_back(values_.append(value).size());
    return cell(value);
  }

  std::string add_feature() {
    validity_.push_back(random_() % 8 != 0);
    const size_t count = !validity_.back() ? 0 : spec.width ? spec.width : random_() % 4;
    offsets_.push_back(offsets_.back() + count);
    if (!validity_.back()) return "null";
    if (spec.shape == Shape::kScalar) return add_value();
    return list_cell(0, count, [&](size_t) { return add_value(); });
  }

  std::string add_steps() {
    const size_t count = random_() % 4;
    step_offsets_.push_back(step_offsets_.back() + count);
    return list_cell(0, count, [&](size_t) { return add_feature(); });
  }

  std::mt19937_64 random_{std::hash<std::string>()(spec.name)};
  std::vector<uint8_t> validity_;
  std::vector<int64_t> offsets_{0}, step_offsets_{0}, value_offsets_{0};
  std::string values_;
};

// Encoded records with a column of each kind in each of the shapes.
struct Sample {
  Sample(std::vector<Shape> shapes, size_t count) {
    std::vector<RandomColumn> columns;
    for (const Shape shape : shapes) {
      for (const Kind kind : {Kind::kBytes, Kind::kFloat, Kind::kInt64}) {
        const size_t width = shape == Shape::kScalar ? 1 : shape == Shape::kFixed ? 3 : 0;
        specs.push_back({std::string(1 + 3 * specs.size(), 'k'), kind, shape, width});
        columns.emplace_back(specs.back(), count);
      }
    }
    std::vector<SourceColumn> sources;
    for (const RandomColumn& column : columns) sources.push_back(column.source());
    const Framed framed = encode(sources, count);
    bytes.assign(framed.data.data(), framed.data.data() + framed.offsets.back());
    buffer = bytes;
    CHECK(walk(buffer, 0, true, starts) == bytes.size() && starts.size() == count);
    for (size_t row = 0; row < count; ++row) {
      rows.push_back(list_cell(0, specs.size(), [&](size_t i) { return columns[i].cells[row]; }));
    }
  }

  Frames frames() const { return {{&buffer, 1}, starts}; }

  std::vector<ColumnSpec> specs;
  std::vector<std::string> rows;
  std::vector<uint8_t> bytes;
  Bytes buffer;
  std::vector<int64_t> starts;
};

const std::vector<Shape> kFeatureShapes = {Shape::kScalar, Shape::kFixed, Shape::kList};

}  // namespace

TEST(what_is_encoded_decodes_to_the_same_cells) {
  for (const auto& shapes : {kFeatureShapes, {Shape::kSteps, Shape::kScalar}}) {
    for (const size_t count : {0, 1, 9, 500}) {
      const Sample sample(shapes, count);
      CHECK(decoded_rows(sample.specs, true, sample.frames()) == sample.rows);
      const Survey found = survey(sample.frames(), true);
      CHECK(found.examples == count && found.foreign == 0);
    }
  }
}

TEST(a_changed_byte_costs_only_its_own_row_whether_or_not_the_checksum_tells) {
  Sample sample(kFeatureShapes, 3);
  uint8_t* frame = sample.bytes.data() + sample.starts[1];
  const size_t length = load<uint64_t>(frame);
  for (size_t at = kHeaderBytes; at < kHeaderBytes + std::min<size_t>(length, 1500); ++at) {
    const uint8_t flip = 1 << at % 8;
    frame[at] ^= flip;
    CHECK(bad_payloads(sample.frames()) == std::vector<int64_t>{1});
    seal_frame(frame, length);
    const auto rows = decoded_rows(sample.specs, true, sample.frames());
    CHECK(rows[0] == sample.rows[0] && rows[1] != sample.rows[1] && rows[2] == sample.rows[2]);
    frame[at] ^= flip;
    seal_frame(frame, length);
  }
}

TEST(threads_decode_at_once) {
  const Sample sample(kFeatureShapes, 200);
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      for (int j = 0; j < 5; ++j)
        CHECK(decoded_rows(sample.specs, true, sample.frames()) == sample.rows);
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST(a_column_moved_out_outlives_its_batch) {
  const Sample sample({Shape::kScalar}, 1);
  ArrowArray batch;
  CHECK(Decoder(sample.specs, true, true).decode(sample.frames(), batch).empty());
  const std::string before = cell(*batch.children[0], sample.specs[0], 0);
  ArrowArray column = std::exchange(*batch.children[0], {});
  batch.release(&batch);
  CHECK(cell(column, sample.specs[0], 0) == before);
  column.release(&column);
}

}  // namespace recordfeed
