#include "backend/cpu/amx/amx.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "base/error.h"

namespace estafet::cpu::amx {

bool processor_has_it() {
  constexpr unsigned kExtendedFeatures = 7;
  constexpr unsigned kTileFeatures = bit_AMXTILE | bit_AMXBF16 | bit_AMXINT8;
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  __get_cpuid_count(kExtendedFeatures, 0, &eax, &ebx, &ecx, &edx);
  // The first subleaf's eax is the number of the last.
  if ((edx & kTileFeatures) != kTileFeatures || (ecx & bit_AVX512VNNI) == 0 || eax < 1) return false;
  __get_cpuid_count(kExtendedFeatures, 1, &eax, &ebx, &ecx, &edx);
  return (eax & bit_AVX512BF16) != 0;
}

// The tiles add 8 KiB to a signal's frame. Linux refuses them if a thread's signal stack could not hold that, and
// afterwards refuses such stacks. The permission covers every thread, and asking again does no harm.
std::string request_tiles() {
  constexpr int64_t kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM, which older headers lack
  constexpr int64_t kTileData = 18;
  if (syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0) return {};
  if (errno == ENOSPC) return "a library has set up a signal stack that is too small for the tiles";
  return fmt::format("the system does not grant the tiles ({}), which takes Linux 5.16 or later", system_error_text());
}

}  // namespace estafet::cpu::amx
#endif
