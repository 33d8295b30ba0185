#include "samples.h"

#include <stdexcept>

#include "text.h"
#include "varint.h"

namespace recordfeed::tar {
namespace {

constexpr std::string_view kKeyField = "__key__";

// A name in another encoding keeps its high bytes as \xNN, so that it is text and stays distinct.
void append_text(std::string_view name, bool lower, std::string& out) {
  const bool escapes = !is_utf8(as_bytes(name));
  for (const uint8_t c : name) {
    if (escapes && c >= 0x80) {
      out += {'\\', 'x', "0123456789abcdef"[c >> 4], "0123456789abcdef"[c & 15]};
    } else {
      out.push_back(lower && c >= 'A' && c <= 'Z' ? c + 'a' - 'A' : c);
    }
  }
}

// The size of a length-delimited protobuf field with this much in it.
size_t wrapped(size_t size) { return 1 + varint_size(size) + size; }

uint8_t* open_field(uint8_t number, size_t size, uint8_t* to) {
  *to = number << 3 | 2;
  return write_varint(size, to + 1);
}

// Finds samples, and copies nothing of their content until `framed`.
class Walk {
 public:
  explicit Walk(Bytes data) : data_(data) {}

  size_t size() const { return samples_.size(); }

  Stop run(size_t start, size_t end, bool closes) {
    const Bytes data = data_.first(end);
    Stop stop;
    for (size_t at = start; stop.flaw == Flaw::kNone; at = member_.end) {
      stop.found = read_member(data, at, member_);
      if (stop.found == Found::kMember) add(at, stop);
      if (closes && at == end) close(stop);
      const bool is_passed = stop.found == Found::kMember && at == start;
      stop.rest = open_ ? open_->start : is_passed ? member_.end : at;
      if (stop.found != Found::kMember || member_.end > end) break;
    }
    if (stop.found == Found::kMember) stop.found = Found::kShort;
    stop.header = member_.header;
    stop.need = member_.end;
    open_.reset();
    return stop;
  }

  // A number of -1 gives an empty frame.
  Samples framed(Ints numbers) const {
    Samples out{{{}, {0}}, {}, {}};
    std::vector<int64_t>& offsets = out.frames.offsets;
    for (const int64_t number : numbers) {
      const Sample sample = number < 0 ? Sample{} : samples_[number];
      offsets.push_back(offset_after(offsets.back(), wrapped(sample.example_bytes)));
      out.starts.push_back(sample.start);
      out.stops.push_back(sample.stop);
    }
    out.frames.data = Buffer(offsets.back());
    for (size_t row = 0; row < numbers.size(); ++row) {
      write(numbers[row] < 0 ? Sample{} : samples_[numbers[row]],
            out.frames.data.data() + offsets[row]);
    }
    return out;
  }

 private:
  struct Range {
    size_t start = 0, size = 0;
  };
  struct Field {
    Range name;   // In `names_`.
    Range value;  // In `data_`, but the key's is in `names_`.
    bool is_key = false;

    size_t entry_bytes() const {
      return wrapped(name.size) + wrapped(wrapped(wrapped(value.size)));
    }
  };
  struct Sample {
    size_t start = 0, stop = 0, first_field = 0, fields = 0, example_bytes = 0;
  };

  std::string_view text(Range range) const { return {names_.data() + range.start, range.size}; }

  Range keep(std::string_view name, bool lower) {
    const size_t start = names_.size();
    append_text(name, lower, names_);
    return {start, names_.size() - start};
  }

  void add(size_t start, Stop& stop) {
    const std::optional<Name> name = name_of(member_);
    if (open_ && (name ? name->key != key_ : member_.end - open_->stop > kMaxPassedBytes)) {
      close(stop);
    }
    if (!name || stop.flaw != Flaw::kNone) return;
    if (!open_) {
      open_ = Sample{start, start, fields_.size(), 0, 0};
      key_ = name->key;
      fields_.push_back({{0, kKeyField.size()}, keep(key_, false), true});
    }
    fields_.push_back({keep(name->field, true), {member_.content, member_.size}});
    open_->stop = member_.end;
    if (member_.is_sparse) refuse(Flaw::kSparse, name->field, stop);
    if (open_->stop - open_->start > kMaxRecordBytes) refuse(Flaw::kTooLarge, name->field, stop);
  }

