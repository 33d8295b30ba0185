// Protobuf's wire format, with the limits of its C++ parser.
#pragma once

#include "bytes.h"
#include "varint.h"

namespace recordfeed {

enum WireType : uint32_t { kVarint, kFixed64, kSized, kGroupStart, kGroupEnd, kFixed32 };

constexpr uint32_t tag(uint32_t number, WireType type = kSized) { return number << 3 | type; }

// Steps through the fields of one message:
//
//   Fields fields(message, depth);
//   while (fields.next()) use(fields.tag(), fields.value());
//   return fields.ok();
class Fields {
 public:
  // `depth` is the number of messages round this one.
  Fields(Bytes message, int depth) : at_(message.data()), end_(end_of(message)), depth_(depth) {}

  bool next() {
    if (at_ == end_) return false;
    ok_ = read_tag() && read_value();
    return ok_;
  }

  bool ok() const { return ok_; }
  uint32_t tag() const { return tag_; }

  // A sized field's content, or a number's own bytes. So an unpacked number reads as a packed
  // run of one.
  Bytes value() const { return value_; }

  Bytes rest() const { return {at_, end_}; }

 private:
  static constexpr int kMaxDepth = 100;

  // Tags and sizes may be padded to five bytes.
  bool read_short_varint(uint64_t& value) {
    if (at_ < end_ && *at_ < 0x80) {
      value = *at_++;
      return true;
    }
    at_ = read_varint(at_, end_ - at_ > 5 ? at_ + 5 : end_, value);
    return at_ != nullptr;
  }

  bool read_tag() {
    uint64_t value;
    if (!read_short_varint(value)) return false;
    tag_ = static_cast<uint32_t>(value);
    return tag_ >> 3 != 0;
  }

  bool take(size_t size) {
    if (size > static_cast<size_t>(end_ - at_)) return false;
    value_ = {at_, size};
    at_ += size;
    return true;
  }

  bool read_value() {
    uint64_t number;
    if ((tag_ & 7) == kSized) [[likely]] {
      return read_short_varint(number) && take(number);
    }
    switch (tag_ & 7) {
      case kVarint: {
        const uint8_t* after = read_varint(at_, end_, number);
        return after && take(after - at_);
      }
      case kFixed64:
        return take(8);
      case kFixed32:
        return take(4);
      case kGroupStart: {
        const auto size = group_size(rest(), tag_, depth_ + 1);
        return size && take(*size);
      }
      default:
        return false;
    }
  }

  // The bytes up to and including the tag that ends the group.
  static std::optional<size_t> group_size(Bytes rest, uint32_t start_tag, int depth);

  const uint8_t* at_;
  const uint8_t* end_;
  int depth_;
  bool ok_ = true;
  uint32_t tag_ = 0;
  Bytes value_;
};

}  // namespace recordfeed
