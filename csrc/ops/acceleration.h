// Has our kernels serve ATen's own stack, cat, index_select and clone on the CPU.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "common/export.h"

namespace ext::acceleration {

// The first call that enables it registers with the dispatcher, for good; later ones only set a
// flag, which is safe beside running calls. Returns the previous setting.
EXT_EXPORT bool set_enabled(bool enabled);

struct Tally {
  std::atomic<int64_t> calls, bytes;  // the bytes are those of the results
};

// What an operator was asked for while acceleration was on.
struct Counts {
  const char* name;
  Tally served, declined;
};

EXT_EXPORT const std::array<Counts, 4>& counts();

}  // namespace ext::acceleration
