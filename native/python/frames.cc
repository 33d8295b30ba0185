// TFRecord's frames.
#include "binding.h"

namespace recordfeed {
namespace {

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
      "nth_frame",
      [](nb::handle data, size_t number, size_t count, bool check) -> nb::object {
        const Pinned pin(data);
        std::vector<int64_t> starts;
        starts.reserve(std::min(count, pin.size()) + 1);
        const size_t stop = walk(pin.bytes(), 0, check, starts);
        if (stop != pin.size() || starts.size() != count || number >= count) return nb::none();
        starts.push_back(stop);
        return nb::make_tuple(starts[number], starts[number + 1]);
      },
      "data"_a, "number"_a, "count"_a, "check"_a);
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
}

}  // namespace

void bind_frames(nb::module_& m) {
  bind_headers(m);
  bind_payload_iterator(m);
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

}  // namespace recordfeed
