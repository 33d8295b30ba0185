#include "keys.h"

#include <algorithm>
#include <random>

namespace recordfeed {
namespace {

// Up to this many names, a seed can be found under which none collide. A collision costs a
// mispredicted branch on every record.
constexpr size_t kFewNames = 128;
constexpr int kSeedsToTry = 32;

// Unpredictable, so that no file can be made whose names all collide.
uint64_t random_seed() {
  thread_local std::mt19937_64 random(std::random_device{}());
  return random();
}

}  // namespace

Keys::Keys() { rebuild(); }

Keys::Head Keys::head_of(Bytes name) {
  if (name.size() >= kHeadBytes) return read_head(name.data(), kHeadBytes);
  Head head{};
  copy(name, reinterpret_cast<uint8_t*>(head.data()));
  return head;
}

size_t Keys::home(Bytes name, Head head) const {
  uint64_t value = hash(head, seeds_);
  for (size_t end = name.size(); end > kHeadBytes; end -= kHeadBytes) {
    const uint8_t* at = name.data() + end - kHeadBytes;
    value = hash({value ^ load<uint64_t>(at), load<uint64_t>(at + 8)}, seeds_);
  }
  return value & mask_;
}

uint32_t Keys::find(Bytes name) const {
  const Head head = head_of(name);
  for (const Slot* slot = &slots_[home(name, head)]; slot->number != kMissing; ++slot) {
    if (slot->matches(head, name.size()) && names_[slot->number] == as_text(name))
      return slot->number;
  }
  return kMissing;
}

uint32_t Keys::add(Bytes name) {
  const uint32_t number = size();
  names_.emplace_back(as_text(name));
  if (2 * size() > slots_.size() || (!place(number) && size() <= kFewNames)) rebuild();
  return number;
}

// Returns whether the name got the slot that it hashes to.
bool Keys::place(uint32_t number) {
  const Bytes name = as_bytes(names_[number]);
  const Head head = head_of(name);
  const size_t first = home(name, head);
  size_t at = first;
  while (slots_[at].number != kMissing) ++at;
  if (at + 1 == slots_.size()) slots_.emplace_back();
  slots_[at] = {head, name.size(), number};
  return at == first;
}

void Keys::rebuild() {
  const bool few = size() <= kFewNames;
  const size_t slots = std::bit_ceil(16 + size() * (few ? std::max<size_t>(size() / 4, 4) : 3));
  mask_ = slots - 1;
  for (int tries = few ? kSeedsToTry : 1; tries > 0; --tries) {
    seeds_ = {random_seed(), random_seed()};
    slots_.assign(slots, {});
    bool all_home = true;
    for (uint32_t number = 0; number < size(); ++number) all_home &= place(number);
    if (all_home) break;
  }
}

}  // namespace recordfeed