  void close(Stop& stop) {
    if (!open_) return;
    const std::span<Field> fields = std::span(fields_).subspan(open_->first_field);
    const auto name = [&](const Field& field) { return text(field.name); };
    std::ranges::sort(fields, {}, name);
    if (const auto twice = std::ranges::adjacent_find(fields, {}, name); twice != fields.end()) {
      return refuse(Flaw::kFieldTwice, name(*twice), stop);
    }
    open_->fields = fields.size();
    for (const Field& field : fields) open_->example_bytes += wrapped(field.entry_bytes());
    samples_.push_back(*open_);
    open_.reset();
  }

  void refuse(Flaw flaw, std::string_view field, Stop& stop) const {
    stop.flaw = flaw;
    stop.path.clear();
    append_text(key_ + "." + std::string(field), false, stop.path);
  }

  void write(const Sample& sample, uint8_t* frame) const {
    uint8_t* to = open_field(1, sample.example_bytes, frame + kHeaderBytes);
    for (const Field& field : std::span(fields_).subspan(sample.first_field, sample.fields)) {
      const size_t size = field.value.size;
      to = open_field(1, field.entry_bytes(), to);
      to = copy(as_bytes(text(field.name)), open_field(1, field.name.size, to));
      to = open_field(2, wrapped(wrapped(size)), to);  // A Feature,
      to = open_field(1, wrapped(size), to);           // its BytesList,
      to = open_field(1, size, to);                    // and the one value.
      to = copy((field.is_key ? as_bytes(names_) : data_).subspan(field.value.start, size), to);
    }
    seal_frame(frame, wrapped(sample.example_bytes));
  }

  Bytes data_;
  Member member_;
  std::string names_{kKeyField}, key_;
  std::vector<Field> fields_;
  std::vector<Sample> samples_;
  std::optional<Sample> open_;
};

}  // namespace

std::optional<Name> name_of(const Member& member) {
  const std::string_view path = member.path;
  const size_t base = path.rfind('/') + 1, dot = path.find('.', base);
  const std::string_view top = path.substr(0, path.find('/')), last = path.substr(base);
  const bool is_meta = top.size() >= 4 && top.starts_with("__") && top.ends_with("__");
  // Hidden files include macOS's "._a.jpg" and ".DS_Store". These two are Windows's.
  const bool is_litter = dot == base || last == "Thumbs.db" || last == "desktop.ini";
  if (!member.is_file || dot == path.npos || is_meta || is_litter) return {};
  return Name{path.substr(0, dot), path.substr(dot + 1)};
}

Samples walk_samples(Bytes data, bool closes, Stop& stop) {
  Walk walk(data);
  stop = walk.run(0, data.size(), closes);
  std::vector<int64_t> all(walk.size());
  for (size_t number = 0; number < all.size(); ++number) all[number] = number;
  return walk.framed(all);
}

Samples pick_samples(Bytes data, Ints ends, Ints counts, Ints rows) {
  check_offsets(ends, data.size());
  if (counts.size() != ends.size()) throw std::invalid_argument("Each interval needs a count.");
  Walk walk(data);
  std::vector<int64_t> numbers;
  uint64_t first_row = 0;
  for (size_t i = 0; i < ends.size(); first_row += counts[i++]) {
    const size_t first = walk.size(), end = ends[i], count = counts[i];
    const bool is_whole =
        walk.run(i ? ends[i - 1] : 0, end, true).rest == end && walk.size() - first == count;
    while (numbers.size() < rows.size() && rows[numbers.size()] - first_row < count) {
      numbers.push_back(is_whole ? first + (rows[numbers.size()] - first_row) : -1);
    }
  }
  if (numbers.size() < rows.size()) throw std::invalid_argument("Rows must ascend, and exist.");
  return walk.framed(numbers);
}

}  // namespace recordfeed::tar
