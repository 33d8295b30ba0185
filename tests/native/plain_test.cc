// A fast path that takes nothing still gives right answers, so only these would notice it.
#include "plain.h"

#include <algorithm>
#include <map>
#include <random>

#include "check.h"
#include "wire.h"

namespace recordfeed {
namespace {

std::string varint(uint64_t value) {
  uint8_t bytes[kMaxVarintBytes];
  return {bytes, write_varint(value, bytes)};
}

std::string field(uint32_t number, const std::string& body) {
  return varint(tag(number)).append(varint(body.size())).append(body);
}

std::string entry(const std::string& key, Kind kind, const std::string& run) {
  return field(1, field(1, key) + field(2, field(static_cast<uint32_t>(kind), field(1, run))));
}

// The payload lives in `buffer`.
Frame frame_of(const std::vector<std::string>& entries, std::string& buffer) {
  buffer.clear();
  for (const std::string& each : entries) buffer += each;
  buffer = field(1, buffer).append(kPlainSlack, '\n');
  const Bytes bytes = as_bytes(buffer);
  return {bytes.first(bytes.size() - kPlainSlack), end_of(bytes)};
}

}  // namespace

TEST(single_numbers_take_the_fastest_path_whether_or_not_their_order_holds) {
  std::mt19937_64 random(3);
  Keys keys;
  for (size_t size = 0; size < 30; ++size) keys.add(as_bytes(std::string(size, 'k')));
  PlainScan scan(keys, true);
  std::string buffer;
  for (size_t record = 0; record < 300; ++record) {
    std::map<uint32_t, uint64_t> expected, found;
    std::vector<std::string> entries = {entry("unknown", Kind::kInt64, varint(record))};
    for (uint32_t number = 0; number < keys.size(); ++number) {
      const bool is_float = number % 3 == 0;
      const uint64_t bits = expected[number] = random() >> (is_float ? 32 : 8 + random() % 56);
      const std::string run =
          is_float ? std::string(reinterpret_cast<const char*>(&bits), 4) : varint(bits);
      entries.push_back(
          entry(std::string(number, 'k'), is_float ? Kind::kFloat : Kind::kInt64, run));
    }
    if (record > 100) std::shuffle(entries.begin() + record % 31, entries.end(), random);
    CHECK(scan.scan(frame_of(entries, buffer)) && scan.plain().empty() && scan.others().empty());
    for (const NumberEntry& number : scan.numbers()) {
      CHECK((number.kind == Kind::kFloat) == (number.key_number % 3 == 0));
      found[number.key_number] = number.bits;
    }
    CHECK(found == expected);
  }
}

TEST(one_run_of_any_size_is_plain) {
  Keys keys;
  keys.add(as_bytes("key"));
  PlainScan scan(keys, false);
  std::string buffer;
  for (const size_t around : {20, 120, 16'380, 1 << 21}) {
    for (size_t size = around - 20; size < around + 12; ++size) {
      CHECK(scan.scan(frame_of({entry("key", Kind::kBytes, std::string(size, 'x'))}, buffer)));
      CHECK(scan.plain().size() == 1 && scan.others().empty());
      CHECK(scan.plain()[0].key_number == 0 && scan.plain()[0].run.size() == size);
    }
  }
}

}  // namespace recordfeed
