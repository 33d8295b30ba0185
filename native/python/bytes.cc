// Checksums, memory and reads of plain bytes.
#include <cerrno>
#include <system_error>
#include "binding.h"
#include "ranges.h"
#include "text.h"

namespace recordfeed {
namespace {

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
  std::vector<char*> contents(count);
  std::transform(objects, objects + count, contents.begin(), PyBytes_AsString);
  without_gil(total, [&] {
    for (size_t i = 0; i < count; ++i) {
      copy_far(pin.bytes().subspan(offsets[i], offsets[i + 1] - offsets[i]),
               reinterpret_cast<uint8_t*>(contents[i]));
    }
  });
  return array;
}

}  // namespace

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
  m.def("bytes_objects", bytes_objects, "data"_a, "offsets"_a);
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

}  // namespace recordfeed
