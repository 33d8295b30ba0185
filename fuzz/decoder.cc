// Holds the decoder and the survey equal to protobuf. Two bytes pick a schema; a payload follows.
#include <google/protobuf/stubs/logging.h>

#include <map>
#include <random>

#include "cells.h"
#include "check.h"
#include "oracle.pb.h"
#include "survey.h"

namespace recordfeed {
namespace {

Kind kind_of(const oracle::Feature& feature) { return static_cast<Kind>(feature.kind_case()); }

std::vector<std::string> values_of(const oracle::Feature& feature) {
  std::vector<std::string> values;
  for (const std::string& value : feature.bytes_list().value()) values.push_back(cell(value));
  for (const float value : feature.float_list().value()) values.push_back(cell(value));
  for (const int64_t value : feature.int64_list().value()) values.push_back(cell(value));
  return values;
}

std::string cell_of(const oracle::Feature& feature, Shape shape) {
  if (kind_of(feature) == Kind::kNone) return "null";
  const auto values = values_of(feature);
  if (shape == Shape::kScalar) return values[0];
  return list_cell(0, values.size(), [&](size_t i) { return values[i]; });
}

// What protobuf makes of a payload.
struct Parsed {
  explicit Parsed(Bytes payload) {
    oracle::Example example;
    oracle::SequenceExample sequence;
    is_example = example.ParseFromArray(payload.data(), payload.size());
    is_sequence = sequence.ParseFromArray(payload.data(), payload.size());
    if (!is_example) return;
    for (const auto& entry : example.features().entry()) features[entry.key()] = entry.value();
    if (!is_sequence) return;
    for (const auto& entry : sequence.feature_lists().entry()) lists[entry.key()] = entry.value();
  }

