// `accelerate`: runs some of ATen's own CPU operators on our kernels, and its tensors in our arena.
#pragma once

#include <cstdint>
#include <vector>

#include "common/export.h"

namespace ext::acceleration {

// The first call that enables it registers with the dispatcher, for good. Later calls only set a
// flag, which is safe beside running calls. Returns the previous setting.
EXT_EXPORT bool set_enabled(bool enabled);

// The calls of one operator while acceleration was on, and the bytes of their results.
struct Counts {
  const char* name;
  int64_t served_calls, served_bytes, declined_calls, declined_bytes;
};

EXT_EXPORT std::vector<Counts> counts();

}  // namespace ext::acceleration
