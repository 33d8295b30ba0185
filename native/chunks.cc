#include "chunks.h"

#include <algorithm>
#include <stdexcept>

#include "framing.h"
#include "highway.h"
#include "wire.h"

namespace recordfeed::riegeli {
namespace {

// Far beyond any file, and small enough that no sum of positions overflows.
constexpr uint64_t kFar = uint64_t{1} << 60;

constexpr uint8_t kEmptyFrame[] = {0x28, 0xb5, 0x2f, 0xfd, 0x20, 0, 1, 0, 0};

struct BlockHeader {
  uint64_t hash, back, on;  // The distances to the ends of the chunk that it lies in.
};

template <typename T>
Bytes bytes_of(const T& value) {
  return {reinterpret_cast<const uint8_t*>(&value), sizeof value};
}

uint64_t hash_of(const BlockHeader& header) {
  return kernels.highway_hash(bytes_of(header).subspan(8));
}

uint64_t next_block(uint64_t position) { return (position + kBlockBytes - 1) & -kBlockBytes; }

// Whether the header is sound, or was one flipped bit from that and now is.
bool mend(Header& header) {
  if (header.hash == header.own_hash()) return true;
  auto* bytes = reinterpret_cast<uint8_t*>(&header);
  for (size_t bit = 0; bit < 8 * sizeof header; ++bit) {
    bytes[bit / 8] ^= 1 << bit % 8;
    if (header.hash == header.own_hash()) return true;
    bytes[bit / 8] ^= 1 << bit % 8;
  }
  return false;
}

void append(Bytes bytes, std::vector<uint8_t>& to) {
  to.insert(to.end(), bytes.begin(), bytes.end());
}

void append_varint(uint64_t value, std::vector<uint8_t>& to) {
  uint8_t bytes[kMaxVarintBytes];
  append({bytes, write_varint(value, bytes)}, to);
}

}  // namespace

uint64_t after(uint64_t position, uint64_t size) {
  const uint64_t room = next_block(position) - position, usable = kBlockBytes - kBlockHeaderBytes;
  if (size <= room) return position + size;
  return position + size + (size - room + usable - 1) / usable * kBlockHeaderBytes;
}

uint64_t Header::own_hash() const { return kernels.highway_hash(bytes_of(*this).subspan(8)); }

uint64_t Header::end(uint64_t start) const {
  uint64_t least = start + count();
  if (const uint64_t past = least % kBlockBytes; past > 0 && past <= kBlockHeaderBytes) {
    least += kBlockHeaderBytes + 1 - past;
  }
  return std::max(least, after(start, sizeof(Header) + std::min(data_size, kFar)));
}

std::optional<Header> Stretch::header(uint64_t position) const {
  if (after(position, sizeof(Header)) > end()) return {};
  uint8_t spare[sizeof(Header)];
  return load<Header>(read(position, sizeof(Header), spare).data());
}

Bytes Stretch::read(uint64_t position, size_t size, uint8_t* spare) const {
  if (size <= next_block(position) - position) return from(position).first(size);
  uint8_t* to = spare;
  for (const Bytes part : parts(position, size)) to = copy(part, to);
  return {spare, size};
}

std::vector<Bytes> Stretch::parts(uint64_t position, size_t size) const {
  std::vector<Bytes> found;
  while (size > 0) {
    if (position % kBlockBytes == 0) position += kBlockHeaderBytes;
    const size_t part = std::min<size_t>(size, next_block(position) - position);
    found.push_back(from(position).first(part));
    position += part;
    size -= part;
  }
  return found;
}

uint64_t hash_in_place(std::span<const Bytes> parts) {
  using highway::kPacketBytes;
  // The kernels take whole packets, so those that straddle two parts are put together here.
  std::vector<uint8_t> seams(kPacketBytes * (parts.size() + 1));
  std::vector<Bytes> whole;
  uint8_t* seam = seams.data();
  size_t filled = 0;
  for (Bytes part : parts) {
    const size_t head = std::min(kPacketBytes - filled, part.size());
    copy(part.first(head), seam + filled);
    if ((filled += head) < kPacketBytes) continue;
    part = part.subspan(head);
    filled = part.size() % kPacketBytes;
    whole.insert(whole.end(), {{seam, kPacketBytes}, part.first(part.size() - filled)});
    copy(part.last(filled), seam += kPacketBytes);
  }
  whole.emplace_back(seam, filled);
  return kernels.highway_hash_parts(whole);
}

bool Stretch::blocks_hold(uint64_t chunk_start, uint64_t chunk_end) const {
  for (uint64_t at = next_block(chunk_start); at < chunk_end; at += kBlockBytes) {
    if (at + kBlockHeaderBytes > end()) return false;
    const auto block = load<BlockHeader>(from(at).data());
    if (block.back != at - chunk_start || block.on != chunk_end - at) return false;
    if (block.hash != hash_of(block)) return false;
  }
  return true;
}

Walk walk_chunks(Stretch stretch) {
  Walk walk{{static_cast<int64_t>(stretch.start)}, {}};
  for (uint64_t at = stretch.start; auto header = stretch.header(at);) {
    if (!mend(*header)) break;
    walk.bounds.push_back(at = header->end(at));
    walk.counts.push_back(header->count());
  }
  return walk;
}

std::optional<uint64_t> find_chunk(Stretch stretch, uint64_t damaged) {
  for (uint64_t at = next_block(stretch.start); at + kBlockHeaderBytes <= stretch.end();
       at += kBlockBytes) {
    const auto block = load<BlockHeader>(stretch.from(at).data());
    if (at < damaged || block.hash != hash_of(block)) continue;
    if (block.back < at - damaged) return at - block.back;
    if (block.on > 0 && block.on < kFar) return at + block.on;
  }
  return {};
}

void ChunkWriter::add(uint8_t type, uint64_t count, uint64_t decoded_size, Bytes data) {
  Header header{0, data.size(), kernels.highway_hash(data), count << 8 | type, decoded_size};
  header.hash = header.own_hash();
  const uint64_t start = position(), end = header.end(start);
  const auto room = [&] {
    if (position() % kBlockBytes == 0) {
      BlockHeader block{0, position() - start, end - position()};
      block.hash = hash_of(block);
      append(bytes_of(block), bytes);
    }
    return std::min(next_block(position()), end) - position();
  };
  for (Bytes rest : {bytes_of(header), data}) {
    while (!rest.empty()) {
      const size_t part = std::min<size_t>(room(), rest.size());
      append(rest.first(part), bytes);
      rest = rest.subspan(part);
    }
  }
  while (position() < end) {
    const size_t zeros = room();
    bytes.resize(bytes.size() + zeros);
  }
}

Encoded encode_records(uint64_t start, Bytes stored, Ints bounds, Ints sizes, bool is_zstd) {
  check_offsets(bounds, stored.size());
  if (bounds.size() != sizes.size() + 1) throw std::invalid_argument("Each record needs a size.");
  ChunkWriter writer(start);
  writer.bytes.reserve(after(0, bounds.back() - bounds.front() + 80 * bounds.size()));
  Encoded encoded;
  std::vector<uint8_t> data;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const uint64_t size = sizes[i], entry[] = {writer.position(), size, 1};
    const uint8_t n = varint_size(size);
    if (is_zstd) {
      // The sizes are one varint, in a frame with one block that is not compressed.
      const uint8_t stored_size = n + 10, block = n << 3 | 1;
      data.assign({kZstd, stored_size, n, 0x28, 0xb5, 0x2f, 0xfd, 0x20, n, block, 0, 0});
      append_varint(size, data);
    } else {
      data.assign({kPlain, n});
    }
    append_varint(size, data);
    append(stored.subspan(bounds[i], bounds[i + 1] - bounds[i]), data);
    if (is_zstd && size == 0) append(kEmptyFrame, data);
    writer.add(kSimple, 1, size, data);

    const size_t before = encoded.entries.size();
    for (uint32_t field = 1; field <= 3; ++field) {
      encoded.entries.push_back(tag(field, kVarint));
      append_varint(entry[field - 1], encoded.entries);
    }
    encoded.entry_sizes.push_back(encoded.entries.size() - before);
  }
  encoded.chunks = std::move(writer.bytes);
  return encoded;
}

}  // namespace recordfeed::riegeli
