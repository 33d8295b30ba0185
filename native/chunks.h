// Riegeli's framing, which ArrayRecord shares. A file is a run of chunks, and a block header is
// spliced in at every multiple of 64 KiB, wherever that falls. Positions count those; sizes do not.
#pragma once

#include <optional>
#include <vector>

#include "bytes.h"

namespace recordfeed::riegeli {

inline constexpr size_t kBlockBytes = 1 << 16;
inline constexpr size_t kBlockHeaderBytes = 24;
inline constexpr uint8_t kSimple = 'r', kTransposed = 't';
inline constexpr uint8_t kPlain = 0, kZstd = 'z', kBrotli = 'b', kSnappy = 's';

// As it is stored.
struct Header {
  uint64_t hash;  // Of the other fields.
  uint64_t data_size;
  uint64_t data_hash;
  uint64_t type_and_count;
  uint64_t decoded_size;

  uint8_t type() const { return type_and_count; }
  uint64_t count() const { return type_and_count >> 8; }
  uint64_t own_hash() const;
  // Where the chunk ends. It takes at least a byte for each record.
  uint64_t end(uint64_t start) const;
};

// Some bytes of a file, from the position `start` on.
struct Stretch {
  Bytes data;
  uint64_t start;

  uint64_t end() const { return start + data.size(); }
  Bytes from(uint64_t position) const { return data.subspan(position - start); }

  // Nothing if the stretch ends first. The header's hash is not looked at.
  std::optional<Header> header(uint64_t position) const;
  // `size` bytes that are inside the stretch. If a block header parts them, they go to `spare`.
  Bytes read(uint64_t position, size_t size, uint8_t* spare) const;
  // The same bytes where they lie, in the parts that block headers make of them.
  std::vector<Bytes> parts(uint64_t position, size_t size) const;
  // Whether the block headers inside this chunk are sound, and point at its ends.
  bool blocks_hold(uint64_t chunk_start, uint64_t chunk_end) const;
};

// The position after `size` bytes from `position` on.
uint64_t after(uint64_t position, uint64_t size);

// The hash of the parts joined.
uint64_t hash_in_place(std::span<const Bytes> parts);

// These are documented in _native.pyi.
struct Walk {
  std::vector<int64_t> bounds, counts;
};
Walk walk_chunks(Stretch stretch);
std::optional<uint64_t> find_chunk(Stretch stretch, uint64_t damaged);

// Chunks that are to lie in a file from the position `start` on.
class ChunkWriter {
 public:
  explicit ChunkWriter(uint64_t start) : start_(start) {}

  void add(uint8_t type, uint64_t count, uint64_t decoded_size, Bytes data);
  uint64_t position() const { return start_ + bytes.size(); }

  std::vector<uint8_t> bytes;

 private:
  uint64_t start_;
};

struct Encoded {
  std::vector<uint8_t> chunks, entries, entry_sizes;
};
Encoded encode_records(uint64_t start, Bytes stored, Ints bounds, Ints sizes, bool is_zstd);

}  // namespace recordfeed::riegeli
