// What every binding shares. Only this folder knows Python, and _native.pyi is its contract.
//
// Arguments are pinned and results are built while the GIL is held; the work between runs without.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <memory>

#include "example.h"
#include "framing.h"

namespace recordfeed {

namespace nb = nanobind;
using namespace nb::literals;

using IntArray = nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

inline Ints ints(const IntArray& array) { return {array.data(), array.size()}; }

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

inline nb::bytes to_python(Bytes bytes) { return nb::bytes(bytes.data(), bytes.size()); }

inline nb::object to_python(Runs values) {
  nb::list list;
  for (const Bytes value : values) list.append(to_python(value));
  return list;
}

inline nb::object to_python(std::vector<Bytes> values) { return to_python(Runs(values)); }

inline nb::str to_str(Bytes text) { return nb::str(as_text(text).data(), text.size()); }

inline nb::tuple to_python(Framed framed) {
  const size_t size = framed.offsets.back();
  return nb::make_tuple(to_numpy<uint8_t>(std::move(framed.data), size),
                        to_python(std::move(framed.offsets)));
}

class Decoder;
nb::object decode_row(const Decoder& decoder, nb::handle data, int64_t start, const char* forms);

void bind_bytes(nb::module_& m);
void bind_examples(nb::module_& m);
void bind_frames(nb::module_& m);
void bind_images(nb::module_& m);
void bind_packing(nb::module_& m);
void bind_permutations(nb::module_& m);
void bind_tar(nb::module_& m);
void bind_riegeli(nb::module_& m);

}  // namespace recordfeed
