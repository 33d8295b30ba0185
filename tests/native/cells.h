// Decoded batches as text, read the way that any consumer of Arrow's C interface would.
#pragma once

#include <string>
#include <vector>

#include "decoder.h"

namespace recordfeed {

inline std::string cell(int64_t value) { return std::to_string(value); }
inline std::string cell(float value) {
  return "f" + std::to_string(std::bit_cast<uint32_t>(value));
}
inline std::string cell(std::string_view value) {
  return std::to_string(value.size()) + ":" + std::string(value);
}

template <typename Item>
std::string list_cell(size_t first, size_t last, Item item) {
  std::string text = "[";
  for (size_t i = first; i < last; ++i) text.append(item(i)).push_back(',');
  return text.append("]");
}

inline bool is_null(const ArrowArray& array, size_t i) {
  if (array.n_buffers == 0) return true;
  const auto* validity = static_cast<const uint8_t*>(array.buffers[0]);
  return validity && !(validity[i / 8] >> i % 8 & 1);
}

inline std::string cell(const ArrowArray& array, const ColumnSpec& spec, size_t i) {
  if (i >= static_cast<size_t>(array.length)) return "past the end";
  if (is_null(array, i)) return "null";
  if (array.n_children > 0) {
    const auto item = [&](size_t j) { return cell(*array.children[0], spec, j); };
    if (array.n_buffers == 1) return list_cell(i * spec.width, (i + 1) * spec.width, item);
    const auto* offsets = static_cast<const int32_t*>(array.buffers[1]);
    return list_cell(offsets[i], offsets[i + 1], item);
  }
  if (spec.kind == Kind::kFloat) return cell(static_cast<const float*>(array.buffers[1])[i]);
  const int64_t* value = static_cast<const int64_t*>(array.buffers[1]) + i;
  if (spec.kind == Kind::kInt64) return cell(*value);
  const char* data = static_cast<const char*>(array.buffers[2]);
  return cell(std::string_view(data + value[0], data + value[1]));
}

inline std::string fault_row(Cause cause, const std::string& name, const std::string& found) {
  return std::string(kCauseNames[static_cast<size_t>(cause)]) + " " + name + " " + found;
}

// For each frame, its cells or its failure.
inline std::vector<std::string> decoded_rows(const std::vector<ColumnSpec>& specs, bool whole,
                                             const Frames& frames) {
  ArrowArray batch;
  const std::vector<Fault> faults = Decoder(specs, whole, true).decode(frames, batch);
  std::vector<std::string> rows;
  for (int64_t row = 0; row < batch.length; ++row) {
    const auto column = [&](size_t i) { return cell(*batch.children[i], specs[i], row); };
    rows.push_back(list_cell(0, specs.size(), column));
  }
  for (const Fault& failed : faults) {
    rows.insert(rows.begin() + failed.row, fault_row(failed.cause, failed.feature, failed.found));
  }
  batch.release(&batch);
  return rows;
}

}  // namespace recordfeed
