#include "plain.h"

#include <algorithm>
#include <array>

#include "text.h"
#include "varint.h"
#include "wire.h"

namespace recordfeed {
namespace {

constexpr size_t kLeastNumberBytes = 11;  // Of a number entry: five tags, five sizes and a byte.
constexpr size_t kLearnEvery = 128;       // Records, so that guesses follow a change of order.

// The six bytes between key and run when every size takes one byte.
constexpr uint64_t short_middle(Kind kind, size_t run_size) {
  return 0x000a'0202'0412 + (static_cast<uint64_t>(kind) << 19) + run_size * 0x0100'0100'0100;
}

}  // namespace

// How a number of one kind and size is written. Looking this up avoids a branch on either, which
// could not be predicted. The masks for a float are such that decoding leaves it as it is.
struct alignas(64) NumberForm {
  uint64_t middle;
  uint64_t top_bits, continues;  // The bits to check, and what they must be.
  uint64_t value_bits;
  uint64_t odd_bytes, odd_pairs;
  Kind kind;

  bool matches(const uint8_t* at) const {
    return (load<uint64_t>(at) & 0xffff'ffff'ffff) == middle &&
           (load<uint64_t>(at + 6) & top_bits) == continues;
  }

  uint64_t decode(const uint8_t* at) const {
    uint64_t word = load<uint64_t>(at + 6) & value_bits;
    word -= (word & odd_bytes) >> 1;
    word -= ((word & odd_pairs) >> 2) * 3;
    return static_cast<uint32_t>(word) | word >> 32 << 28;
  }
};

namespace {

// Floats of 1 to 8 bytes, of which only one can match, then varints of 1 to 8 bytes.
constexpr auto kNumberForms = [] {
  std::array<NumberForm, 16> forms{};
  for (size_t size = 1; size <= 8; ++size) {
    const uint64_t bytes = ~uint64_t{0} >> (64 - 8 * size);
    const uint64_t float_middle = size == 4 ? short_middle(Kind::kFloat, 4) : ~uint64_t{0};
    forms[size - 1] = {float_middle, 0, 0, bytes, 0, 0, Kind::kFloat};
    forms[7 + size] = {.middle = short_middle(Kind::kInt64, size),
                       .top_bits = bytes & kTopBits,
                       .continues = bytes >> 8 & kTopBits,
                       .value_bits = bytes & ~kTopBits,
                       .odd_bytes = 0xff00ff00ff00ff00,
                       .odd_pairs = 0xffff0000ffff0000,
                       .kind = Kind::kInt64};
  }
  return forms;
}();

// Whether the sizes of the entry and of its key each take one byte.
bool is_short(const uint8_t* at) { return (load<uint32_t>(at) & 0x80ff80ff) == 0x000a000a; }

bool read_kind(uint32_t kind_tag, Kind& kind) {
  kind = static_cast<Kind>(kind_tag >> 3);
  return std::rotr(kind_tag - tag(1), 3) < 3;
}

[[gnu::always_inline]] inline bool read_short(const uint8_t* at, const uint8_t* end,
                                              PlainEntry& entry) {
  const size_t key_size = at[3], run_size = at[1] - key_size - 8;
  if (run_size >= 0x80 || at + 2 + at[1] > end) return false;
  const uint8_t* middle = at + 4 + key_size;
  entry.key = {at + 4, key_size};
  entry.run = {middle + 6, run_size};
  return read_kind(middle[2], entry.kind) &&
         (load<uint64_t>(middle) & 0xffff'ffff'ffff) == short_middle(entry.kind, run_size);
}

// The content of the field whose tag is at `at`, unchecked. A size of over four bytes gives a
// content that is too long to fit anywhere.
[[gnu::always_inline]] inline std::pair<const uint8_t*, size_t> read_sized(const uint8_t* at) {
  const size_t first = at[1], second = at[2], wide = first >> 7;
  if (first & second & 0x80) [[unlikely]] {
    uint64_t size;
    const uint8_t* content = read_varint(at + 1, at + 5, size);
    return {content ? content : at, content ? size : 2 * kMaxRecordBytes};
  }
  return {at + 2 + wide, (first & 0x7f) | (second << 7 & -wide)};
}

[[gnu::always_inline]] inline bool read_long(const uint8_t* at, const uint8_t* end,
                                             PlainEntry& entry) {
  const auto [key, size] = read_sized(at);
  if (*at != tag(1) || static_cast<ptrdiff_t>(size) > end - key) return false;
  if (key[0] != tag(1) || key[1] >= 0x80 || key[1] + 8u > size) return false;
  entry.key = {key + 2, key[1]};
  const uint8_t* const entry_end = key + size;
  at = end_of(entry.key);
  const auto enter = [&] {
    const auto [content, content_size] = read_sized(at);
    at = content;
    return static_cast<ptrdiff_t>(content_size) == entry_end - content;
  };
  if (*at != tag(2) || !enter() || !read_kind(*at, entry.kind) || !enter()) return false;
  if (*at != tag(1) || !enter()) return false;
  entry.run = {at, entry_end};
  return true;
}

}  // namespace

std::optional<size_t> count_values(const PlainEntry& entry) {
  if (entry.kind == Kind::kBytes) return 1;
  if (entry.kind == Kind::kInt64) return count_varints(entry.run);
  if (entry.run.size() % sizeof(float) != 0) return std::nullopt;
  return entry.run.size() / sizeof(float);
}

// Most files keep their keys in one order, and checking a guess takes a third less than a lookup.
// Neither loop is inlined, so that each has the registers to itself.
[[gnu::noinline]] const uint8_t* PlainScan::scan_guessed(const uint8_t* at, const uint8_t* end) {
  NumberEntry* to = numbers_.data() + number_count_;
  const Guess* guess = guesses_.data() + next_guess_;
  for (const Guess* const last = guesses_.data() + guesses_.size(); guess != last; ++guess) {
    const size_t size = at[1], run_size = size - guess->key_size - 8;
    const uint8_t* const next = at + 2 + size;
    uint64_t differs = 0;
    for (size_t i = 0; i < 3; ++i) {
      differs |= (load<uint64_t>(at + 8 * i) ^ guess->words[i]) & guess->masks[i];
    }
    if (differs) [[unlikely]]
      break;
    if (next > end || run_size - 1 >= 8) [[unlikely]]
      break;
    const uint8_t* middle = next - run_size - 6;
    const NumberForm& form = guess->forms[run_size - 1];
    if (!form.matches(middle)) [[unlikely]]
      break;
    if (guess->key_number != Keys::kMissing) [[likely]] {
      *to++ = {guess->key_number, form.kind, form.decode(middle)};
    }
    at = next;
  }
  next_guess_ = guess - guesses_.data();
  number_count_ = to - numbers_.data();
  return at;
}

void PlainScan::learn(const uint8_t* at, uint32_t key_number, const NumberForm* forms) {
  Guess guess{
      .words = {}, .masks = {}, .forms = forms, .key_number = key_number, .key_size = at[3]};
  if (4 + guess.key_size > sizeof guess.words) return;
  std::memcpy(guess.words, at, sizeof guess.words);
  std::memset(guess.masks, 0xff, 4 + guess.key_size);
  guess.masks[0] ^= 0xff00;
  guesses_.push_back(guess);
}

template <bool kLearn>
[[gnu::noinline]] const uint8_t* PlainScan::scan_looked_up(const uint8_t* at, const uint8_t* end) {
  const Keys::Short keys = keys_.short_names();
  NumberEntry* to = numbers_.data() + number_count_;
  while (true) {
    const size_t size = at[1], key_size = at[3], run_size = size - key_size - 8;
    const uint8_t* const next = at + 2 + size;
    if (!is_short(at) || next > end || run_size - 1 >= 8) [[unlikely]]
      break;
    const uint8_t* middle = at + 4 + key_size;
    const NumberForm& form = kNumberForms[(middle[2] & 8) + run_size - 1];
    if (!form.matches(middle)) [[unlikely]]
      break;
    to->kind = form.kind;
    to->bits = form.decode(middle);
    const Bytes key(at + 4, key_size);
    to->key_number = key_size <= Keys::kHeadBytes ? keys.find(key) : keys_.find(key);
    const uint32_t number = to->key_number;
    if (number != Keys::kMissing) [[likely]] {
      ++to;
    } else if (!skip_unknown_ || !(Keys::is_short_ascii(key) || is_utf8(key))) {
      break;
    }
    if (kLearn) learn(at, number, &form - (run_size - 1));
    at = next;
  }
  number_count_ = to - numbers_.data();
  return at;
}

const uint8_t* PlainScan::scan_numbers(const uint8_t* at, const uint8_t* end) {
  // No more can be taken than there is room for.
  end = at + std::min<size_t>(end - at, (numbers_.size() - number_count_) * kLeastNumberBytes);
  return is_learning_ ? scan_looked_up<true>(at, end)
                      : scan_looked_up<false>(scan_guessed(at, end), end);
}

const uint8_t* PlainScan::scan_plain(const uint8_t* at, const uint8_t* end) {
  while (at < end) {
    PlainEntry entry;
    if (!(is_short(at) ? read_short(at, end, entry) : read_long(at, end, entry))) break;
    if (entry.kind != Kind::kBytes && entry.run.size() <= 8) {
      if (const uint8_t* first = std::exchange(at, scan_numbers(at, end)); at != first) continue;
    }
    if (plain_count_ == plain_.size()) plain_.resize(2 * plain_count_ + 8);
    plain_[plain_count_++] = {keys_.find_padded(entry.key), entry.kind, entry.key, entry.run};
    at = end_of(entry.run);
  }
  return at;
}

bool PlainScan::scan(const Frame& frame) {
  numbers_.resize(4 * keys_.size() + 256);
  number_count_ = plain_count_ = next_guess_ = 0;
  is_learning_ = records_++ % kLearnEvery == 1;  // At the first, a survey knows no keys.
  if (is_learning_) guesses_.clear();
  others_.clear();
  if (frame.payload.empty() || frame.payload[0] != tag(1)) return false;
  const auto [first, size] = read_sized(frame.payload.data());  // At worst it reads the footer.
  const uint8_t* const end = end_of(frame.payload);
  if (static_cast<ptrdiff_t>(size) != end - first) return false;
  // Near the end of the buffer there is no room to read ahead, so no entry counts as plain.
  const bool has_slack = static_cast<size_t>(frame.buffer_end - end) >= kPlainSlack;
  for (const uint8_t* at = first; (at = has_slack ? scan_plain(at, end) : at) < end;) {
    Fields fields({at, end}, 1);
    if (!fields.next() || fields.tag() != tag(1)) return false;
    others_.push_back(fields.value());
    at = fields.rest().data();
  }
  return true;
}

}  // namespace recordfeed
