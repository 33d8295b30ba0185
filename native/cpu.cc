#include "cpu.h"

#include <cstdlib>

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace recordfeed {
namespace {

Kernels choose_kernels() {
  const char* portable = std::getenv("RECORDFEED_PORTABLE");
  const std::vector<Kernels> supported = supported_kernels();
  return portable && std::string_view(portable) == "1" ? supported.front() : supported.back();
}

}  // namespace

std::vector<Kernels> supported_kernels() {
  Kernels best = {"portable", portable::crc32c, portable::decode_varints, portable::highway_hash};
  std::vector<Kernels> found = {best};
  [[maybe_unused]] const auto add = [&](const char* name) { found.emplace_back(best).name = name; };
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("sse4.2") || !__builtin_cpu_supports("pclmul")) return found;
  best.crc32c = x86::crc32c_sse42;
  add("sse4.2");
  if (!__builtin_cpu_supports("avx2")) return found;
  best.decode_varints = x86::decode_varints_avx2;
  best.highway_hash_parts = x86::highway_hash_avx2;
  best.rows = &image::kAvx2Rows;
  add("avx2");
  if (!__builtin_cpu_supports("vpclmulqdq")) return found;
  best.crc32c = x86::crc32c_vpclmul;
  add("avx2+vpclmul");
  // Every processor with VBMI2 has the rest that these kernels use, and runs it at full clock.
  if (!__builtin_cpu_supports("avx512vbmi2")) return found;
  best.crc32c = x86::crc32c_avx512;
  best.decode_varints = x86::decode_varints_avx512;
  add("avx512");
#elif defined(__aarch64__) && (defined(__linux__) || defined(__APPLE__))
  best.decode_varints = arm::decode_varints;
  best.highway_hash_parts = arm::highway_hash;
  best.rows = &image::kNeonRows;
  add("neon");
#if defined(__linux__)  // Every Apple processor has both.
  if (!(getauxval(AT_HWCAP) & HWCAP_CRC32) || !(getauxval(AT_HWCAP) & HWCAP_PMULL)) return found;
#endif
  best.crc32c = arm::crc32c;
  add("neon+crc");
#endif
  return found;
}

const Kernels kernels = choose_kernels();

}  // namespace recordfeed
