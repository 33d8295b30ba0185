// Every path that this CPU can run gives what the portable one does.
#include <random>

#include "check.h"
#include "cpu.h"
#include "varint.h"

namespace recordfeed {

using Values = std::vector<int64_t>;

// In memory of the exact size, so that the sanitizer sees a read past it.
static std::vector<uint8_t> packed(const Values& values) {
  std::vector<uint8_t> bytes(values.size() * kMaxVarintBytes);
  uint8_t* end = bytes.data();
  for (const int64_t value : values) end = write_varint(value, end);
  return {bytes.data(), end};
}

static Values random_values(std::mt19937_64& random, size_t count, int most_bits) {
  Values values(count);
  for (int64_t& value : values) value = random() >> (63 - random() % most_bits);
  return values;
}

TEST(crc_matches_the_published_vectors) {
  for (const Kernels& path : supported_kernels()) {
    CHECK(path.crc32c({}) == 0);
    CHECK(path.crc32c(as_bytes("123456789")) == 0xe3069283);
    CHECK(path.crc32c(std::vector<uint8_t>(32)) == 0x8a9136aa);
  }
}

TEST(highway_hash_matches_the_reference_and_is_the_same_on_every_path) {
  std::vector<uint8_t> bytes(300);
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = i;
  for (const Kernels& path : supported_kernels()) {
    CHECK(path.highway_hash({}) == 0x72c3b1e9c0139fe1);
    CHECK(path.highway_hash(as_bytes("123456789")) == 0x9f82aade48e68459);
    CHECK(path.highway_hash(Bytes(bytes).first(20)) == 0xfbc84e6f3ddb64e3);
    CHECK(path.highway_hash(Bytes(bytes).first(63)) == 0xbea28b7a087e1493);
    for (size_t size = 0; size <= bytes.size(); ++size) {
      const Bytes data = Bytes(bytes).last(size);
      CHECK(path.highway_hash(data) == portable::highway_hash({&data, 1}));
      const size_t cut = data.size() / 64 * 32;
      CHECK(path.highway_hash(data) ==
            path.highway_hash_parts(std::array{data.first(cut), data.subspan(cut)}));
    }
  }
}

TEST(crc_is_the_same_on_every_path_at_every_size_and_alignment) {
  std::mt19937_64 random(1);
  std::vector<uint8_t> bytes(100'000);
  for (uint8_t& byte : bytes) byte = random();
  for (size_t size = 0; size < bytes.size(); size += size < 4200 ? 1 : size / 61) {
    const Bytes data = Bytes(bytes).last(size);
    const uint32_t expected = portable::crc32c(data);
    for (const Kernels& path : supported_kernels()) CHECK(path.crc32c(data) == expected);
  }
}

TEST(varints_of_every_size_decode_on_every_path) {
  std::mt19937_64 random(2);
  for (const int bits : {7, 8, 14, 15, 21, 28, 29, 35, 56, 64}) {
    for (size_t count = 1; count < 200; ++count) {
      const Values values = random_values(random, count, bits);
      const auto bytes = packed(values);
      CHECK(count_varints(bytes) == count);
      for (const Kernels& path : supported_kernels()) {
        for (const size_t room : {count, count + 40}) {
          Values out(room);
          CHECK(path.decode_varints(bytes, out) == out.data() + count);
          CHECK(std::equal(values.begin(), values.end(), out.begin()));
        }
        Values too_few(count - 1);
        CHECK(path.decode_varints(bytes, too_few) == nullptr);
      }
    }
  }
}

TEST(a_cut_or_eleven_byte_varint_is_refused_wherever_it_lies) {
  for (size_t before = 0; before < 100; ++before) {
    std::vector<uint8_t> cut(before + 1, 1), too_long(150, 1), longest(150, 1);
    cut.back() = 0x80;
    std::fill_n(too_long.begin() + before, 10, 0x80);
    std::fill_n(longest.begin() + before, 9, 0x80);
    CHECK(!count_varints(cut) && !count_varints(too_long) && count_varints(longest) == 141);
    for (const Kernels& path : supported_kernels()) {
      Values out(200);
      CHECK(!path.decode_varints(cut, out) && !path.decode_varints(too_long, out));
      CHECK(path.decode_varints(longest, out) == out.data() + 141 && out[before] == INT64_MIN);
    }
  }
}

}  // namespace recordfeed