  bool is_example, is_sequence;
  std::map<std::string, oracle::Feature> features;
  std::map<std::string, oracle::FeatureList> lists;
};

using Specs = std::vector<ColumnSpec>;

const ColumnSpec* find_spec(const Specs& specs, const std::string& name, bool is_list) {
  for (const ColumnSpec& spec : specs) {
    if (spec.name == name && (spec.shape == Shape::kSteps) == is_list) return &spec;
  }
  return nullptr;
}

// Mostly a schema that fits. The names in the seeds are always there, for the malformed payloads.
Specs choose_specs(const Parsed& parsed, std::mt19937& random) {
  const auto rarely = [&] { return random() % 16 == 0; };
  const auto kind_for = [&](Kind kind) { return rarely() ? Kind(random() % 4) : kind; };
  Specs specs;
  for (const auto& [name, feature] : parsed.features) {
    const size_t width = values_of(feature).size() + rarely();
    const Shape fixed = width == 1 ? Shape::kScalar : Shape::kFixed;
    if (rarely()) continue;
    specs.push_back({name, kind_for(kind_of(feature)), random() % 3 ? fixed : Shape::kList, width});
  }
  for (const auto& [name, list] : parsed.lists) {
    const Kind kind = list.feature().empty() ? Kind::kNone : kind_of(list.feature(0));
    if (!rarely()) specs.push_back({name, kind_for(kind), Shape::kSteps, 0});
  }
  for (const ColumnSpec& spec : Specs{{"int", Kind::kInt64, Shape::kScalar, 1},
                                      {"float", Kind::kFloat, Shape::kScalar, 1},
                                      {"bytes", Kind::kBytes, Shape::kScalar, 1},
                                      {"ints", Kind::kInt64, Shape::kList, 0},
                                      {"fixed", Kind::kInt64, Shape::kFixed, 64}}) {
    if (!find_spec(specs, spec.name, false)) specs.push_back(spec);
  }
  std::shuffle(specs.begin(), specs.end(), random);
  return specs;
}

std::optional<std::string> expected_failure(const Parsed& parsed, const Specs& specs, bool whole) {
  const auto wrong_kind = [](const std::string& name, const oracle::Feature& feature) {
    return fault_row(Cause::kKind, name, kKindNames[feature.kind_case()]);
  };
  const auto is_steps = [](const ColumnSpec& spec) { return spec.shape == Shape::kSteps; };
  if (!(std::any_of(specs.begin(), specs.end(), is_steps) ? parsed.is_sequence
                                                          : parsed.is_example)) {
    return fault_row(Cause::kMalformed, "", "");
  }
  for (const auto& [name, feature] : parsed.features) {
    const ColumnSpec* spec = find_spec(specs, name, false);
    if (kind_of(feature) == Kind::kNone || (!spec && !whole)) continue;
    if (!spec) return fault_row(Cause::kUnseen, name, "");
    if (kind_of(feature) != spec->kind) return wrong_kind(name, feature);
    const size_t count = values_of(feature).size();
    if (spec->shape != Shape::kList && count != spec->width) {
      return fault_row(Cause::kLength, name, std::to_string(count));
    }
  }
  for (const auto& [name, list] : parsed.lists) {
    const ColumnSpec* spec = find_spec(specs, name, true);
    if (!spec && whole) return fault_row(Cause::kUnseen, name, "");
    for (const oracle::Feature& step : list.feature()) {
      if (spec && kind_of(step) != Kind::kNone && kind_of(step) != spec->kind) {
        return wrong_kind(name, step);
      }
    }
  }
  return std::nullopt;
}

std::string expected_row(const Parsed& parsed, const Specs& specs, bool whole) {
  if (const auto failure = expected_failure(parsed, specs, whole)) return *failure;
  return list_cell(0, specs.size(), [&](size_t i) -> std::string {
    if (specs[i].shape != Shape::kSteps) {
      const auto found = parsed.features.find(specs[i].name);
      return found == parsed.features.end() ? "null" : cell_of(found->second, specs[i].shape);
    }
    const auto found = parsed.lists.find(specs[i].name);
    if (found == parsed.lists.end()) return "null";
    const auto step = [&](size_t j) { return cell_of(found->second.feature(j), Shape::kList); };
    return list_cell(0, found->second.feature_size(), step);
  });
}

void check_survey(const Parsed& parsed, const Frames& frames, size_t copies) {
  const Survey found = survey(frames, true);
  CHECK(found.bad_rows.empty());
  if (!parsed.is_example) CHECK(found.foreign == copies);
  if (found.foreign > 0) CHECK(found.features.empty() && found.examples == 0);
  if (found.foreign == 0)
    CHECK(found.features.size() == parsed.features.size() + parsed.lists.size());
  for (const auto& [name, feature] : parsed.features) {
    if (kind_of(feature) != Kind::kNone) CHECK(found.examples == copies);
  }
  for (const FeatureFacts& facts : found.features) {
    const size_t count = facts.is_list ? parsed.lists.at(facts.name).feature_size()
                                       : values_of(parsed.features.at(facts.name)).size();
    CHECK(facts.least == count && facts.most == count);
    if (facts.is_list) continue;
    const int kind = parsed.features.at(facts.name).kind_case();
    CHECK(facts.records == (kind ? copies : 0));
    for (int i = 0; i < 3; ++i) CHECK(facts.first_rows[i] == (kind == i + 1 ? 0 : -1));
  }
}

// In memory of exactly this size, so that the sanitizer sees a read past it.
std::vector<uint8_t> framed(Bytes payload, size_t after_payload) {
  std::vector<uint8_t> buffer(kHeaderBytes + payload.size() + after_payload, 0x0a);
  copy(payload, buffer.data() + kHeaderBytes);
  seal_frame(buffer.data(), payload.size());
  return buffer;
}

void check(uint16_t seed, Bytes payload) {
  // Only a frame with slack after it takes the fast path. The empty record leaves nulls.
  const auto fast = framed(payload, kPlainSlack), general = framed(payload, kFooterBytes);
  const auto empty = framed({}, kFooterBytes);
  const Bytes buffers[] = {fast, general, empty};
  const int64_t refs[] = {0, 0, int64_t{2} << 40, 0, int64_t{1} << 40};
  const Frames frames(buffers, refs);

  std::mt19937 random(seed);
  const Parsed parsed(payload);
  const Specs specs = choose_specs(parsed, random);
  const bool whole = seed & 1;
  const std::string row = expected_row(parsed, specs, whole);
  const std::string nulls = list_cell(0, specs.size(), [](size_t) { return "null"; });
  CHECK(decoded_rows(specs, whole, frames) == std::vector{row, row, nulls, row, row});
  check_survey(parsed, frames, 4);

  // The second record sets the guesses, so this time they come from another one.
  using namespace std::string_view_literals;
  const auto usual = framed(as_bytes("\n\x22\n\x0d\n\x03int\x12\x06\x1a\x04\n\x02\xac\x02"
                                     "\n\x11\n\x05"
                                     "float\x12\x08\x12\x06\n\x04\0\0\xc0\x3f"sv),
                            kPlainSlack);
  const Bytes after_usual[] = {usual, fast};
  const int64_t usual_refs[] = {0, 0, int64_t{1} << 40};
  const auto rows = decoded_rows(specs, whole, Frames(after_usual, usual_refs));
  CHECK(!rows[1].starts_with("malformed") && rows[2] == row);
}

}  // namespace
}  // namespace recordfeed

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const google::protobuf::LogSilencer quiet;
  if (size >= 2) recordfeed::check(recordfeed::load<uint16_t>(data), {data + 2, size - 2});
  return 0;
}
