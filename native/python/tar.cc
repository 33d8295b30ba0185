// WebDataset's tar archives.
#include "binding.h"
#include "samples.h"

namespace recordfeed {
namespace {

const char* code_of(const tar::Stop& stop) {
  constexpr const char* kFound[] = {"", "short", "zeros", "header", "extension"};
  constexpr const char* kFlaws[] = {"", "twice", "sparse", "large"};
  return stop.flaw == tar::Flaw::kNone ? kFound[int(stop.found)] : kFlaws[int(stop.flaw)];
}

nb::tuple samples_to_python(tar::Samples samples) {
  const nb::tuple frames = to_python(std::move(samples.frames));
  return nb::make_tuple(frames[0], frames[1], to_python(std::move(samples.starts)),
                        to_python(std::move(samples.stops)));
}

nb::tuple walk_samples(nb::handle data, bool closes) {
  const Pinned pin(data);
  tar::Stop stop;
  auto samples =
      without_gil(pin.size(), [&] { return tar::walk_samples(pin.bytes(), closes, stop); });
  return nb::make_tuple(
      samples_to_python(std::move(samples)),
      nb::make_tuple(code_of(stop), stop.rest, stop.header, stop.need, stop.path));
}

nb::tuple pick_samples(nb::handle data, IntArray ends, IntArray counts, IntArray rows) {
  const Pinned pin(data);
  return samples_to_python(without_gil(pin.size(), [&] {
    return tar::pick_samples(pin.bytes(), ints(ends), ints(counts), ints(rows));
  }));
}

nb::tuple tar_member(nb::handle data) {
  tar::Member member;
  tar::Stop stop;
  stop.found = tar::read_member(Pinned(data).bytes(), 0, member);
  const auto name = stop.found == tar::Found::kMember ? tar::name_of(member) : std::nullopt;
  return nb::make_tuple(code_of(stop), member.end, to_python(as_bytes(name ? name->key : "")),
                        member.has_long_name);
}

}  // namespace

void bind_tar(nb::module_& m) {
  m.def("walk_samples", walk_samples, "data"_a, "closes"_a);
  m.def("pick_samples", pick_samples, "data"_a, "ends"_a, "counts"_a, "rows"_a);
  m.def("tar_member", tar_member, "data"_a);
  m.def(
      "find_tar_header",
      [](nb::handle data) {
        const Pinned pin(data);
        return without_gil(pin.size(), [&] { return tar::find_header(pin.bytes()); });
      },
      "data"_a);
}

}  // namespace recordfeed
