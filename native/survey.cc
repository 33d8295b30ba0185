#include "survey.h"

#include <algorithm>

#include "example.h"
#include "keys.h"
#include "plain.h"
#include "text.h"

namespace recordfeed {
namespace {

bool has_kind(const Example& example) {
  bool found = false;
  example.each_feature([&](const Feature& feature) { found |= feature.kind != Kind::kNone; });
  return found;
}

void note_count(FeatureFacts& facts, size_t count) {
  if (facts.records++ == 0 || count < facts.least) [[unlikely]]
    facts.least = count;
  if (count > facts.most) [[unlikely]]
    facts.most = count;
}

void note_values(FeatureFacts& facts, size_t row, Kind kind, Runs runs) {
  int64_t& first_row = facts.first_rows[static_cast<size_t>(kind) - 1];
  if (first_row < 0) first_row = row;
  for (const Bytes run : runs) {
    if (kind == Kind::kBytes && facts.is_text) facts.is_text = is_text(run);
  }
}

class Surveyor {
 public:
  void add(size_t row, const Frame& frame) {
    if (!try_add_known(row, frame)) add_parsed(row, frame.payload);
  }

  Survey finish(std::vector<int64_t> bad_rows) {
    std::vector<FeatureFacts> facts = std::move(features_.facts);
    facts.insert(facts.end(), lists_.facts.begin(), lists_.facts.end());
    return {std::move(facts), examples_, foreign_, std::move(bad_rows)};
  }

 private:
  struct Table {
    Keys keys;
    std::vector<FeatureFacts> facts;
  };

  // The fast path takes an Example of plain entries under known keys, each given once. It notes
  // nothing until it knows that the record is one.
  bool try_add_known(size_t row, const Frame& frame) {
    if (!scan_.scan(frame) || !scan_.others().empty()) return false;
    if (scan_.numbers().empty() && scan_.plain().empty()) return false;
    size_t* const last_rows = last_rows_.data();
    for (const NumberEntry& entry : scan_.numbers()) {
      if (std::exchange(last_rows[entry.key_number], row) == row) return false;
    }
    counts_.clear();
    for (const PlainEntry& entry : scan_.plain()) {
      const std::optional<size_t> count = count_values(entry);
      if (entry.key_number == Keys::kMissing || !count) return false;
      if (std::exchange(last_rows[entry.key_number], row) == row) return false;
      counts_.push_back(*count);
    }
    FeatureFacts* const facts = features_.facts.data();
    for (const NumberEntry& entry : scan_.numbers()) {
      note_count(facts[entry.key_number], 1);
      note_values(facts[entry.key_number], row, entry.kind, {});
    }
    for (size_t i = 0; i < counts_.size(); ++i) {
      const PlainEntry& entry = scan_.plain()[i];
      note_count(facts[entry.key_number], counts_[i]);
      note_values(facts[entry.key_number], row, entry.kind, {&entry.run, 1});
    }
    ++examples_;
    return true;
  }

  void add_parsed(size_t row, Bytes payload) {
    const bool parses = example_.parse(payload, Example::Lists::kIfValid);
    if (parses) example_.drop_replaced();
    if (!parses || is_foreign(example_)) {
      ++foreign_;
      return;
    }
    examples_ += has_kind(example_);
    for (const auto& [key, feature] : example_.entries()) {
      FeatureFacts* facts = find_or_add(features_, key);
      if (!facts || feature.kind == Kind::kNone) continue;
      note_count(*facts, feature.count);
      note_values(*facts, row, feature.kind, example_.runs(feature));
    }
    for (const ListEntry& list : example_.lists()) {
      FeatureFacts* facts = find_or_add(lists_, list.key);
      if (!facts) continue;
      note_count(*facts, list.step_count);
      for (const Feature& step : example_.steps(list)) {
        if (step.kind != Kind::kNone) note_values(*facts, row, step.kind, example_.runs(step));
      }
    }
    last_rows_.resize(features_.keys.size(), row);
  }

  // Null for a new name once there are too many.
  FeatureFacts* find_or_add(Table& table, Bytes key) {
    const uint32_t number = table.keys.find(key);
    if (number != Keys::kMissing) return &table.facts[number];
    if (features_.keys.size() + lists_.keys.size() > kMaxFeatures) return nullptr;
    table.keys.add(key);
    table.facts.push_back({std::string(as_text(key)), &table == &lists_});
    return &table.facts.back();
  }

  Table features_;
  Table lists_;
  PlainScan scan_{features_.keys, false};
  std::vector<size_t> last_rows_;  // By feature number, to notice a key that comes twice.
  std::vector<size_t> counts_;     // Of the plain entries at hand.
  size_t examples_ = 0;
  size_t foreign_ = 0;
  Example example_;
};

}  // namespace

bool is_foreign(const Example& example) {
  const auto odd_key = [](const auto& entry) { return has_control(entry.key); };
  return !has_kind(example) &&
         (example.has_unknown_fields() ||
          std::any_of(example.entries().begin(), example.entries().end(), odd_key) ||
          std::any_of(example.lists().begin(), example.lists().end(), odd_key));
}

Survey survey(const Frames& frames, bool check) {
  Surveyor surveyor;
  std::vector<int64_t> bad_rows;
  for (size_t row = 0; row < frames.size(); ++row) {
    const auto frame = frames.next(row);
    if (frame && (!check || frame->holds())) {
      surveyor.add(row, *frame);
    } else {
      bad_rows.push_back(row);
    }
  }
  return surveyor.finish(std::move(bad_rows));
}

}  // namespace recordfeed
