// The allocators that put CPU tensors in the arena. Fresh memory costs more in page faults than a
// copy into it does, and glibc returns large blocks to the system as soon as they are freed.
//
// Our own large outputs always use the arena. While `accelerate` is on, every large tensor does.
#pragma once

#include <c10/core/Allocator.h>

#include <optional>

#include "common/export.h"
#include "memory/arena.h"

namespace ext::memory {

// For our outputs. Unless a bound has been set, the first call applies TORCH_EXT_POOL_MB.
c10::Allocator* output_allocator();

// The first call that enables it becomes the process's CPU allocator, for good, unless the program
// has set its own. Later calls only switch a flag, and blocks may outlive that.
void serve_all_tensors(bool enabled);

// Sets the most bytes of freed memory that are kept. Without a value, each mode has its default.
EXT_EXPORT void set_bound(std::optional<size_t> bytes);

// The bound that TORCH_EXT_POOL_MB asks for, if it is set. A bad value is a ValueError.
EXT_EXPORT std::optional<size_t> bound_from_environment();

// Returns the kept memory to the system, and says whether there was any.
EXT_EXPORT bool empty_cache();

EXT_EXPORT Arena::Usage usage();

}  // namespace ext::memory
