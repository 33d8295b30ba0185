// One record as Python values. For so little, Arrow's arrays cost ten times as much as decoding.
#include "binding.h"
#include "decoder.h"
#include "text.h"

namespace recordfeed {
namespace {

template <typename T>
const T* values_of(const ArrowArray& array) {
  return static_cast<const T*>(array.buffers[1]);
}

// Null if it is to be text and is not UTF-8.
nb::object bytes_value(const ArrowArray& array, size_t at, bool is_text) {
  const int64_t* offsets = values_of<int64_t>(array) + at;
  const char* start = static_cast<const char*>(array.buffers[2]) + offsets[0];
  const size_t size = offsets[1] - offsets[0];
  if (!is_text) return nb::bytes(start, size);
  return is_utf8(as_bytes({start, size})) ? nb::str(start, size) : nb::object();
}

nb::object list_value(const ArrowArray& values, Kind kind, bool is_text) {
  if (kind != Kind::kBytes) {
    return nb::bytearray(values.buffers[1], values.length * (kind == Kind::kFloat ? 4 : 8));
  }
  nb::list list;
  for (int64_t at = 0; at < values.length; ++at) {
    const nb::object value = bytes_value(values, at, is_text);
    if (!value) return value;
    list.append(value);
  }
  return list;
}

// `form` is one letter of those that _native.pyi lists.
nb::object cell(const ArrowArray& column, char form) {
  if (column.null_count) return nb::none();
  switch (form) {
    case 'i':
      return nb::int_(*values_of<int64_t>(column));
    case 'f':
      return nb::float_(*values_of<float>(column));
    case 'b':
    case 't':
      return bytes_value(column, 0, form == 't');
    default:
      const Kind kind = form == 'I' ? Kind::kInt64 : form == 'F' ? Kind::kFloat : Kind::kBytes;
      return list_value(*column.children[0], kind, form == 'T');
  }
}

}  // namespace

nb::object decode_row(const Decoder& decoder, nb::handle data, int64_t start, const char* forms) {
  const Pinned pin(data);
  const Bytes buffer = pin.bytes();
  ArrowArray array{};
  const bool is_good = without_gil(buffer.size() / 8, [&] {
    return decoder.decode(Frames({&buffer, 1}, {&start, 1}), array).empty();
  });
  const std::unique_ptr<ArrowArray, void (*)(ArrowArray*)> owned(&array, array.release);
  if (!is_good || std::strlen(forms) != static_cast<size_t>(array.n_children)) return nb::none();
  nb::list row;
  for (int64_t column = 0; column < array.n_children; ++column) {
    const nb::object value = cell(*array.children[column], forms[column]);
    if (!value) return nb::none();
    row.append(value);
  }
  return row;
}

}  // namespace recordfeed
