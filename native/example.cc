#include "example.h"

#include <algorithm>

#include "cpu.h"
#include "text.h"
#include "wire.h"

namespace recordfeed {
namespace {

template <typename T>
void keep_last_of_each_key(std::vector<T>& entries) {
  // Keys are views into one payload, so among equal ones the address gives the order.
  std::sort(entries.begin(), entries.end(), [](const T& a, const T& b) {
    const int order = as_text(a.key).compare(as_text(b.key));
    return order != 0 ? order < 0 : a.key.data() > b.key.data();
  });
  const auto same_key = [](const T& a, const T& b) { return as_text(a.key) == as_text(b.key); };
  entries.erase(std::unique(entries.begin(), entries.end(), same_key), entries.end());
}

}  // namespace

void Example::clear() {
  entries_.clear();
  lists_.clear();
  steps_.clear();
  runs_.clear();
  has_unknown_fields_ = false;
}

// Visits the items of a message whose only known field is a repeated message numbered 1.
template <typename Visit>
bool Example::each(Bytes message, int depth, Visit visit) {
  Fields fields(message, depth);
  while (fields.next()) {
    if (fields.tag() != tag(1)) {
      has_unknown_fields_ = true;
    } else if (!visit(fields.value())) {
      return false;
    }
  }
  return fields.ok();
}

template <typename Visit>
bool Example::read_entry(Bytes entry, Bytes& key, Visit visit_value) {
  key = entry.first(0);
  Fields fields(entry, 2);
  while (fields.next()) {
    if (fields.tag() == tag(1)) {
      if (!is_utf8(key = fields.value())) return false;
    } else if (fields.tag() == tag(2)) {
      if (!visit_value(fields.value())) return false;
    } else {
      has_unknown_fields_ = true;
    }
  }
  return fields.ok();
}

bool Example::parse(Bytes payload, Lists lists) {
  clear();
  bool lists_are_valid = true;
  Fields fields(payload, 0);
  while (fields.next()) {
    if (fields.tag() == tag(1)) {
      if (!each(fields.value(), 1, [&](Bytes entry) { return add_entry(entry); })) return false;
    } else if (fields.tag() == tag(2)) {
      lists_are_valid &= each(fields.value(), 1, [&](Bytes entry) { return add_list(entry); });
    } else {
      has_unknown_fields_ = true;
    }
  }
  if (!lists_are_valid) {
    lists_.clear();
    has_unknown_fields_ = true;
  }
  return fields.ok() && (lists_are_valid || lists == Lists::kIfValid);
}

bool Example::parse_entry(Bytes entry) {
  clear();
  return add_entry(entry);
}

bool Example::add_entry(Bytes entry) {
  Entry& added = entries_.emplace_back();
  return read_entry(entry, added.key,
                    [&](Bytes value) { return merge_feature(value, 3, added.feature); });
}

bool Example::add_list(Bytes entry) {
  ListEntry& added = lists_.emplace_back();
  added.first_step = steps_.size();
  return read_entry(entry, added.key, [&](Bytes value) {
    return each(value, 3, [&](Bytes step) {
      ++added.step_count;
      return merge_feature(step, 4, steps_.emplace_back());
    });
  });
}

// The same kind again adds to the values; another kind replaces them.
bool Example::merge_feature(Bytes message, int depth, Feature& feature) {
  Fields fields(message, depth);
  while (fields.next()) {
    if (fields.tag() != tag(1) && fields.tag() != tag(2) && fields.tag() != tag(3)) {
      has_unknown_fields_ = true;
      continue;
    }
    const Kind kind = static_cast<Kind>(fields.tag() >> 3);
    if (kind != feature.kind) feature = {.kind = kind, .first_run = runs_.size()};
    if (!merge_values(fields.value(), depth + 1, feature)) return false;
  }
  return fields.ok();
}

bool Example::merge_values(Bytes message, int depth, Feature& feature) {
  const Kind kind = feature.kind;
  const WireType single = kind == Kind::kBytes ? kSized : kind == Kind::kFloat ? kFixed32 : kVarint;
  Fields fields(message, depth);
  while (fields.next()) {
    const Bytes run = fields.value();
    if (fields.tag() == tag(1, single)) {
      ++feature.count;
    } else if (fields.tag() != tag(1)) {
      has_unknown_fields_ = true;
      continue;
    } else if (kind == Kind::kFloat) {
      if (run.size() % sizeof(float) != 0) return false;
      feature.count += run.size() / sizeof(float);
    } else {
      const auto count = count_varints(run);
      if (!count) return false;
      feature.count += *count;
    }
    runs_.emplace_back(run.data(), run.size());
    ++feature.run_count;
  }
  return fields.ok();
}

void Example::drop_replaced() {
  keep_last_of_each_key(entries_);
  keep_last_of_each_key(lists_);
}

void read_numbers(Runs runs, std::span<float> out) {
  uint8_t* to = reinterpret_cast<uint8_t*>(out.data());
  for (const Bytes run : runs) to = copy(run, to);
}

void read_numbers(Runs runs, std::span<int64_t> out) {
  for (const Bytes run : runs) {
    const int64_t* end = kernels.decode_varints(run, out);
    if (end) out = out.subspan(end - out.data());
  }
}

}  // namespace recordfeed
