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
  std::vector<Kernels> found = {
      {"portable", portable::crc32c, portable::decode_varints, portable::highway_hash}};
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("sse4.2") || !__builtin_cpu_supports("pclmul")) return found;
  found.push_back({"sse4.2", x86::crc32c_sse42, portable::decode_varints, portable::highway_hash});
  if (!__builtin_cpu_supports("avx2")) return found;
  found.push_back({"avx2", x86::crc32c_sse42, x86::decode_varints_avx2, x86::highway_hash_avx2,
                   &image::kAvx2Rows});
  if (!__builtin_cpu_supports("vpclmulqdq")) return found;
  found.push_back({"avx2+vpclmul", x86::crc32c_vpclmul, x86::decode_varints_avx2,
                   x86::highway_hash_avx2, &image::kAvx2Rows});
#elif defined(__aarch64__) && (defined(__linux__) || defined(__APPLE__))
  found.push_back(
      {"neon", portable::crc32c, arm::decode_varints, arm::highway_hash, &image::kNeonRows});
#if defined(__linux__)  // Every Apple processor has both.
  if (!(getauxval(AT_HWCAP) & HWCAP_CRC32) || !(getauxval(AT_HWCAP) & HWCAP_PMULL)) return found;
#endif
  found.push_back(
      {"neon+crc", arm::crc32c, arm::decode_varints, arm::highway_hash, &image::kNeonRows});
#endif
  return found;
}

const Kernels kernels = choose_kernels();

}  // namespace recordfeed
