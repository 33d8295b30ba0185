// The general parser of Examples and SequenceExamples. It takes every encoding that protobuf does.
//
//   SequenceExample {1: Features, 2: FeatureLists}      An Example has only the first.
//   Features, FeatureLists {1: repeated entry {1: key, 2: Feature or FeatureList}}
//   FeatureList {1: repeated Feature}
//   Feature {one of 1: BytesList, 2: FloatList, 3: Int64List}, each {1: repeated value}
#pragma once

#include <vector>

#include "bytes.h"

namespace recordfeed {

// The values are the field numbers in a Feature.
enum class Kind : uint8_t { kNone, kBytes, kFloat, kInt64 };

inline constexpr const char* kKindNames[] = {"none", "bytes", "float", "int64"};

// A run is one bytes value, or some packed numbers.
using Runs = std::span<const Bytes>;

struct Feature {
  Kind kind = Kind::kNone;
  size_t count = 0;  // Of values.
  size_t first_run = 0, run_count = 0;
};

struct Entry {
  Bytes key;
  Feature feature;
};

struct ListEntry {
  Bytes key;
  size_t first_step = 0, step_count = 0;
};

// One parsed payload, as views into it. Reuse the object, to reuse its memory.
class Example {
 public:
  // What to make of a second field that is not FeatureLists. To an Example it is merely unknown.
  enum class Lists { kRequired, kIfValid };

  // Each returns false if its input is malformed, and otherwise replaces what was held.
  bool parse(Bytes payload, Lists lists);
  bool parse_entry(Bytes entry);

  // Keeps only the last entry of each key, which is the one that counts, and sorts by key.
  void drop_replaced();

  std::span<const Entry> entries() const { return entries_; }
  std::span<const ListEntry> lists() const { return lists_; }
  bool has_unknown_fields() const { return has_unknown_fields_; }

  std::span<const Feature> steps(const ListEntry& list) const {
    return std::span(steps_).subspan(list.first_step, list.step_count);
  }
  Runs runs(const Feature& feature) const {
    return Runs(runs_).subspan(feature.first_run, feature.run_count);
  }

  // Visits every feature and every step.
  template <typename Visit>
  void each_feature(Visit visit) const {
    for (const Entry& entry : entries_) visit(entry.feature);
    for (const ListEntry& list : lists_) {
      for (const Feature& step : steps(list)) visit(step);
    }
  }

 private:
  void clear();
  template <typename Visit>
  bool each(Bytes message, int depth, Visit visit);
  template <typename Visit>
  bool read_entry(Bytes entry, Bytes& key, Visit visit_value);
  bool add_entry(Bytes entry);
  bool add_list(Bytes entry);
  bool merge_feature(Bytes message, int depth, Feature& feature);
  bool merge_values(Bytes message, int depth, Feature& feature);

  std::vector<Entry> entries_;
  std::vector<ListEntry> lists_;
  std::vector<Feature> steps_;
  std::vector<Bytes> runs_;
  bool has_unknown_fields_ = false;
};

// Writes the values of parsed runs of floats or varints.
void read_numbers(Runs runs, std::span<float> out);
void read_numbers(Runs runs, std::span<int64_t> out);

}  // namespace recordfeed
