// WebDataset's samples: runs of tar members that share a key, each made a framed Example.
#pragma once

#include "framing.h"
#include "tar.h"

namespace recordfeed::tar {

// A sample cannot go on past this much of members that are no fields, so they need not be held.
inline constexpr size_t kMaxPassedBytes = 16 << 20;

struct Name {
  std::string_view key, field;
};

// Nothing for a member that is no field of any sample.
std::optional<Name> name_of(const Member& member);

// Why a run of members makes no sample.
enum class Flaw { kNone, kFieldTwice, kSparse, kTooLarge };

struct Samples {
  Framed frames;
  std::vector<int64_t> starts, stops;  // In the archive.
};

// Where a walk stopped, and why.
struct Stop {
  size_t rest = 0;  // Where the next one begins: at the unfinished sample, if there is one.
  size_t header = 0;
  size_t need = 0;
  Found found = Found::kMember;
  Flaw flaw = Flaw::kNone;
  std::string path;  // Of the member with the flaw, as UTF-8.
};

// These are documented in _native.pyi.
Samples walk_samples(Bytes data, bool closes, Stop& stop);
Samples pick_samples(Bytes data, Ints ends, Ints counts, Ints rows);

}  // namespace recordfeed::tar
