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

// Many other messages parse as an Example with nothing in it. These are the traces they leave.
bool looks_foreign(const Example& example) {
  const auto odd_key = [](const auto& entry) { return has_control(entry.key); };
  return example.has_unknown_fields() ||
         std::any_of(example.entries().begin(), example.entries().end(), odd_key) ||
         std::any_of(example.lists().begin(), example.lists().end(), odd_key);
}

void note_count(FeatureFacts& facts, size_t count) {
  facts.least = facts.records++ == 0 ? count : std::min(facts.least, count);
  facts.most = std::max(facts.most, count);
}

void note_values(FeatureFacts& facts, size_t row, Kind kind, Runs runs) {
  int64_t& first_row = facts.first_rows[static_cast<size_t>(kind) - 1];
  if (first_row < 0) first_row = row;
  if (kind == Kind::kBytes && facts.is_text) {
    facts.is_text = std::all_of(runs.begin(), runs.end(), is_text);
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

  // What the fast path has seen of a feature in the record at hand.
  struct Sighting {
    size_t row = ~size_t{0};
    Kind kind = Kind::kNone;
    size_t count = 0;
    bool is_text = true;
  };

  // The fast path takes an Example of known keys, each given once and with a kind. It notes nothing
  // until the whole record has parsed.
  bool try_add_known(size_t row, const Frame& frame) {
    size_t sighted = 0;
    const auto sight = [&](uint32_t number, Kind kind, size_t count, Runs runs) {
      if (number == Keys::kMissing || sightings_[number].row == row) return false;
      const bool skip_text = kind != Kind::kBytes || !features_.facts[number].is_text;
      sightings_[number] = {row, kind, count,
                            skip_text || std::all_of(runs.begin(), runs.end(), is_text)};
      sighted_[sighted++] = number;
      return true;
    };
    const auto on_plain = [&](const PlainEntry& entry) {
      const auto count = count_values(entry);
      return count &&
             sight(features_.keys.find_padded(entry.key), entry.kind, *count, {&entry.run, 1});
    };
    const auto on_other = [&](Bytes entry) {
      if (!example_.parse_entry(entry)) return false;
      const auto& [key, feature] = example_.entries().front();
      return feature.kind != Kind::kNone &&
             sight(features_.keys.find(key), feature.kind, feature.count, example_.runs(feature));
    };
    if (!scan_entries(frame, on_plain, on_other) || sighted == 0) return false;
    for (const uint32_t number : std::span(sighted_).first(sighted)) {
      FeatureFacts& facts = features_.facts[number];
      note_count(facts, sightings_[number].count);
      note_values(facts, row, sightings_[number].kind, {});
      facts.is_text &= sightings_[number].is_text;
    }
    ++examples_;
    return true;
  }

  void add_parsed(size_t row, Bytes payload) {
    const bool parses = example_.parse(payload, Example::Lists::kIfValid);
    if (parses) example_.drop_replaced();
    if (parses && has_kind(example_)) {
      ++examples_;
    } else if (!parses || looks_foreign(example_)) {
      ++foreign_;
      return;
    }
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
    sightings_.resize(features_.keys.size());
    sighted_.resize(features_.keys.size());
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
  std::vector<Sighting> sightings_;  // By feature number.
  std::vector<uint32_t> sighted_;
  size_t examples_ = 0;
  size_t foreign_ = 0;
  Example example_;
};

}  // namespace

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
