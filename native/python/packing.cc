// Packing tokens into rows.
#include "packing.h"
#include "binding.h"

namespace recordfeed {
namespace {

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

}  // namespace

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

}  // namespace recordfeed
