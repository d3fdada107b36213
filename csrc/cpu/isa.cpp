#include "cpu/isa.h"

#include <cstdlib>
#include <string_view>

namespace ext::cpu {
namespace {

// ATen's own choice is not reused: it obeys the variable even on a processor that lacks the set.
Isa widest_allowed_isa() {
#ifdef EXT_HAS_AVX_LOOPS
  const char* setting = std::getenv("ATEN_CPU_CAPABILITY");
  const std::string_view limit = setting ? setting : "";
  if (limit != "default" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("f16c")) {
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
