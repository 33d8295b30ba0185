// The permutations behind a shuffle.
#include "binding.h"
#include "permutation.h"

namespace recordfeed {

void bind_permutations(nb::module_& m) {
  m.def(
      "permute",
      [](IntArray positions, int64_t size, uint64_t key) {
        Buffer out(positions.nbytes());
        without_gil(8 * positions.nbytes(),
                    [&] { permute(ints(positions), size, key, out.data<int64_t>()); });
        return to_numpy<int64_t>(std::move(out), positions.size());
      },
      "positions"_a, "size"_a, "key"_a);
  m.def(
      "shuffled",
      [](size_t size, uint64_t key) {
        if (size >> 56) throw std::bad_alloc();
        Buffer out(size * sizeof(int64_t));
        without_gil(out.capacity(), [&] { shuffle(key, {out.data<int64_t>(), size}); });
        return to_numpy<int64_t>(std::move(out), size);
      },
      "size"_a, "key"_a);
}

}  // namespace recordfeed
