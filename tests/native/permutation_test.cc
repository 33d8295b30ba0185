// The values that test_permutation.py pins, checked on the platforms that run no Python.
#include "permutation.h"

#include "check.h"

namespace recordfeed {

TEST(permutations_are_the_same_on_every_platform) {
  std::vector<int64_t> out(10);
  shuffle(~uint64_t{0}, out);
  CHECK(out == std::vector<int64_t>{3, 4, 5, 2, 1, 9, 6, 7, 8, 0});
  out.resize(5);
  permute(std::vector<int64_t>{0, 1, 2, 3, 4}, 5000, 1, out.data());
  CHECK(out == std::vector<int64_t>{1597, 284, 293, 4199, 2686});
}

}  // namespace recordfeed
