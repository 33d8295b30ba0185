// From Riegeli chunks to their records. The codecs are the caller's, who is asked to decompress the
// pieces of all the chunks as one stream, since a file may have a chunk for each record.
//
//   Unpacker unpacker(data, starts, stops, counts, check);
//   while (const auto request = unpacker.request()) unpacker.supply(decompress(*request));
//   use(unpacker.frames(seal), unpacker.faults());
#pragma once

#include <deque>

#include "chunks.h"
#include "framing.h"
#include "transposed.h"
#include "verbatim.h"

namespace recordfeed::riegeli {

// The most that one chunk may decode to.
inline constexpr uint64_t kMaxChunkBytes = UINT32_MAX;

struct Request {
  uint8_t codec;
  Buffer packed;
  size_t packed_size, size;
};

// An ArrayRecord's table of its chunks.
struct Footer {
  std::vector<int64_t> starts, counts;
  uint64_t decoded_size = 0;
};

// These are documented in _native.pyi.
std::vector<int64_t> claimed_sizes(Bytes data, Ints starts, Ints stops);

// `data`, and all that is supplied, must outlive it.
class Unpacker {
 public:
  Unpacker(Bytes data, Ints starts, Ints stops, Ints counts, bool check);

  std::optional<Request> request();
  void supply(Bytes inflated);
  Framed frames(bool seal);
  std::optional<Footer> footer();
  std::vector<std::pair<size_t, const char*>> faults() const;

 private:
  // Some bytes of a chunk, which stay compressed for as long as they have a codec.
  struct Piece {
    Bytes bytes;
    uint64_t size = 0;
    uint8_t codec = kPlain;
  };

  struct Chunk {
    uint64_t count = 0, size = 0;
    const char* fault = nullptr;
    Piece sizes, values;  // One record needs no sizes.
    bool is_verbatim = false;
  };

  // It is first read when it is framed, so that it comes into the cache only once.
  struct Verbatim {
    Stretch stretch;
    Header header;
    std::vector<Run> runs;
  };

  struct Transposed {
    size_t chunk;
    uint8_t codec;
    Piece header;
    Bytes rest;
    std::vector<Piece> body;  // The buckets and then the transitions, once the header is read.
  };

  static Piece piece_of(Bytes stored, uint8_t codec, uint64_t most);
  std::vector<Bytes> parts_of(const Verbatim& verbatim) const;
  void open(Stretch stretch, size_t number);
  void advance(Transposed& transposed);
  void finish();
  template <typename Visit>
  void each_piece(Visit visit);
  template <typename Visit>
  static void each_record(const Chunk& chunk, Visit visit);

  std::vector<Chunk> chunks_;
  std::vector<Transposed> transposed_;
  std::vector<Verbatim> verbatim_;
  std::deque<Records> rebuilt_;
  std::vector<Piece*> requested_;
  Bytes data_;
  Buffer spare_;  // As large, for the chunks that block headers part.
  bool check_;
};

}  // namespace recordfeed::riegeli
