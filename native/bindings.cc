// The only file that knows Python. The contract of each function is in _native.pyi.
//
// Arguments are pinned and results are built while the GIL is held; the work between runs without.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "decoder.h"
#include "encoder.h"
#include "packing.h"
#include "permutation.h"
#include "ranges.h"
#include "survey.h"
#include "tensor.h"
#include "text.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace recordfeed {
namespace {

using IntArray = nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

Ints ints(const IntArray& array) { return {array.data(), array.size()}; }

// The bytes of any contiguous buffer, which stay in place for as long as this lives.
class Pinned {
 public:
  explicit Pinned(nb::handle object, int flags = PyBUF_SIMPLE) {
    if (PyObject_GetBuffer(object.ptr(), &view_, flags) != 0) throw nb::python_error();
  }
  Pinned(Pinned&& other) noexcept : view_(other.view_) { other.view_.obj = nullptr; }
  ~Pinned() { PyBuffer_Release(&view_); }

  size_t size() const { return view_.len; }
  uint8_t* data() const { return static_cast<uint8_t*>(view_.buf); }
  Bytes bytes() const { return {data(), size()}; }

 private:
  Py_buffer view_;
};

// Before 3.14, Python ends a daemon thread that wants the GIL during shutdown by unwinding its
// stack, which would abort the process. This parks such a thread instead, as 3.14 does.
class ReleasedGil {
 public:
  ReleasedGil() = default;
  ReleasedGil(const ReleasedGil&) = delete;
  ~ReleasedGil() noexcept(false) {
    struct ParkIfUnwound {
      bool unwound = true;
      ~ParkIfUnwound() {
        while (unwound) pause();
      }
    } guard;
    PyEval_RestoreThread(state_);
    guard.unwound = false;
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

// Taking the GIL back can mean waiting for another thread, so a few microseconds' work keeps it.
constexpr size_t kSmallBytes = 16 << 10;

template <typename Work>
auto without_gil(size_t bytes, Work work) {
  if (bytes < kSmallBytes) return work();
  const ReleasedGil released;
  return work();
}

template <typename Work>
auto over_frames(nb::handle buffers, const IntArray& refs, Work work) {
  std::vector<Pinned> pins;
  std::vector<Bytes> views;
  for (nb::handle buffer : buffers) views.push_back(pins.emplace_back(buffer).bytes());
  const Frames frames(views, ints(refs));
  return without_gil(frames.size() > 64 ? kSmallBytes : frames.payload_bytes(),
                     [&] { return work(frames); });
}

template <typename T, typename Owner>
nb::object to_numpy(Owner owner, size_t size) {
  auto held = std::make_unique<Owner>(std::move(owner));
  nb::capsule capsule(held.get(), [](void* p) noexcept { delete static_cast<Owner*>(p); });
  nb::object array = nb::ndarray<nb::numpy, T>(held.release()->data(), {size}, capsule).cast();
  // As it comes it is `longlong`, whose scalars are not instances of numpy.int64 on Linux.
  return std::is_same_v<T, int64_t> ? array.attr("view")("int64") : array;
}

template <typename T>
nb::object to_python(std::vector<T> values) {
  const size_t size = values.size();
  values.reserve(1);  // An empty array needs an address too.
  return to_numpy<T>(std::move(values), size);
}

nb::bytes to_python(Bytes bytes) { return nb::bytes(bytes.data(), bytes.size()); }

nb::object to_python(Runs values) {
  nb::list list;
  for (const Bytes value : values) list.append(to_python(value));
  return list;
}

nb::object to_python(std::vector<Bytes> values) { return to_python(Runs(values)); }

nb::str to_str(Bytes text) { return nb::str(as_text(text).data(), text.size()); }

template <typename Enum, size_t N>
Enum named(const char* const (&names)[N], const std::string& name) {
  const size_t index = std::find(names, names + N, name) - names;
  if (index == N) throw std::invalid_argument("\"" + name + "\" is not a kind or a shape.");
  return static_cast<Enum>(index);
}

nb::tuple to_python(Framed framed) {
  const size_t size = framed.offsets.back();
  return nb::make_tuple(to_numpy<uint8_t>(std::move(framed.data), size),
                        to_python(std::move(framed.offsets)));
}

// Large values are allocated first and filled without the GIL, so threads copy side by side.
nb::object bytes_objects(nb::handle data, IntArray offset_array) {
  const Pinned pin(data);
  const Ints offsets = ints(offset_array);
  if (offsets.empty() || offsets.front() < 0 || !std::is_sorted(offsets.begin(), offsets.end()) ||
      static_cast<size_t>(offsets.back()) > pin.size()) {
    throw std::invalid_argument("The offsets do not fit the data.");
  }
  const size_t count = offsets.size() - 1, total = offsets.back() - offsets.front();
  const bool copies_later = total > count * 4096;
  nb::object array = nb::module_::import_("numpy").attr("empty")(count, "O");
  const Pinned slots(array, PyBUF_CONTIG | PyBUF_FORMAT);
  PyObject** const objects = reinterpret_cast<PyObject**>(slots.data());
  const char* const text = reinterpret_cast<const char*>(pin.data());
  for (size_t i = 0; i < count; ++i) {
    PyObject* value = PyBytes_FromStringAndSize(copies_later ? nullptr : text + offsets[i],
                                                offsets[i + 1] - offsets[i]);
    if (!value) throw nb::python_error();
    Py_XDECREF(std::exchange(objects[i], value));
  }
  if (!copies_later) return array;
  without_gil(total, [&] {
    for (size_t i = 0; i < count; ++i) {
      std::copy(text + offsets[i], text + offsets[i + 1], PyBytes_AS_STRING(objects[i]));
    }
  });
  return array;
}

void bind_bytes(nb::module_& m) {
  m.def("cpu_path", [] { return kernels.name; });
  m.def(
      "crc32c",
      [](nb::handle data) {
        const Pinned pin(data);
        return without_gil(pin.size() / 8, [&] { return kernels.crc32c(pin.bytes()); });
      },
      "data"_a);
  m.def(
      "is_text",
      [](nb::handle data) {
        const Pinned pin(data);
        return without_gil(pin.size() / 8, [&] { return is_text(pin.bytes()); });
      },
      "data"_a);
  m.def("allocate", [](size_t size) { return to_numpy<uint8_t>(Buffer(size), size); }, "size"_a);
  m.def(
      "read_ranges",
      [](int fd, IntArray starts, IntArray stops, nb::handle out) {
        const Pinned pin(out, PyBUF_WRITABLE);
        try {
          const ReleasedGil released;
          return read_ranges(fd, ints(starts), ints(stops), {pin.data(), pin.size()});
        } catch (const std::system_error& error) {
          errno = error.code().value();
          PyErr_SetFromErrno(PyExc_OSError);
          throw nb::python_error();
        }
      },
      "fd"_a, "starts"_a, "stops"_a, "out"_a);
}

void bind_headers(nb::module_& m) {
  m.def(
      "walk",
      [](nb::handle data, size_t start, bool check) {
        const Pinned pin(data);
        std::vector<int64_t> starts;
        const size_t stop =
            without_gil(pin.size() / 8, [&] { return walk(pin.bytes(), start, check, starts); });
        return nb::make_tuple(to_python(std::move(starts)), stop);
      },
      "data"_a, "start"_a, "check"_a);
  m.def(
      "header_length",
      [](nb::handle data, size_t start) { return header_length(Pinned(data).bytes(), start); },
      "data"_a, "start"_a);
  m.def(
      "implied_length",
      [](nb::handle data, size_t start) { return implied_length(Pinned(data).bytes(), start); },
      "data"_a, "start"_a);
  m.def(
      "find_header",
      [](nb::handle data, size_t start) {
        const Pinned pin(data);
        return without_gil(pin.size(), [&] { return find_header(pin.bytes(), start); });
      },
      "data"_a, "start"_a);
}

void bind_frames(nb::module_& m) {
  m.def(
      "payload_holds",
      [](nb::handle data, size_t start, size_t length) {
        const Pinned pin(data);
        const auto frame = frame_at(pin.bytes(), start, length);
        return frame && without_gil(length / 8, [&] { return frame->holds(); });
      },
      "data"_a, "start"_a, "length"_a);
  m.def(
      "bad_payloads",
      [](nb::handle buffers, IntArray refs) {
        return to_python(over_frames(buffers, refs, bad_payloads));
      },
      "buffers"_a, "refs"_a);
  m.def(
      "gather_frames",
      [](nb::handle data, IntArray starts) {
        const Pinned pin(data);
        Framed framed =
            without_gil(pin.size(), [&] { return gather_frames(pin.bytes(), ints(starts)); });
        const size_t size = framed.offsets.back();
        framed.offsets.pop_back();
        return nb::make_tuple(to_numpy<uint8_t>(std::move(framed.data), size),
                              to_python(std::move(framed.offsets)));
      },
      "data"_a, "starts"_a);
  m.def(
      "payloads",
      [](nb::handle data, IntArray starts) {
        const Pinned pin(data);
        nb::list list;
        for (const int64_t start : ints(starts)) {
          list.append(to_python(required_frame_at(pin.bytes(), start).payload));
        }
        return list;
      },
      "data"_a, "starts"_a);
  m.def(
      "frame",
      [](nb::handle data, IntArray offsets) {
        const Pinned pin(data);
        return to_python(without_gil(pin.size() + offsets.nbytes(),
                                     [&] { return frame_payloads(pin.bytes(), ints(offsets)); }));
      },
      "data"_a, "offsets"_a);
}

// Makes one bytes object at a time, so that the allocator can reuse the last one's memory.
class PayloadIterator {
 public:
  PayloadIterator(nb::handle buffers, Ints refs) : refs_(refs.begin(), refs.end()) {
    for (nb::handle buffer : buffers) views_.push_back(pins_.emplace_back(buffer).bytes());
  }
  PayloadIterator(PayloadIterator&&) = default;

  // A raw slot, since dispatching a bound method costs as much as copying a small record.
  static PyObject* next(PyObject* object) noexcept {
    if (!nb::inst_ready(object)) return nullptr;
    PayloadIterator& self = *nb::inst_ptr<PayloadIterator>(object);
    if (self.row_ == self.refs_.size()) return nullptr;
    const auto frame = Frames(self.views_, self.refs_).next(self.row_++);
    if (!frame) return PyErr_Format(PyExc_ValueError, "Row %zu has no whole frame.", self.row_ - 1);
    return PyBytes_FromStringAndSize(as_text(frame->payload).data(), frame->payload.size());
  }

 private:
  std::vector<Pinned> pins_;
  std::vector<Bytes> views_;
  std::vector<int64_t> refs_;
  size_t row_ = 0;
};

void bind_payload_iterator(nb::module_& m) {
  static const PyType_Slot slots[] = {
      {Py_tp_iter, reinterpret_cast<void*>(PyObject_SelfIter)},
      {Py_tp_iternext, reinterpret_cast<void*>(PayloadIterator::next)},
      {0, nullptr}};
  nb::class_<PayloadIterator>(m, "_PayloadIterator", nb::type_slots(slots));
  m.def(
      "iter_payloads",
      [](nb::handle buffers, IntArray refs) { return PayloadIterator(buffers, ints(refs)); },
      "buffers"_a, "refs"_a);
  m.def("bytes_objects", bytes_objects, "data"_a, "offsets"_a);
}

using SpecTuple = std::tuple<std::string, std::string, std::string, int64_t>;

void make_decoder(Decoder* self, const std::vector<SpecTuple>& columns, bool whole, bool check,
                  bool strict, const std::vector<std::tuple<size_t, uint8_t, bool>>& narrow) {
  std::vector<ColumnSpec> specs;
  for (const auto& [name, kind, shape, width] : columns) {
    specs.push_back({name, named<Kind>(kKindNames, kind), named<Shape>(kShapeNames, shape),
                     static_cast<size_t>(width)});
  }
  for (const auto& [column, bytes, is_signed] : narrow)
    specs.at(column).narrow = {bytes, is_signed};
  new (self) Decoder(std::move(specs), whole, check, strict);
}

nb::tuple decode(const Decoder& decoder, nb::handle buffers, IntArray refs) {
  auto* array = new ArrowArray{};
  nb::capsule capsule(array, "arrow_array", [](void* p) noexcept {
    const std::unique_ptr<ArrowArray> owned(static_cast<ArrowArray*>(p));
    if (owned->release) owned->release(owned.get());
  });
  const auto work = [&](const Frames& frames) { return decoder.decode(frames, *array); };
  nb::list faults;
  for (const Fault& fault : over_frames(buffers, refs, work)) {
    const char* code = kCauseNames[static_cast<size_t>(fault.cause)];
    faults.append(nb::make_tuple(fault.row, code, fault.feature, fault.found));
  }
  return nb::make_tuple(capsule, faults);
}

nb::tuple survey_frames(nb::handle buffers, IntArray refs, bool check) {
  Survey found = over_frames(buffers, refs, [&](const Frames& all) { return survey(all, check); });
  nb::list features;
  for (const FeatureFacts& facts : found.features) {
    const auto& rows = facts.first_rows;
    features.append(nb::make_tuple(facts.name, facts.is_list,
                                   nb::make_tuple(rows[0], rows[1], rows[2]), facts.records,
                                   facts.least, facts.most, facts.is_text));
  }
  return nb::make_tuple(features, found.examples, found.foreign,
                        to_python(std::move(found.bad_rows)));
}

// Hands out one record's numbers as slices of one array, as a slice is far cheaper to make.
template <typename T>
class Slices {
 public:
  Slices(const Example& example, Kind kind) : example_(example) {
    example.each_feature([&](const Feature& f) { size_ += f.kind == kind ? f.count : 0; });
  }

  nb::object next(const Feature& feature) {
    if (!array_) {
      Buffer buffer(size_ * sizeof(T));
      data_ = buffer.data<T>();
      array_ = to_numpy<T>(std::move(buffer), size_);
    }
    read_numbers(example_.runs(feature), std::span(data_ + used_, feature.count));
    const size_t first = std::exchange(used_, used_ + feature.count);
    PyObject* slice = PySequence_GetSlice(array_.ptr(), first, used_);
    if (!slice) throw nb::python_error();
    return nb::steal(slice);
  }

 private:
  const Example& example_;
  nb::object array_;
  T* data_ = nullptr;
  size_t size_ = 0, used_ = 0;
};

nb::tuple parse_example(nb::handle payload, bool strict) {
  const Pinned pin(payload);
  Example example;
  const auto parse = [&] { return example.parse(pin.bytes(), Example::Lists::kIfValid); };
  if (!without_gil(pin.size() / 64, parse) || (strict && is_foreign(example))) {
    throw std::invalid_argument("The bytes are not an Example or a SequenceExample.");
  }
  Slices<float> floats(example, Kind::kFloat);
  Slices<int64_t> integers(example, Kind::kInt64);
  const auto values = [&](const Feature& feature) -> nb::object {
    if (feature.kind == Kind::kNone) return nb::none();
    if (feature.kind == Kind::kBytes) return to_python(example.runs(feature));
    return feature.kind == Kind::kFloat ? floats.next(feature) : integers.next(feature);
  };
  nb::dict features, lists;
  for (const Entry& entry : example.entries()) features[to_str(entry.key)] = values(entry.feature);
  for (const ListEntry& list : example.lists()) {
    nb::list steps;
    for (const Feature& step : example.steps(list)) steps.append(values(step));
    lists[to_str(list.key)] = steps;
  }
  return nb::make_tuple(features, lists);
}

nb::tuple parse_tensor_proto(nb::handle payload) {
  const Pinned pin(payload);
  Tensor tensor = without_gil(pin.size() / 64, [&] { return parse_tensor(pin.bytes()); });
  const nb::object content =
      tensor.content.empty() ? nb::none() : nb::object(to_python(tensor.content));
  const auto convert = [](auto& values) { return to_python(std::move(values)); };
  return nb::make_tuple(tensor.dtype, tensor.shape, content, tensor.field,
                        std::visit(convert, tensor.values));
}

nb::tuple encode_columns(nb::handle columns, size_t rows) {
  std::vector<Pinned> pins;
  std::vector<IntArray> arrays;
  size_t bytes = 0;
  const auto pin = [&](nb::handle object) {
    bytes += pins.emplace_back(object).size();
    return pins.back().bytes();
  };
  const auto offsets = [&](nb::handle object) {
    bytes += arrays.emplace_back(nb::cast<IntArray>(object)).nbytes();
    return ints(arrays.back());
  };
  std::vector<SourceColumn> sources;
  for (nb::handle column : columns) {
    SourceColumn& source = sources.emplace_back();
    source.name = nb::cast<std::string>(column[0]);
    source.kind = named<Kind>(kKindNames, nb::cast<std::string>(column[1]));
    for (nb::handle level : nb::object(column[2])) {
      source.levels.push_back({std::nullopt, offsets(level[1])});
      if (!level[0].is_none()) source.levels.back().validity = pin(level[0]);
    }
    source.values = pin(column[3]);
    if (!column[4].is_none()) source.value_offsets = offsets(column[4]);
  }
  return to_python(without_gil(bytes, [&] { return encode(sources, rows); }));
}

void bind_permutations(nb::module_& m) {
  m.def(
      "permute",
      [](IntArray positions, int64_t size, uint64_t key) {
        Buffer out(positions.nbytes());
        without_gil(8 * positions.nbytes(),
                    [&] { permute(ints(positions), size, key, out.data<int64_t>()); });
        return to_numpy<int64_t>(std::move(out), positions.size());
      },
      "positions"_a, "size"_a, "key"_a);
  m.def(
      "shuffled",
      [](size_t size, uint64_t key) {
        if (size >> 56) throw std::bad_alloc();
        Buffer out(size * sizeof(int64_t));
        without_gil(out.capacity(), [&] { shuffle(key, {out.data<int64_t>(), size}); });
        return to_numpy<int64_t>(std::move(out), size);
      },
      "size"_a, "key"_a);
}

PackRules rules_of(nb::handle rules) {
  return std::make_from_tuple<PackRules>(
      nb::cast<std::tuple<int64_t, int64_t, bool, bool, int64_t>>(rules));
}

nb::object pack_rows(IntArray lengths, IntArray bounds, IntArray firsts, IntArray rows,
                     nb::handle given_rules, nb::handle given_columns) {
  const PackRules rules = rules_of(given_rules);
  std::vector<Pinned> pins;
  std::vector<IntArray> starts;
  std::vector<TokenColumn> columns;
  std::vector<int64_t> widths;
  const auto pin = [&](nb::handle object) { return pins.emplace_back(object).bytes(); };
  for (nb::handle each : given_columns) {
    starts.push_back(nb::cast<IntArray>(each[1]));
    columns.push_back(
        {pin(each[0]), ints(starts.back()), pin(each[2]), pin(each[3]), pin(each[4])});
    widths.push_back(columns.back().pad.size());
  }
  const size_t size = rows.size() * stored_bytes(widths, rules.length);
  Buffer out(size);
  without_gil(size, [&] {
    const auto segments =
        segments_in({ints(lengths), ints(bounds)}, ints(firsts), ints(rows), rules);
    store_rows(segments, ints(lengths), columns, rules.length, {out.data(), size});
  });
  return to_numpy<uint8_t>(std::move(out), size);
}

nb::list unpack(nb::handle buffers, IntArray owners, IntArray rows, std::vector<int64_t> widths,
                int64_t length) {
  std::vector<Pinned> pins;
  for (nb::handle buffer : buffers) pins.emplace_back(buffer);
  const size_t row_bytes = stored_bytes(widths, length), tokens = rows.size() * length;
  if (owners.size() != rows.size()) throw std::invalid_argument("Each row needs an owner.");
  std::vector<const uint8_t*> sources;
  for (size_t i = 0; i < rows.size(); ++i) {
    const Pinned& pin = pins.at(owners(i));
    if (size_t(rows(i)) >= pin.size() / row_bytes) throw std::out_of_range("There is no such row.");
    sources.push_back(pin.data() + rows(i) * row_bytes);
  }
  nb::list arrays;
  const auto add = [&](size_t width) {
    Buffer buffer(tokens * width);
    uint8_t* data = buffer.data();
    arrays.append(to_numpy<uint8_t>(std::move(buffer), tokens * width));
    return data;
  };
  std::vector<uint8_t*> columns;
  for (const int64_t width : widths) columns.push_back(add(width));
  auto *ids = reinterpret_cast<int32_t*>(add(4)), *positions = reinterpret_cast<int32_t*>(add(4));
  without_gil(tokens, [&] { unpack_rows(sources, widths, length, columns, ids, positions); });
  return arrays;
}

void bind_packing(nb::module_& m) {
  m.def(
      "pack_rooms",
      [](IntArray lengths, IntArray bounds, nb::handle given) {
        const PackRules rules = rules_of(given);
        return to_python(without_gil(lengths.nbytes(),
                                     [&] { return rooms({ints(lengths), ints(bounds)}, rules); }));
      },
      "lengths"_a, "bounds"_a, "rules"_a);
  m.def("pack_rows", pack_rows, "lengths"_a, "bounds"_a, "firsts"_a, "rows"_a, "rules"_a,
        "columns"_a);
  m.def("unpack_rows", unpack, "buffers"_a, "owners"_a, "rows"_a, "widths"_a, "length"_a);
}

void bind(nb::module_& m) {
  // Daemon threads may hold a Decoder when the interpreter exits, and that is not a leak.
  nb::set_leak_warnings(false);
  m.attr("MAX_RECORD_BYTES") = kMaxRecordBytes;
  m.attr("MAX_FEATURES") = kMaxFeatures;
  bind_bytes(m);
  bind_headers(m);
  bind_frames(m);
  bind_payload_iterator(m);
  bind_permutations(m);
  bind_packing(m);
  nb::class_<Decoder>(m, "Decoder")
      .def("__init__", make_decoder, "columns"_a, "whole"_a, "check"_a, "strict"_a = false,
           "narrow"_a = nb::tuple())
      .def("decode", decode, "buffers"_a, "refs"_a);
  m.def("survey", survey_frames, "buffers"_a, "refs"_a, "check"_a);
  m.def("parse_example", parse_example, "payload"_a, "strict"_a = false);
  m.def("parse_tensor", parse_tensor_proto, "payload"_a);
  m.def("encode", encode_columns, "columns"_a, "rows"_a);
}

}  // namespace
}  // namespace recordfeed

NB_MODULE(_native, m) { recordfeed::bind(m); }
