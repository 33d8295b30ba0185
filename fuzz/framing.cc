// Holds the framing, and every kernel, equal to a plain reading of the format on any bytes.
#include "framing.h"

#include "check.h"
#include "varint.h"

namespace recordfeed {
namespace {

bool crc_follows(Bytes data, size_t start, size_t size) {
  const uint32_t crc = portable::crc32c(data.subspan(start, size));
  return (crc >> 15 | crc << 17) + 0xa282ead8 == load<uint32_t>(&data[start + size]);
}

bool is_header(Bytes data, size_t start, bool check) {
  return start + 12 <= data.size() && load<uint64_t>(&data[start]) <= kMaxRecordBytes &&
         (!check || crc_follows(data, start, 8));
}

size_t check_walk(Bytes data, size_t at, bool check) {
  std::vector<int64_t> starts, expected, bad;
  const size_t stop = walk(data, at, check, starts), first = at;
  while (is_header(data, at, check)) {
    const size_t length = load<uint64_t>(&data[at]);
    if (at + length + 16 > data.size()) break;
    if (!crc_follows(data, at + 12, length)) bad.push_back(expected.size());
    if (check) CHECK(header_length(data, at) == length && implied_length(data, at) == length);
    expected.push_back(at);
    at += length + 16;
  }
  CHECK(starts == expected && stop == at);
  CHECK(bad_payloads(Frames({&data, 1}, starts)) == bad);
  const Framed gathered = gather_frames(data, starts);
  CHECK(as_text({gathered.data.data(), size_t(gathered.offsets.back())}) ==
        as_text(data.subspan(first, stop - first)));
  return stop;
}

// Reads as skipping does: walk, and search from wherever that stops.
void check_search(Bytes data) {
  for (size_t at = 0; at < data.size();) {
    at = check_walk(data, at, true) + 1;
    const std::optional<size_t> found = find_header(data, at);
    while (at < data.size() && !is_header(data, at, true)) ++at;
    CHECK(found == (at < data.size() ? std::optional(at) : std::nullopt));
  }
}

void check_wild_refs(Bytes data) {
  std::vector<int64_t> refs;
  for (size_t at = 0; at + 8 <= std::min<size_t>(data.size(), 128); at += 8) {
    refs.push_back(load<int64_t>(&data[at]));
  }
  const std::vector<int64_t> bad = bad_payloads(Frames({&data, 1}, refs));
  for (size_t row = 0; row < refs.size(); ++row) {
    if (size_t(refs[row]) >= data.size()) CHECK(std::binary_search(bad.begin(), bad.end(), row));
  }
}

void check_kernels(Bytes data) {
  std::vector<int64_t> expected;
  const uint8_t* at = data.data();
  for (uint64_t value; at && at < end_of(data);) {
    at = read_varint(at, end_of(data), value);
    expected.push_back(value);
  }
  CHECK(count_varints(data) == (at ? std::optional(expected.size()) : std::nullopt));
  const uint32_t crc = portable::crc32c(data);
  for (const Kernels& path : supported_kernels()) {
    CHECK(path.crc32c(data) == crc);
    std::vector<int64_t> values(expected.size());
    const int64_t* end = path.decode_varints(data, values);
    CHECK(at ? end == values.data() + values.size() && values == expected : !end);
  }
}

}  // namespace
}  // namespace recordfeed

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  recordfeed::check_walk({data, size}, 0, false);
  recordfeed::check_search({data, size});
  recordfeed::check_wild_refs({data, size});
  recordfeed::check_kernels({data, size});
  return 0;
}
