// Riegeli's framing and chunks. An input that begins as a file does is read as one. Any other is
// the data of one chunk that has sound hashes, since a fuzzer cannot forge those.
#include "check.h"
#include "unpacker.h"

namespace recordfeed::riegeli {
namespace {

// A codec that repeats its input, so that the fuzzer steers what the later steps see.
bool inflate(Unpacker& unpacker, std::deque<std::vector<uint8_t>>& kept) {
  while (const auto request = unpacker.request()) {
    if (request->size > 1 << 14) return false;
    std::vector<uint8_t>& out = kept.emplace_back(request->size);
    // Doubling, since a loop over the bytes is slow under the fuzzer's instrumentation.
    size_t done = std::min(request->packed_size, out.size());
    copy({request->packed.data(), done}, out.data());
    for (; done < out.size(); done *= 2) {
      copy({out.data(), std::min(done, out.size() - done)}, &out[done]);
    }
    unpacker.supply(out);
  }
  return true;
}

void check_file(Stretch stretch, bool check) {
  if (const auto found = find_chunk(stretch, stretch.start)) CHECK(*found > stretch.start);
  auto [bounds, counts] = walk_chunks(stretch);
  CHECK(bounds.size() == counts.size() + 1 && std::is_sorted(bounds.begin(), bounds.end()));
  bounds.back() = std::min<int64_t>(bounds.back(), stretch.end());
  const Ints starts = Ints(bounds).first(counts.size()), stops = Ints(bounds).subspan(1);
  const std::vector<int64_t> sizes = claimed_sizes(stretch.data, starts, stops);
  Unpacker unpacker(stretch.data, starts, stops, counts, check);
  std::deque<std::vector<uint8_t>> kept;
  if (!inflate(unpacker, kept)) return;
  if (counts.size() == 1) {
    if (const auto footer = unpacker.footer()) CHECK(std::ssize(footer->starts) == counts[0] - 1);
  }
  const Framed framed = unpacker.frames(check);
  for (const auto& fault : unpacker.faults()) counts[fault.first] = 0;
  int64_t rows = 0, bytes = 0;
  for (size_t i = 0; i < counts.size(); ++i) {
    rows += counts[i];
    bytes += counts[i] ? sizes[i] + counts[i] * kFramingBytes : 0;
  }
  CHECK(std::ssize(framed.offsets) == rows + 1 && framed.offsets.back() == bytes);
}

// Six bytes give the chunk's type, place, count and decoded size, and where a large record goes.
void check_chunk(Bytes input) {
  if (input.size() < 6) return;
  const uint64_t start = kBlockBytes - input[1], count = load<uint16_t>(&input[2]) % 1024;
  const uint64_t size = uint64_t{load<uint16_t>(&input[4])} << (input[0] & 0x80 ? 16 : 0);
  ChunkWriter writer(start);
  std::vector<uint8_t> data(input.begin() + 6, input.end());
  if (const size_t at = input[0] >> 1 & 63; at > 0 && at <= data.size()) {
    data.insert(data.begin() + at, kFarBytes, 0);
  }
  writer.add(input[0] & 1 ? kTransposed : kSimple, count, size, data);
  const std::vector<uint8_t> exact = writer.bytes;
  const Walk walk = walk_chunks({exact, start});
  CHECK(walk.counts.size() == 1 && std::cmp_equal(walk.bounds[1], writer.position()));
  CHECK(Stretch{exact, start}.blocks_hold(start, writer.position()));
  check_file({exact, start}, input[1] & 1);
}

}  // namespace
}  // namespace recordfeed::riegeli

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace recordfeed::riegeli;
  // A walk tries 320 flips of a header that fails its hash, so few inputs are taken for files.
  size > 0 && data[0] == 0x83 ? check_file({{data, size}, 0}, false) : check_chunk({data, size});
  return 0;
}
