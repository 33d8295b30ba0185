#include "packing.h"

#include <algorithm>
#include <random>
#include <stdexcept>
#include <string>

#include "check.h"
#include "narrow.h"

namespace recordfeed {
namespace {

using Values = std::vector<int64_t>;

struct Rows {
  std::vector<uint8_t> tokens;
  std::vector<int32_t> ids, positions;
};

// One stretch, whose n-th document is the byte n + 1 repeated. Its marks are 254 and 255.
Rows packed(const Values& lengths, PackRules rules) {
  std::vector<uint8_t> values, marks = {254, 255, 0};
  Values starts, rows;
  for (const int64_t length : lengths) {
    starts.push_back(values.size());
    values.insert(values.end(), length, starts.size());
  }
  const Values bounds = {0, std::ssize(lengths)}, widths = {1};
  const Stretches stretch = {lengths, bounds};
  while (std::ssize(rows) * rules.length < rooms(stretch, rules)[0]) rows.push_back(rows.size());
  const size_t each = rules.marks / 2, row_bytes = stored_bytes(widths, rules.length);
  const TokenColumn column = {values, starts, {&marks[0], each}, {&marks[1], each}, {&marks[2], 1}};
  std::vector<uint8_t> stored(rows.size() * row_bytes);
  store_rows(segments_in(stretch, Values{0}, rows, rules), lengths, {&column, 1}, rules.length,
             stored);

  std::vector<const uint8_t*> sources;
  for (const int64_t row : rows) sources.push_back(&stored[row * row_bytes]);
  const size_t size = rows.size() * rules.length;
  Rows out = {std::vector<uint8_t>(size), std::vector<int32_t>(size), std::vector<int32_t>(size)};
  uint8_t* const tokens = out.tokens.data();
  unpack_rows(sources, widths, rules.length, {&tokens, 1}, out.ids.data(), out.positions.data());
  return out;
}

template <typename Error, typename Work>
bool throws(Work work) {
  try {
    work();
  } catch (const Error&) {
    return true;
  }
  return false;
}

}  // namespace

TEST(documents_go_to_the_same_slots_on_every_platform) {
  const Values lengths = {4, 6, 2, 3, 5, 1};
  const auto text = [&](bool split) {
    std::string found;
    for (const uint8_t token : packed(lengths, {8, 0, split, false, 8}).tokens)
      found += '0' + token;
    return found;
  };
  CHECK(text(true) == "111122222233444555556000");
  CHECK(text(false) == "111160002222223344455555");
}

TEST(packing_loses_no_token_at_any_length) {
  std::mt19937_64 random(3);
  for (int64_t length = 1; length < 140; ++length) {
    Values lengths(random() % 40);
    for (int64_t& each : lengths) each = random() % 100;
    const Rows rows = packed(lengths, {length, 2, length % 2 == 0, false, 1 + length % 5});
    Values counts(256);
    for (size_t i = 0; i < rows.tokens.size(); ++i) {
      ++counts[rows.tokens[i]];
      const bool goes_on = i % length && rows.ids[i] && rows.ids[i] == rows.ids[i - 1];
      CHECK(rows.positions[i] == (goes_on ? rows.positions[i - 1] + 1 : 0));
      CHECK((rows.ids[i] == 0) == (rows.tokens[i] == 0));
    }
    CHECK(std::equal(lengths.begin(), lengths.end(), counts.begin() + 1));
    const int64_t empty = std::count(lengths.begin(), lengths.end(), 0);
    CHECK(counts[254] == std::ssize(lengths) - empty && counts[255] == counts[254]);
  }
}

TEST(a_document_that_passes_its_column_is_refused) {
  std::vector<uint8_t> values(3), out(stored_bytes(Values{1}, 8));
  const Values starts = {0};
  const TokenColumn column = {values, starts, {}, {}, Bytes(values).first(1)};
  const Segment segment = {0, 0, 4, 0};
  CHECK(throws<std::invalid_argument>(
      [&] { store_rows({&segment, 1}, Values{4}, {&column, 1}, 8, out); }));
}

TEST(narrowing_takes_just_the_values_that_fit) {
  for (const uint8_t bytes : {1, 2, 4}) {
    for (const bool is_signed : {false, true}) {
      const int64_t count = int64_t{1} << 8 * bytes, least = is_signed ? -count / 2 : 0;
      std::vector<uint8_t> out(bytes);
      for (const int64_t value :
           {INT64_MIN, least - 1, least, least + count - 1, least + count, INT64_MAX}) {
        const bool fits = least <= value && value < least + count;
        CHECK(throws<std::range_error>(
                  [&] { write_narrow({&value, 1}, {bytes, is_signed}, out.data()); }) != fits);
        CHECK(!fits || std::memcmp(out.data(), &value, bytes) == 0);
      }
    }
  }
}

}  // namespace recordfeed
