#include "unpacker.h"

#include <stdexcept>

#include "wire.h"

namespace recordfeed::riegeli {
namespace {

constexpr BadChunk kChecksum{"fails its checksum"};
constexpr BadChunk kTooLarge{
    "is in a chunk that claims more bytes than it can hold, or over 4 GiB"};

// Of a transposed chunk's header, which takes up to 32 times its size once it is parsed.
constexpr uint64_t kMaxStatesBytes = 64 << 20;

// The most that a stored byte can become.
uint64_t best_ratio(uint8_t codec) {
  return codec == kSnappy ? 22 : codec == kZstd ? 1 << 15 : 1 << 22;
}

template <typename Visit>
void each_stretch(Bytes data, Ints starts, Ints stops, Visit visit) {
  if (starts.size() != stops.size()) throw std::invalid_argument("Each start needs a stop.");
  for (size_t i = 0; i < starts.size(); ++i) {
    if (starts[i] < 0 || stops[i] < starts[i] ||
        static_cast<size_t>(stops[i] - starts[i]) > data.size()) {
      throw std::invalid_argument("The ranges must run forward and fit the data.");
    }
    visit(i, Stretch{data.first(stops[i] - starts[i]), static_cast<uint64_t>(starts[i])});
    data = data.subspan(stops[i] - starts[i]);
  }
}

template <typename Work>
void noting_fault(const char*& fault, Work work) {
  try {
    if (!fault) work();
  } catch (const BadChunk& bad) {
    fault = bad.reason;
  }
}

void check_hashes(Stretch stretch, const Header& header, uint64_t data_hash) {
  if (data_hash != header.data_hash) throw kChecksum;
  if (!stretch.blocks_hold(stretch.start, header.end(stretch.start))) throw kChecksum;
}

// Of the parts joined. `framed` must have room.
void add_frame(Framed& framed, std::span<const Bytes> parts, bool seal) {
  uint8_t* const frame = framed.data.data() + framed.offsets.back();
  size_t length = 0;
  for (const Bytes part : parts) {
    uint8_t* to = frame + kHeaderBytes + length;
    seal ? void(copy(part, to)) : copy_far(part, to);
    length += part.size();
  }
  if (seal) {
    seal_frame(frame, length);
  } else {
    store<uint64_t>(frame, length);
    store<uint32_t>(frame + 8, 0);
    store<uint32_t>(frame + kHeaderBytes + length, 0);
  }
  framed.offsets.push_back(offset_after(framed.offsets.back(), length));
}

// The integers in a message's first three fields.
std::array<uint64_t, 3> numbers_in(Bytes message) {
  std::array<uint64_t, 3> numbers{};
  Fields fields(message, 0);
  while (fields.next()) {
    const uint32_t field = fields.tag() >> 3;
    if (field <= 3 && fields.tag() % 8 == kVarint) {
      numbers[field - 1] = Cursor{fields.value()}.varint();
    }
  }
  require(fields.ok());
  return numbers;
}

}  // namespace

std::vector<int64_t> claimed_sizes(Bytes data, Ints starts, Ints stops) {
  std::vector<int64_t> sizes(starts.size());
  each_stretch(data, starts, stops, [&](size_t i, Stretch stretch) {
    const auto header = stretch.header(stretch.start);
    if (header) sizes[i] = std::min(header->decoded_size, kMaxChunkBytes);
  });
  return sizes;
}

Unpacker::Unpacker(Bytes data, Ints starts, Ints stops, Ints counts, bool check)
    : chunks_(starts.size()), data_(data), check_(check) {
  if (counts.size() != starts.size()) throw std::invalid_argument("Each start needs a count.");
  each_stretch(data, starts, stops, [&](size_t i, Stretch stretch) {
    chunks_[i].count = counts[i];
    noting_fault(chunks_[i].fault, [&] { open(stretch, i); });
  });
}

Unpacker::Piece Unpacker::piece_of(Bytes stored, uint8_t codec, uint64_t most) {
  Cursor cursor{stored};
  const uint64_t size = codec == kPlain ? stored.size() : cursor.varint();
  if (size > std::min(most, kMaxChunkBytes)) throw kTooLarge;
  if (size == 0) return {};
  if (codec == kSnappy) require(cursor.varint() == size);
  if (size > cursor.rest.size() * best_ratio(codec)) throw kTooLarge;
  return {cursor.rest, size, codec};
}

std::vector<Bytes> Unpacker::parts_of(const Verbatim& verbatim) const {
  const auto& [stretch, header, runs] = verbatim;
  const uint64_t start = after(stretch.start, sizeof(Header));
  if (check_) check_hashes(stretch, header, hash_in_place(stretch.parts(start, header.data_size)));
  std::vector<Bytes> parts;
  for (const Run& run : runs) {
    for (const Bytes part : stretch.parts(after(start, run.start), run.size)) parts.push_back(part);
  }
  return parts;
}

void Unpacker::open(Stretch stretch, size_t number) {
  Chunk& chunk = chunks_[number];
  const auto header = stretch.header(stretch.start);
  if (!header || header->hash != header->own_hash()) throw kChecksum;
  if (header->end(stretch.start) > stretch.end() || header->count() != chunk.count) {
    throw BadChunk{"is in a chunk that is not as the file's table describes it"};
  }
  if (std::vector<Run> runs = verbatim_runs(stretch, *header); !runs.empty()) {
    chunk.size = header->decoded_size;
    chunk.is_verbatim = true;
    return verbatim_.push_back({stretch, *header, std::move(runs)});
  }
  if (!spare_.data()) spare_ = Buffer(data_.size());
  uint8_t* spare = spare_.data() + (stretch.data.data() - data_.data());
  Cursor data{stretch.read(after(stretch.start, sizeof(Header)), header->data_size, spare)};
  if (check_) check_hashes(stretch, *header, kernels.highway_hash(data.rest));
  if (chunk.count == 0) return;
  if ((chunk.size = header->decoded_size) > kMaxChunkBytes) throw kTooLarge;

  const uint8_t codec = data.byte(), type = header->type();
  if ((type != kSimple && type != kTransposed) ||
      (codec != kPlain && codec != kZstd && codec != kBrotli && codec != kSnappy)) {
    throw BadChunk{"is in a chunk of an unknown type or compression"};
  }
  const Bytes first = data.take(data.varint());
  if (type == kTransposed) {
    // A few bytes describe each state, and each state makes a byte or leads to those that do.
    const uint64_t most = std::min(64 * (chunk.size + chunk.count) + 4096, kMaxStatesBytes);
    const Piece states = piece_of(first, codec, most);
    return transposed_.push_back({number, codec, states, data.rest, {}});
  }
  if (chunk.count > 1) chunk.sizes = piece_of(first, codec, chunk.count * kMaxVarintBytes);
  chunk.values = piece_of(data.rest, codec, chunk.size);
  require(chunk.values.size == chunk.size);
}

void Unpacker::advance(Transposed& transposed) {
  auto& [number, codec, header, rest, body] = transposed;
  Chunk& chunk = chunks_[number];
  if (header.codec != kPlain || !body.empty()) return;
  Cursor stored{rest};
  uint64_t room = 16 * (chunk.size + chunk.count) + 4096;
  for (const uint64_t size : bucket_sizes(header.bytes)) {
    room -= body.emplace_back(piece_of(stored.take(size), codec, room)).size;
  }
  body.push_back(piece_of(stored.rest, codec, room));
}

template <typename Visit>
void Unpacker::each_piece(Visit visit) {
  for (Chunk& chunk : chunks_) {
    if (chunk.fault) continue;
    visit(chunk.sizes);
    visit(chunk.values);
  }
  for (Transposed& transposed : transposed_) {
    if (chunks_[transposed.chunk].fault) continue;
    visit(transposed.header);
    for (Piece& piece : transposed.body) visit(piece);
  }
}

std::optional<Request> Unpacker::request() {
  for (Transposed& each : transposed_) {
    noting_fault(chunks_[each.chunk].fault, [&] { advance(each); });
  }
  requested_.clear();
  size_t stored = kMaxVarintBytes, size = 0;
  each_piece([&](Piece& piece) {
    if (piece.codec == kPlain || size + piece.size > kMaxChunkBytes) return;
    if (!requested_.empty() && piece.codec != requested_[0]->codec) return;
    requested_.push_back(&piece);
    stored += piece.bytes.size();
    size += piece.size;
  });
  if (requested_.empty()) return {};
  Request request{requested_[0]->codec, Buffer(stored), 0, size};
  uint8_t* to = request.packed.data();
  // Snappy's copies count back from where they stand, so blocks join under one length.
  if (request.codec == kSnappy) to = write_varint(size, to);
  for (const Piece* piece : requested_) to = copy(piece->bytes, to);
  request.packed_size = to - request.packed.data();
  return request;
}

void Unpacker::supply(Bytes inflated) {
  size_t size = 0;
  for (const Piece* piece : requested_) size += piece->size;
  if (size != inflated.size()) throw std::invalid_argument("it is not of the size that it claims");
  for (Piece* piece : std::exchange(requested_, {})) {
    *piece = {inflated.first(piece->size), piece->size};
    inflated = inflated.subspan(piece->size);
  }
}

template <typename Visit>
void Unpacker::each_record(const Chunk& chunk, Visit visit) {
  Cursor sizes{chunk.sizes.bytes}, values{chunk.values.bytes};
  for (uint64_t i = 0; i < chunk.count; ++i) {
    visit(values.take(chunk.count == 1 ? chunk.size : sizes.varint()));
  }
  require(values.rest.empty() && (chunk.count == 1 || sizes.rest.empty()));
}

// Leaves every chunk with a fault, or with sizes and values that agree.
void Unpacker::finish() {
  if (request()) throw std::invalid_argument("Some pieces are still compressed.");
  for (const Transposed& each : std::exchange(transposed_, {})) {
    Chunk& chunk = chunks_[each.chunk];
    noting_fault(chunk.fault, [&] {
      std::vector<Bytes> buckets;
      for (const Piece& piece : each.body) buckets.push_back(piece.bytes);
      const Records& records = rebuilt_.emplace_back(
          untranspose(each.header.bytes, std::span(buckets).first(buckets.size() - 1),
                      buckets.back(), chunk.count, chunk.size));
      chunk.sizes.bytes = records.sizes;
      chunk.values.bytes = records.values;
    });
  }
  for (Chunk& chunk : chunks_) {
    if (chunk.is_verbatim) continue;
    noting_fault(chunk.fault, [&] {
      each_record(chunk, [](Bytes record) {
        if (record.size() > kMaxRecordBytes)
          throw BadChunk{"is in a chunk with a record over 2 GiB"};
      });
    });
  }
}

Framed Unpacker::frames(bool seal) {
  finish();
  size_t count = 0, size = 0;
  for (const Chunk& chunk : chunks_) {
    if (chunk.fault) continue;
    count += chunk.count;
    size += chunk.size;
  }
  Framed framed{Buffer(size + count * kFramingBytes), {0}};
  framed.offsets.reserve(count + 1);
  auto verbatim = verbatim_.begin();
  for (Chunk& chunk : chunks_) {
    if (chunk.is_verbatim) {
      const Verbatim& next = *verbatim++;
      noting_fault(chunk.fault, [&] { add_frame(framed, parts_of(next), seal); });
    } else if (!chunk.fault) {
      each_record(chunk, [&](Bytes record) { add_frame(framed, {&record, 1}, seal); });
    }
  }
  return framed;
}

std::optional<Footer> Unpacker::footer() {
  finish();
  if (chunks_.size() != 1) throw std::invalid_argument("A footer is one chunk.");
  const Chunk& chunk = chunks_[0];
  const char* fault = chunk.fault;
  Footer footer;
  noting_fault(fault, [&] {
    std::optional<uint64_t> records;  // That the entries have yet to account for.
    each_record(chunk, [&](Bytes record) {
      if (!records) {
        Fields fields(record, 0);
        require(fields.next() && fields.tag() == tag(1));
        const auto [version, chunks, total] = numbers_in(fields.value());
        require(version == 1 && chunks == chunk.count - 1 && total <= INT64_MAX);
        footer.starts.reserve(chunks);
        footer.counts.reserve(chunks);
        records = total;
        return;
      }
      const auto [start, size, count] = numbers_in(record);
      require(start <= INT64_MAX && count <= *records);
      footer.starts.push_back(start);
      footer.counts.push_back(count);
      footer.decoded_size += std::min(size, kMaxChunkBytes);
      *records -= count;
    });
    require(records == 0u);
  });
  if (fault) return {};
  return footer;
}

std::vector<std::pair<size_t, const char*>> Unpacker::faults() const {
  std::vector<std::pair<size_t, const char*>> found;
  for (size_t i = 0; i < chunks_.size(); ++i) {
    if (chunks_[i].fault) found.emplace_back(i, chunks_[i].fault);
  }
  return found;
}

}  // namespace recordfeed::riegeli
