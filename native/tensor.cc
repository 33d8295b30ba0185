#include "tensor.h"

#include <stdexcept>

#include "cpu.h"
#include "wire.h"

namespace recordfeed {
namespace {

enum Field : uint32_t {
  kNoField = 0,
  kDtype = 1,
  kShape = 2,
  kContent = 4,
  kFloats = 5,
  kDoubles = 6,
  kInt32s = 7,
  kStrings = 8,
  kComplex64s = 9,
  kInt64s = 10,
  kBools = 11,
  kComplex128s = 12,
  kHalves = 13,
  kUint32s = 16,
  kUint64s = 17,
};

// By DataType number. Narrow and quantized integers go as int32, and bfloat16 as half.
constexpr Field kFieldOfDtype[] = {
    kNoField,    kFloats, kDoubles,     kInt32s, kInt32s,  kInt32s,  kInt32s,  kStrings,
    kComplex64s, kInt64s, kBools,       kInt32s, kInt32s,  kInt32s,  kHalves,  kInt32s,
    kInt32s,     kInt32s, kComplex128s, kHalves, kNoField, kNoField, kUint32s, kUint64s};

void require(bool holds) {
  if (!holds) throw std::invalid_argument("The bytes are not a serialized tensor.");
}

// How one value of a typed field is written; nothing for any other field.
std::optional<WireType> value_type(uint32_t field) {
  switch (field) {
    case kFloats:
    case kComplex64s:
      return kFixed32;
    case kDoubles:
    case kComplex128s:
      return kFixed64;
    case kStrings:
      return kSized;
    case kInt32s:
    case kInt64s:
    case kBools:
    case kHalves:
    case kUint32s:
    case kUint64s:
      return kVarint;
    default:
      return std::nullopt;
  }
}

int64_t number(Bytes varint) {
  uint64_t value;
  read_varint(varint.data(), end_of(varint), value);
  return static_cast<int64_t>(value);
}

int64_t read_dimension(Bytes message) {
  int64_t size = 0;
  Fields fields(message, 2);
  while (fields.next()) {
    if (fields.tag() == tag(1, kVarint)) size = number(fields.value());
  }
  require(fields.ok());
  return size;
}

void merge_shape(Bytes message, std::vector<int64_t>& shape, bool& unknown_rank) {
  Fields fields(message, 1);
  while (fields.next()) {
    if (fields.tag() == tag(2)) shape.push_back(read_dimension(fields.value()));
    if (fields.tag() == tag(3, kVarint)) unknown_rank = number(fields.value()) != 0;
  }
  require(fields.ok());
}

// Whether the field at hand is a run of a typed field. Throws if that is malformed.
bool is_run(const Fields& fields) {
  const auto type = value_type(fields.tag() >> 3);
  if (!type || ((fields.tag() & 7) != *type && (fields.tag() & 7) != kSized)) return false;
  if (type == kVarint) require(count_varints(fields.value()).has_value());
  if (type == kFixed32) require(fields.value().size() % 4 == 0);
  if (type == kFixed64) require(fields.value().size() % 8 == 0);
  return true;
}

template <typename T>
std::vector<T> read_floats(std::span<const Bytes> runs) {
  std::vector<T> values;
  for (const Bytes run : runs) {
    const size_t first = values.size();
    values.resize(first + run.size() / sizeof(T));
    copy(run, reinterpret_cast<uint8_t*>(values.data() + first));
  }
  return values;
}

std::vector<int64_t> read_integers(std::span<const Bytes> runs, Field field) {
  std::vector<int64_t> values;
  for (const Bytes run : runs) {
    const size_t first = values.size();
    values.resize(first + count_varints(run).value_or(0));
    kernels.decode_varints(run, std::span(values).subspan(first));
  }
  for (int64_t& value : values) {
    if (field == kInt32s || field == kHalves) value = static_cast<int32_t>(value);
    if (field == kUint32s) value = static_cast<uint32_t>(value);
    if (field == kBools) value = value != 0;
  }
  return values;
}

// A second pass, since the dtype may come after the values.
void read_values(Bytes payload, Tensor& tensor) {
  const size_t dtype = static_cast<uint32_t>(tensor.dtype);
  const Field field = dtype < std::size(kFieldOfDtype) ? kFieldOfDtype[dtype] : kNoField;
  std::vector<Bytes> runs;
  for (Fields fields(payload, 0); fields.next();) {
    if (is_run(fields) && fields.tag() >> 3 == field) runs.push_back(fields.value());
  }
  switch (value_type(field).value_or(kVarint)) {
    case kFixed32:
      tensor.values = read_floats<float>(runs);
      break;
    case kFixed64:
      tensor.values = read_floats<double>(runs);
      break;
    case kSized:
      tensor.values = std::move(runs);
      break;
    default:
      tensor.values = read_integers(runs, field);
  }
  if (std::visit([](const auto& values) { return !values.empty(); }, tensor.values)) {
    tensor.field = field;
  }
}

}  // namespace

Tensor parse_tensor(Bytes payload) {
  Tensor tensor;
  bool unknown = false;
  Fields fields(payload, 0);
  while (fields.next()) {
    if (fields.tag() == tag(kDtype, kVarint)) tensor.dtype = number(fields.value());
    if (fields.tag() == tag(kShape)) merge_shape(fields.value(), tensor.shape, unknown);
    if (fields.tag() == tag(kContent)) tensor.content = fields.value();
  }
  require(fields.ok());
  for (const int64_t size : tensor.shape) unknown |= size < 0;
  if (unknown) throw std::invalid_argument("The serialized tensor has an unknown shape.");
  read_values(payload, tensor);
  return tensor;
}

}  // namespace recordfeed
