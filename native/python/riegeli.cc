#include "binding.h"
#include "unpacker.h"

namespace recordfeed {
namespace {

using namespace riegeli;

// An Unpacker, with all the memory that it points into.
struct PinnedUnpacker {
  PinnedUnpacker(nb::handle data, IntArray starts, IntArray stops, IntArray counts, bool check) {
    const Bytes bytes = pins.emplace_back(data).bytes();
    without_gil(bytes.size(), [&] {
      unpacker = std::make_unique<Unpacker>(bytes, ints(starts), ints(stops), ints(counts), check);
    });
    size = bytes.size();
  }
  PinnedUnpacker(const PinnedUnpacker&) = delete;

  nb::object request() {
    auto request = without_gil(pins.size() == 1 ? size : 0, [&] { return unpacker->request(); });
    if (!request) return nb::none();
    const uint8_t codec = request->codec;
    const char* name = codec == kZstd ? "zstd" : codec == kBrotli ? "brotli" : "snappy";
    return nb::make_tuple(name, to_numpy<uint8_t>(std::move(request->packed), request->packed_size),
                          request->size);
  }

  void supply(nb::handle inflated) {
    unpacker->supply(pins.emplace_back(inflated).bytes());
    size += pins.back().size();
  }

  nb::tuple frames(bool seal) {
    nb::tuple framed = to_python(without_gil(size, [&] { return unpacker->frames(seal); }));
    nb::dict faults;
    for (const auto& [chunk, reason] : unpacker->faults()) faults[nb::int_(chunk)] = reason;
    return nb::make_tuple(framed[0], framed[1], faults);
  }

  nb::object footer() {
    auto footer = without_gil(size, [&] { return unpacker->footer(); });
    if (!footer) return nb::none();
    return nb::make_tuple(to_python(std::move(footer->starts)),
                          to_python(std::move(footer->counts)), footer->decoded_size);
  }

  std::vector<Pinned> pins;
  std::unique_ptr<Unpacker> unpacker;
  size_t size;
};

void bind_reading(nb::module_& m) {
  m.def(
      "walk_chunks",
      [](nb::handle data, uint64_t start) {
        const Pinned pin(data);
        Walk walk = without_gil(pin.size() / 8, [&] { return walk_chunks({pin.bytes(), start}); });
        return nb::make_tuple(to_python(std::move(walk.bounds)), to_python(std::move(walk.counts)));
      },
      "data"_a, "start"_a);
  m.def(
      "find_chunk",
      [](nb::handle data, uint64_t start, uint64_t damaged) {
        return find_chunk({Pinned(data).bytes(), start}, damaged);
      },
      "data"_a, "start"_a, "damaged"_a);
  m.def(
      "claimed_sizes",
      [](nb::handle data, IntArray starts, IntArray stops) {
        const Pinned pin(data);
        return to_python(without_gil(
            starts.size(), [&] { return claimed_sizes(pin.bytes(), ints(starts), ints(stops)); }));
      },
      "data"_a, "starts"_a, "stops"_a);
  nb::class_<PinnedUnpacker>(m, "Unpacker")
      .def(nb::init<nb::handle, IntArray, IntArray, IntArray, bool>(), "data"_a, "starts"_a,
           "stops"_a, "counts"_a, "check"_a)
      .def("request", &PinnedUnpacker::request)
      .def("supply", &PinnedUnpacker::supply, "inflated"_a)
      .def("frames", &PinnedUnpacker::frames, "seal"_a)
      .def("footer", &PinnedUnpacker::footer);
}

void bind_writing(nb::module_& m) {
  m.def(
      "encode_chunk",
      [](uint64_t start, char type, uint64_t count, uint64_t decoded_size, nb::handle data) {
        ChunkWriter writer(start);
        writer.add(type, count, decoded_size, Pinned(data).bytes());
        return to_python(Bytes(writer.bytes));
      },
      "start"_a, "type"_a, "count"_a, "decoded_size"_a, "data"_a);
  m.def(
      "encode_records",
      [](uint64_t start, nb::handle stored, IntArray bounds, IntArray sizes, bool is_zstd) {
        const Pinned pin(stored);
        Encoded encoded = without_gil(pin.size() + sizes.nbytes(), [&] {
          return encode_records(start, pin.bytes(), ints(bounds), ints(sizes), is_zstd);
        });
        return nb::make_tuple(to_python(std::move(encoded.chunks)),
                              to_python(Bytes(encoded.entries)),
                              to_python(Bytes(encoded.entry_sizes)));
      },
      "start"_a, "stored"_a, "bounds"_a, "sizes"_a, "is_zstd"_a);
}

}  // namespace

void bind_riegeli(nb::module_& m) {
  bind_reading(m);
  bind_writing(m);
}

}  // namespace recordfeed
