// The fast path beside example.h: entries in the one form that writers nearly always give them.
//
//   0a size  0a size key  12 size  kind size  0a size run
//
// That is the key, then a Feature with one run of values. Whatever is not recognised here goes to
// the general parser, so nothing here decides that a record is malformed.
#pragma once

#include <algorithm>

#include "example.h"
#include "framing.h"
#include "varint.h"
#include "wire.h"

namespace recordfeed {

// So many bytes may be read from the start of a plain entry's key or run, and past their ends.
inline constexpr size_t kPlainSlack = 144;

struct PlainEntry {
  Bytes key;  // Not yet known to be UTF-8.
  Kind kind;
  Bytes run;  // Not yet known to be whole numbers.
};

namespace plain {

inline bool read_kind(uint32_t kind_tag, Kind& kind) {
  kind = static_cast<Kind>(kind_tag >> 3);
  return std::rotr(kind_tag - tag(1), 3) < 3;
}

// Every size takes one byte, so the six bytes between key and run can be checked at once.
inline bool read_short(const uint8_t* at, PlainEntry& entry) {
  const size_t size = at[1], key_size = at[3], run_size = size - key_size - 8;
  if (run_size >= 0x80) return false;
  const uint8_t* middle = at + 4 + key_size;
  const uint64_t found = load<uint64_t>(middle) & 0xffff'ff00'ffff;
  entry.key = {at + 4, key_size};
  entry.run = {middle + 6, run_size};
  return found == 0x000a'0200'0412 + run_size * 0x0100'0100'0100 &&
         read_kind(middle[2], entry.kind);
}

// Reads a tag's size, of up to four bytes, and returns where the content starts.
inline const uint8_t* read_size(const uint8_t* tag_at, size_t& size) {
  const size_t first = tag_at[1], second = tag_at[2], wide = first >> 7;
  if (first & second & 0x80) [[unlikely]] {
    uint64_t value;
    const uint8_t* content = read_varint(tag_at + 1, tag_at + 5, value);
    size = content ? value : kMaxRecordBytes;
    return content ? content : tag_at;
  }
  size = (first & 0x7f) | (second << 7 & -wide);
  return tag_at + 2 + wide;
}

inline bool read_long(const uint8_t* at, const uint8_t* end, PlainEntry& entry) {
  size_t size;
  const uint8_t* key = read_size(at, size);
  if (size > static_cast<size_t>(end - at)) return false;
  const uint8_t* entry_end = key + size;
  if (entry_end > end || key[0] != tag(1) || key[1] >= 0x80 || key[1] + 8u > size) return false;
  entry.key = {key + 2, key[1]};
  const uint8_t* value = end_of(entry.key);
  const auto fills_entry = [&](const uint8_t* content) {
    return static_cast<ptrdiff_t>(size) == entry_end - content;
  };
  const uint8_t* kind = read_size(value, size);
  if (*value != tag(2) || !fills_entry(kind)) return false;
  const uint8_t* list = read_size(kind, size);
  if (!read_kind(*kind, entry.kind) || !fills_entry(list)) return false;
  const uint8_t* run = read_size(list, size);
  entry.run = {run, size};
  return *list == tag(1) && fills_entry(run);
}

}  // namespace plain

// Offers each entry of an Example to `on_plain`. One that is not plain, or that `on_plain` declines
// by returning false, goes to `on_other` as a message. Returns false, to leave the whole record to
// the general parser, if it holds more than entries or if `on_other` returns false.
template <typename OnPlain, typename OnOther>
bool scan_entries(const Frame& frame, OnPlain on_plain, OnOther on_other) {
  Fields top(frame.payload, 0);
  if (!top.next() || top.tag() != tag(1) || !top.rest().empty()) return false;
  const uint8_t* at = top.value().data();
  const uint8_t* const end = end_of(top.value());
  // Near the end of the buffer there is no room to read ahead, so no entry counts as plain.
  const bool has_slack = static_cast<size_t>(frame.buffer_end - end) >= kPlainSlack;
  while (at < end) {
    if (has_slack) [[likely]] {
      PlainEntry entry;
      if ((load<uint32_t>(at) & 0x80ff80ff) == 0x000a000a) {
        const uint8_t* next = at + 2 + at[1];
        if (next <= end && plain::read_short(at, entry) && on_plain(entry)) [[likely]] {
          at = next;
          continue;
        }
      } else if (*at == tag(1) && plain::read_long(at, end, entry) && on_plain(entry)) {
        at = end_of(entry.run);
        continue;
      }
    }
    Fields fields({at, end}, 1);
    if (!fields.next() || fields.tag() != tag(1) || !on_other(fields.value())) return false;
    at = fields.rest().data();
  }
  return true;
}

// kLowBytes[n] masks the first n bytes of a word.
inline constexpr uint64_t kLowBytes[] = {
    0, 0xff, 0xffff, 0xffffff, 0xffffffff, 0xffffffffff, 0xffffffffffff, 0xffffffffffffff, ~0ull};

// Reads a run that is one float or one varint of up to eight bytes, into the low bytes of `bits`.
// It does not branch on the kind, which cannot be predicted when keys come in any order.
inline bool read_one_number(const PlainEntry& entry, uint64_t& bits) {
  const size_t size = entry.run.size();
  if (size - 1 >= 8) return false;
  const uint64_t word = load<uint64_t>(entry.run.data()) & kLowBytes[size];
  const uint64_t if_varint = -static_cast<uint64_t>(entry.kind == Kind::kInt64);
  const uint64_t bad_varint = (word ^ kLowBytes[size - 1]) & kTopBits;
  bits = (squeeze_varint(word) & if_varint) | (word & ~if_varint);
  return ((bad_varint & if_varint) | ((size ^ 4) & ~if_varint)) == 0;
}

// How many values the run has, or nothing if it is malformed.
inline std::optional<size_t> count_values(const PlainEntry& entry) {
  if (uint64_t bits; entry.kind == Kind::kBytes || read_one_number(entry, bits)) return 1;
  if (entry.kind == Kind::kInt64) return count_varints(entry.run);
  if (entry.run.size() % sizeof(float) != 0) return std::nullopt;
  return entry.run.size() / sizeof(float);
}

}  // namespace recordfeed
