// Decoding and encoding Examples and tensors.
#include "binding.h"
#include "decoder.h"
#include "encoder.h"
#include "survey.h"
#include "tensor.h"

namespace recordfeed {
namespace {

template <typename Enum, size_t N>
Enum named(const char* const (&names)[N], const std::string& name) {
  const size_t index = std::find(names, names + N, name) - names;
  if (index == N) throw std::invalid_argument("\"" + name + "\" is not a kind or a shape.");
  return static_cast<Enum>(index);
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

}  // namespace

void bind_examples(nb::module_& m) {
  m.attr("MAX_FEATURES") = kMaxFeatures;
  nb::class_<Decoder>(m, "Decoder")
      .def("__init__", make_decoder, "columns"_a, "whole"_a, "check"_a, "strict"_a = false,
           "narrow"_a = nb::tuple())
      .def("decode", decode, "buffers"_a, "refs"_a)
      .def("row", decode_row, "data"_a, "start"_a, "forms"_a);
  m.def("survey", survey_frames, "buffers"_a, "refs"_a, "check"_a);
  m.def("parse_example", parse_example, "payload"_a, "strict"_a = false);
  m.def("parse_tensor", parse_tensor_proto, "payload"_a);
  m.def("encode", encode_columns, "columns"_a, "rows"_a);
}

}  // namespace recordfeed
