#include "tar.h"

#include <algorithm>
#include <charconv>
#include <numeric>

namespace recordfeed::tar {
namespace {

using Block = std::span<const uint8_t, kBlockBytes>;
using namespace std::string_view_literals;

// Where the fields of a header begin.
constexpr size_t kSize = 124, kChecksum = 148, kType = 156, kMagic = 257, kPrefix = 345;
// Whether another block of GNU's sparse map follows: in the header, and in such a block.
constexpr size_t kHasMap = 482, kHasMoreMap = 504;
constexpr size_t kMaxSize = size_t{1} << 60;  // So that no sum of offsets overflows.

std::string_view until_nul(Bytes field) {
  const std::string_view text = as_text(field);
  return text.substr(0, text.find('\0'));
}

std::optional<size_t> whole_number(std::string_view text, int base) {
  size_t value;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc{} || end != text.data() + text.size() || value > kMaxSize) return {};
  return value;
}

// Octal digits between spaces or, after a byte of 0x80, base 256.
std::optional<size_t> number(Bytes field) {
  if (field[0] == 0x80) {
    size_t value = 0;
    for (const uint8_t byte : field.subspan(1)) {
      if (value >= kMaxSize >> 8) return {};
      value = value << 8 | byte;
    }
    return value;
  }
  const std::string_view text = until_nul(field);
  const size_t first = text.find_first_not_of(' ');
  if (first == text.npos) return 0;
  return whole_number(text.substr(first, text.find_last_not_of(' ') + 1 - first), 8);
}

size_t sum_of(Block block) {
  // Half a block cannot overflow 16 bits, and such sums vectorise well.
  uint16_t front = 0, back = 0;
  for (size_t at = 0; at < kBlockBytes / 2; ++at) {
    front += block[at];
    back += block[at + kBlockBytes / 2];
  }
  return size_t{front} + back;
}

// The sum counts its own field as spaces. Some old writers added signed bytes.
bool checksum_holds(Block block, size_t sum) {
  const Bytes field = block.subspan(kChecksum, 8);
  const auto stated = number(field);
  sum += 8 * ' ' - std::accumulate(field.begin(), field.end(), size_t{0});
  if (!stated || *stated == sum) return stated.has_value();
  return *stated + 256 * std::ranges::count_if(block, [](uint8_t c) { return c >= 0x80; }) == sum;
}

size_t padded(size_t size) { return (size + kBlockBytes - 1) / kBlockBytes * kBlockBytes; }

// Each record is "length key=value\n", where the length counts all of it.
bool read_pax(std::string_view text, Member& member, std::optional<size_t>& size) {
  while (!text.empty() && text[0] != '\0') {
    const size_t space = text.find(' '),
                 length = whole_number(text.substr(0, space), 10).value_or(0);
    const size_t equals = text.substr(0, length).find('=');
    if (length > text.size() || equals == text.npos || text[length - 1] != '\n') return false;
    const std::string_view key = text.substr(space + 1, equals - space - 1);
    const std::string_view value = text.substr(equals + 1, length - equals - 2);
    if (key == "GNU.sparse.name" ||
        (key == "path" && !(member.is_sparse && member.has_long_name))) {
      member.path = value;
      member.has_long_name = true;
    }
    if (key == "size" && !(size = whole_number(value, 10))) return false;
    member.is_sparse |= key.starts_with("GNU.sparse.");
    text.remove_prefix(length);
  }
  return true;
}

void read_path(Block block, std::string& path) {
  path.clear();
  // GNU's magic ends in spaces, and it keeps times where POSIX has the prefix.
  if (block[kPrefix] && as_text(block.subspan(kMagic, 6)) == "ustar\0"sv) {
    path.append(until_nul(block.subspan(kPrefix, 155))).push_back('/');
  }
  path.append(until_nul(block.first(100)));
}

}  // namespace

Found read_member(Bytes data, size_t start, Member& member) {
  std::optional<size_t> stated_size;
  member.is_sparse = member.has_long_name = false;
  for (member.header = start;; member.header = member.end) {
    member.end = member.content = member.header + kBlockBytes;
    if (member.end > data.size()) return Found::kShort;
    const Block block = data.subspan(member.header).first<kBlockBytes>();
    const size_t sum = sum_of(block);
    if (sum == 0 && member.header == start) return Found::kZeros;
    const auto size = number(block.subspan(kSize, 12));
    if (!size || !checksum_holds(block, sum)) return Found::kBadHeader;

    const char type = block[kType];
    if (type == 'x' || type == 'X' || type == 'L' || type == 'K') {
      member.end += padded(*size);
      if (member.end - start > kMaxExtensionBytes) return Found::kBadExtension;
      if (member.end > data.size()) return Found::kShort;
      const Bytes content = data.subspan(member.content, *size);
      if (type == 'L') {
        member.path = until_nul(content);
        member.has_long_name = true;
      } else if (type != 'K' && !read_pax(as_text(content), member, stated_size)) {
        return Found::kBadExtension;
      }
      continue;
    }

    member.is_sparse |= type == 'S';
    for (bool has_map = type == 'S' && block[kHasMap]; has_map;) {
      member.end = member.content += kBlockBytes;
      if (member.end - start > kMaxExtensionBytes) return Found::kBadExtension;
      if (member.end > data.size()) return Found::kShort;
      has_map = data[member.end - kBlockBytes + kHasMoreMap];
    }
    if (!member.has_long_name) read_path(block, member.path);
    member.is_file = type == '0' || type == '\0' || type == '7' || type == 'S';
    // Links, devices, folders and pipes have no content, whatever size they state.
    member.size = type >= '1' && type <= '6' ? 0 : stated_size.value_or(*size);
    member.end = member.content + padded(member.size);
    return Found::kMember;
  }
}

std::optional<size_t> find_header(Bytes data) {
  const std::string_view text = as_text(data);
  for (size_t at = kMagic; (at = text.find("ustar", at)) != text.npos; ++at) {
    if (at - kMagic + kBlockBytes > data.size()) break;
    const Block block = data.subspan(at - kMagic).first<kBlockBytes>();
    if (checksum_holds(block, sum_of(block))) return at - kMagic;
  }
  return {};
}

}  // namespace recordfeed::tar
