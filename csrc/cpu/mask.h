// The serial loops over masks.
#pragma once

#include "plans/mask.h"

namespace ext::cpu {

struct MaskLoops {
  decltype(&cpu::count_true) count_true;
  decltype(&cpu::list_true) list_true;
  decltype(&cpu::fill_where) fill_where;

  static const MaskLoops baseline, avx2, avx512;
};

}  // namespace ext::cpu
