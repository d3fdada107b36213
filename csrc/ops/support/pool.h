// The allocator of CPU outputs. Fresh memory costs more in page faults than a copy into it does, so
// large outputs get huge pages, and are kept for reuse when they are freed.
#pragma once

#include <c10/core/Allocator.h>

#include "common/export.h"

namespace ext::pool {

// Requests that the pool does not handle go to the process's CPU allocator. The first call reads
// TORCH_EXT_POOL_MB, unless set_bound has been called.
c10::Allocator* output_allocator();

// Sets how many bytes of freed outputs the pool may keep.
EXT_EXPORT void set_bound(size_t bytes);

// The bound that TORCH_EXT_POOL_MB asks for, in bytes. A bad value is a ValueError.
EXT_EXPORT size_t bound_from_environment();

// Returns the freed outputs to the system, and says whether there were any.
EXT_EXPORT bool empty();

}  // namespace ext::pool
