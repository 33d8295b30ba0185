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
  Head head{};
  copy(name.first(std::min(name.size(), kHeadBytes)), reinterpret_cast<uint8_t*>(head.data()));
  return head;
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
  const size_t home = hash(name, head) >> shift_;
  size_t at = home;
  while (slots_[at].number != kMissing) at = (at + 1) & (slots_.size() - 1);
  slots_[at] = {head, static_cast<uint32_t>(name.size()), number};
  return at == home;
}

void Keys::rebuild() {
  const bool few = size() <= kFewNames;
  const size_t slots = std::bit_ceil(16 + size() * (few ? std::max<size_t>(size() / 4, 4) : 3));
  shift_ = 64 - std::countr_zero(slots);
  for (int tries = few ? kSeedsToTry : 1; tries > 0; --tries) {
    seeds_ = {random_seed(), random_seed()};
    slots_.assign(slots, {});
    bool all_home = true;
    for (uint32_t number = 0; number < size(); ++number) all_home &= place(number);
    if (all_home) break;
  }
}

}  // namespace recordfeed
