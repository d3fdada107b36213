#include "cpu/isa.h"

#ifdef EXT_HAS_AVX_LOOPS
#include <cpuid.h>
#endif

#include <cstdlib>
#include <string_view>

namespace ext::cpu {
namespace {

#ifdef EXT_HAS_AVX_LOOPS
// Older versions of clang do not know this name in __builtin_cpu_supports.
bool has_f16c() {
  unsigned eax, ebx, ecx, edx;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}
#endif

// ATen's own choice is not reused, because ATen obeys ATEN_CPU_CAPABILITY even on a processor that
// lacks the requested instruction set.
Isa widest_allowed_isa() {
#ifdef EXT_HAS_AVX_LOOPS
  const char* setting = std::getenv("ATEN_CPU_CAPABILITY");
  const std::string_view limit = setting ? setting : "";
  if (limit != "default" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      has_f16c()) {
    const bool has_avx512 =
        __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return has_avx512 && limit != "avx2" ? Isa::kAvx512 : Isa::kAvx2;
  }
#endif
  return Isa::kBaseline;
}

}  // namespace

// The environment is read once, so that all tables agree even if it changes later.
Isa detect_isa() {
  static const Isa isa = widest_allowed_isa();
  return isa;
}

const char* isa_name() {
  return loops().isa;
}

}  // namespace ext::cpu
