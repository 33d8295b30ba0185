// Any bytes, as a JPEG with any crop, are decoded or declined, in bounds and with no leak.
#include "image/jpeg.h"

#include "check.h"
#include "image/plan.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace recordfeed;
  using namespace recordfeed::image;
  CHECK(jpeg_library());
  if (size < 4) return 0;
  const Size sides = {data[0] % 40 + 1, data[1] % 40 + 1};
  const Output output = {sides, data[2] & 1 ? 1 : 3, bool(data[2] & 2), bool(data[2] & 4), {}, {}};
  const Plan plan = {RandomCrop{0, 1, 0.01, 100}, 0.5, output, 1 << 18};
  const Bytes file(data + 4, size - 4);
  const uint64_t keys[] = {data[3], data[3] + 256u};
  const size_t rows[] = {0, 1};
  std::vector<uint8_t> together(2 * output.bytes()), apart(together);
  if (!plan.decode(file, rows, keys, together.data())) return 0;
  // An image must not depend on which others share its decode.
  for (const size_t& row : rows) CHECK(plan.decode(file, {&row, 1}, keys, apart.data()));
  CHECK(together == apart);
  return 0;
}
