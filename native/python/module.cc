#include "binding.h"

NB_MODULE(_native, m) {
  using namespace recordfeed;
  // Daemon threads may hold a Decoder when the interpreter exits, and that is not a leak.
  nb::set_leak_warnings(false);
  m.attr("MAX_RECORD_BYTES") = kMaxRecordBytes;
  bind_bytes(m);
  bind_examples(m);
  bind_frames(m);
  bind_images(m);
  bind_packing(m);
  bind_permutations(m);
  bind_tar(m);
  bind_riegeli(m);
}
