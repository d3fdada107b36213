#include "cpu/isa.h"

#include <cstdlib>
#include <string_view>

namespace ext::cpu {
namespace {

// ATen's own choice is not reused: it obeys the variable even on a processor that lacks the set.
const Loops& choose_loops() {
#ifdef __x86_64__
  const char* setting = std::getenv("ATEN_CPU_CAPABILITY");
  const std::string_view limit = setting ? setting : "";
  if (limit != "default" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("f16c")) {
    const bool has_avx512 =
        __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return has_avx512 && limit != "avx2" ? avx512::kLoops : avx2::kLoops;
  }
#endif
  return baseline::kLoops;
}

}  // namespace

const Loops& loops() {
  static const Loops& chosen = choose_loops();
  return chosen;
}

}  // namespace ext::cpu
