// On any bytes, tar's samples are valid Examples, and are the same however the archive is read.
#include <cstdio>

#include "check.h"
#include "oracle.pb.h"
#include "samples.h"
#include "text.h"

namespace recordfeed::tar {
namespace {

std::string_view frame_of(const Samples& samples, size_t row) {
  const auto& offsets = samples.frames.offsets;
  return as_text(
      {samples.frames.data.data() + offsets[row], size_t(offsets[row + 1] - offsets[row])});
}

void check_sample(Bytes data, const Samples& samples, size_t row) {
  const std::string_view framed = frame_of(samples, row);
  const auto frame = frame_at(as_bytes(framed), 0);
  CHECK(frame && frame->holds() && frame->payload.size() + kFramingBytes == framed.size());
  oracle::Example example;
  CHECK(example.ParseFromArray(frame->payload.data(), frame->payload.size()));

  // The loader finds it again from its place alone.
  const int64_t size = samples.stops[row] - samples.starts[row], one = 1, zero = 0;
  CHECK(size > 0 && size_t(samples.stops[row]) <= data.size());
  const Bytes own = data.subspan(samples.starts[row], size);
  CHECK(frame_of(pick_samples(own, {&size, 1}, {&one, 1}, {&zero, 1}), 0) == framed);
}

void check(Bytes data) {
  Stop stop, early;
  const Samples all = walk_samples(data, true, stop);
  CHECK(is_utf8(as_bytes(stop.path)));
  for (size_t row = 0; row < all.starts.size(); ++row) check_sample(data, all, row);

  // A walk that runs out of data gives no half sample, and the next gives the others.
  const Samples front = walk_samples(data.first(data.size() / 2), false, early);
  const Samples back = walk_samples(data.subspan(std::min(early.rest, data.size())), true, stop);
  const size_t count = front.starts.size();
  CHECK(count + back.starts.size() == all.starts.size());
  for (size_t row = 0; row < all.starts.size(); ++row) {
    CHECK(frame_of(all, row) == (row < count ? frame_of(front, row) : frame_of(back, row - count)));
  }

  if (const auto found = find_header(data)) CHECK(has_room(data, *found, kBlockBytes));
}

// Mutations seldom keep a checksum, and what lies behind it would go untested.
void mend_checksums(std::vector<uint8_t>& data) {
  for (size_t at = 0; at + kBlockBytes <= data.size(); at += kBlockBytes) {
    if (data[at + 155] != ' ') continue;
    std::fill_n(&data[at + 148], 8, ' ');
    unsigned sum = 0;
    for (size_t byte = 0; byte < kBlockBytes; ++byte) sum += data[at + byte];
    std::snprintf(reinterpret_cast<char*>(&data[at + 148]), 7, "%06o", sum);
  }
}

}  // namespace
}  // namespace recordfeed::tar

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  recordfeed::tar::check({data, size});
  std::vector<uint8_t> mended(data, data + size);
  recordfeed::tar::mend_checksums(mended);
  recordfeed::tar::check(mended);
  return 0;
}
