#include "verbatim.h"

#include "framing.h"

namespace recordfeed::riegeli {
namespace {

constexpr uint32_t kZstdMagic = 0xfd2fb528;

// Reads the few bytes that describe a chunk's data. Past the end of that, it reads zeros.
struct Skimmer {
  Stretch stretch;
  uint64_t size, at = 0;

  uint64_t number(size_t bytes) {
    uint8_t spare[8];
    uint64_t value = 0;
    if (at + bytes <= size) {
      const Bytes stored = stretch.read(after(stretch.start, sizeof(Header) + at), bytes, spare);
      copy(stored, reinterpret_cast<uint8_t*>(&value));
    }
    at += bytes;
    return value;
  }

  // Of up to five bytes, which is enough for any size here.
  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 35; shift += 7) {
      const uint64_t byte = number(1);
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    return size;
  }
};

// Those of a Zstandard frame that has no dictionary, checksum or compressed block.
std::vector<Run> raw_blocks(Skimmer& data) {
  if (data.number(4) != kZstdMagic) return {};
  const uint64_t flags = data.number(1), is_one_segment = flags >> 5 & 1, size_code = flags >> 6;
  if (flags & 0x1f) return {};
  data.at += !is_one_segment + (size_code ? 1 << size_code : is_one_segment);
  std::vector<Run> runs;
  for (bool is_last = false; !is_last;) {
    const uint64_t block = data.number(3), size = block >> 3;
    is_last = block & 1;
    if ((block & 6) || (size < kFarBytes && !is_last)) return {};
    runs.push_back({data.at, size});
    data.at += size;
  }
  return data.at == data.size ? runs : std::vector<Run>{};
}

}  // namespace

std::vector<Run> verbatim_runs(Stretch stretch, const Header& header) {
  const uint64_t size = header.decoded_size;
  if (header.type() != kSimple || header.count() != 1) return {};
  if (size < kFarBytes || size >= header.data_size || size > kMaxRecordBytes) return {};
  Skimmer data{stretch, header.data_size};
  const uint8_t codec = data.number(1);
  const uint64_t sizes_bytes = data.varint();
  data.at += sizes_bytes;
  if (codec == kPlain && data.at + size == data.size) return {{data.at, size}};
  if (codec != kZstd || data.varint() != size) return {};
  const std::vector<Run> runs = raw_blocks(data);
  uint64_t total = 0;
  for (const Run& run : runs) total += run.size;
  return total == size ? runs : std::vector<Run>{};
}

}  // namespace recordfeed::riegeli
