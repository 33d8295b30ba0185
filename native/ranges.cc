#include "ranges.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <stdexcept>
#include <system_error>
#include <utility>

namespace recordfeed {
namespace {

constexpr size_t kMaxReadBytes = 1 << 30;  // macOS refuses 2 GiB or more.

size_t read_range(int fd, int64_t start, std::span<uint8_t> out) {
  size_t done = 0;
  while (done < out.size()) {
    const size_t wanted = std::min(out.size() - done, kMaxReadBytes);
    const ssize_t got = pread(fd, out.data() + done, wanted, start + done);
    if (got == 0) break;
    if (got > 0) done += got;
    if (got < 0 && errno != EINTR) throw std::system_error(errno, std::generic_category());
  }
  return done;
}

}  // namespace

size_t read_ranges(int fd, Ints starts, Ints stops, std::span<uint8_t> out) {
  if (starts.size() != stops.size()) throw std::invalid_argument("Each start needs a stop.");
  size_t done = 0;
  for (size_t i = 0; i < starts.size(); ++i) {
    const int64_t start = starts[i];
    while (i + 1 < starts.size() && starts[i + 1] == stops[i]) ++i;
    if (start < 0 || stops[i] < start ||
        !std::cmp_less_equal(stops[i] - start, out.size() - done)) {
      throw std::invalid_argument("The ranges must run forward and fit the output.");
    }
    const size_t wanted = stops[i] - start, got = read_range(fd, start, out.subspan(done, wanted));
    done += got;
    if (got < wanted) break;
  }
  return done;
}

}  // namespace recordfeed
