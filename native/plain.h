// The fast path beside example.h: entries in the one form that writers nearly always give them.
//
//   0a size  0a size key  12 size  kind size  0a size run
//
// That is the key, then a Feature with one run of values. Whatever is not recognised here goes to
// the general parser, so nothing here decides that a record is malformed.
#pragma once

#include <optional>
#include <vector>

#include "example.h"
#include "framing.h"
#include "keys.h"

namespace recordfeed {

// So many bytes may be read from the start of a plain entry's key or run, and past their ends.
inline constexpr size_t kPlainSlack = 144;

// The commonest plain entry: one float, or one varint of up to eight bytes, under a known key.
struct NumberEntry {
  uint32_t key_number;
  Kind kind;
  uint64_t bits;  // A float is in the low half.
};

struct PlainEntry {
  uint32_t key_number;  // Or Keys::kMissing.
  Kind kind;
  Bytes key;  // Not yet known to be UTF-8.
  Bytes run;  // Not yet known to be whole numbers.
};

struct NumberForm;

// How many values the run has, or nothing if it is malformed.
std::optional<size_t> count_values(const PlainEntry& entry);

// Sorts the entries of an Example by how they are written. That loses their order, so a caller who
// meets a key twice must turn to the general parser.
class PlainScan {
 public:
  // With `skip_unknown`, entries under other keys may be left out once they are known to be valid.
  PlainScan(const Keys& keys, bool skip_unknown) : keys_(keys), skip_unknown_(skip_unknown) {}

  // Returns false if the payload is anything but one list of entries.
  bool scan(const Frame& frame);

  std::span<const NumberEntry> numbers() const { return {numbers_.data(), number_count_}; }
  std::span<const PlainEntry> plain() const { return {plain_.data(), plain_count_}; }
  std::span<const Bytes> others() const { return others_; }

 private:
  // How a number entry of an earlier record began: all but its size, up to the end of its key.
  struct alignas(64) Guess {
    uint64_t words[3];
    uint64_t masks[3];
    const NumberForm* forms;  // Those of its kind.
    uint32_t key_number;
    uint32_t key_size;
  };

  // Each returns the first entry that it does not take.
  const uint8_t* scan_guessed(const uint8_t* at, const uint8_t* end);
  template <bool kLearn>
  const uint8_t* scan_looked_up(const uint8_t* at, const uint8_t* end);
  const uint8_t* scan_numbers(const uint8_t* at, const uint8_t* end);
  const uint8_t* scan_plain(const uint8_t* at, const uint8_t* end);

  void learn(const uint8_t* at, uint32_t key_number, const NumberForm* forms);

  const Keys& keys_;
  bool skip_unknown_;
  std::vector<NumberEntry> numbers_;
  std::vector<PlainEntry> plain_;
  std::vector<Bytes> others_;
  std::vector<Guess> guesses_;  // In the order of that record.
  size_t next_guess_ = 0;
  size_t records_ = 0;
  bool is_learning_ = false;
  size_t number_count_ = 0;
  size_t plain_count_ = 0;
};

}  // namespace recordfeed
