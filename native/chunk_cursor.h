// Reading forward through bytes that may be anything.
#pragma once

#include "bytes.h"
#include "varint.h"

namespace recordfeed::riegeli {

// Thrown for a chunk that cannot be read. The reason completes "record 5 ...".
struct BadChunk {
  const char* reason = "is in a malformed chunk";
};

inline void require(bool holds) {
  if (!holds) throw BadChunk{};
}

struct Cursor {
  Bytes rest;

  Bytes take(uint64_t size) {
    require(size <= rest.size());
    const Bytes taken = rest.first(size);
    rest = rest.subspan(size);
    return taken;
  }

  uint8_t byte() { return take(1)[0]; }

  uint64_t varint() {
    uint64_t value;
    const uint8_t* next = read_varint(rest.data(), end_of(rest), value);
    require(next);
    rest = {next, end_of(rest)};
    return value;
  }

  // The number of things still to come, each of which takes a byte or more.
  size_t count() {
    const uint64_t value = varint();
    require(value <= rest.size());
    return value;
  }
};

}  // namespace recordfeed::riegeli
