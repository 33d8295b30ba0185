// Packing documents into rows of a fixed number of tokens.
//
// A *slot* is the place of one token, counted through the rows end to end. A *segment* is the part
// of a document that lies in one row. Saved states depend on where segments go, so that is fixed.
#pragma once

#include <vector>

#include "bytes.h"

namespace recordfeed {

struct PackRules {
  int64_t length;        // Of a row.
  int64_t marks;         // The tokens added to each document that is not empty.
  bool split;            // Whether documents lie end to end, or else each goes where it fits best.
  bool truncate;         // Without `split`: whether a document loses what passes one row.
  int64_t max_segments;  // Without `split`.
};

// Documents' lengths, and the number of each stretch's first document followed by the total.
struct Stretches {
  Ints lengths, bounds;
};

// `skip` counts the tokens of the marked document that lie in earlier segments.
struct Segment {
  int64_t document, skip, size, slot;
};

// One column of the documents. `pad` is one token, and `bos` and `eos` are one or none.
struct TokenColumn {
  Bytes values;
  Ints starts;
  Bytes bos, eos, pad;
};

// All of these throw std::invalid_argument if their arguments disagree.

// The slots that each stretch takes.
std::vector<int64_t> rooms(Stretches stretches, PackRules rules);

// The segments in these ascending rows, when the stretches start at the slots `firsts`. They come
// in order, with their slots counted through the chosen rows alone.
std::vector<Segment> segments_in(Stretches stretches, Ints firsts, Ints rows, PackRules rules);

// A *stored row* is its tokens in each column, and then a bit for each that ends a segment.
size_t stored_bytes(Ints widths, int64_t length);

// Fills `out` with whole stored rows.
void store_rows(std::span<const Segment> segments, Ints lengths,
                std::span<const TokenColumn> columns, int64_t length, std::span<uint8_t> out);

// Copies stored rows into an array for each column, and numbers their segments and positions.
void unpack_rows(std::span<const uint8_t* const> rows, Ints widths, int64_t length,
                 std::span<uint8_t* const> columns, int32_t* segment_ids, int32_t* positions);

}  // namespace recordfeed
