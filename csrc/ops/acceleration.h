// Overrides the CPU kernels of aten::stack, cat, index_select and clone with ours.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "common/export.h"

namespace ext::acceleration {

// The first call that enables acceleration registers the kernels permanently. Later calls only set
// a flag, which is safe while operators run on other threads. Returns the previous setting.
EXT_EXPORT bool set_enabled(bool enabled);

struct Tally {
  std::atomic<int64_t> calls, bytes;  // the bytes are those of the results
};

// The calls of one operator while acceleration was on: those that our kernel ran (`served`), and
// those passed on to ATen (`declined`).
struct Counts {
  const char* name;
  Tally served, declined;
};

EXT_EXPORT const std::array<Counts, 4>& counts();

}  // namespace ext::acceleration
