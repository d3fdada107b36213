// The allocator of CPU outputs. Fresh memory costs more in page faults than a copy into it does, so
// large outputs get huge pages, and are kept for reuse when they are freed.
#pragma once

#include <c10/core/Allocator.h>

namespace ext::pool {

// What it does not serve from the pool goes to the process's CPU allocator.
c10::Allocator* output_allocator();

// The most bytes that freed outputs may hold. It starts at 0.
void set_bound(size_t bytes);

// Returns the freed outputs to the system, and says whether there were any.
bool empty();

}  // namespace ext::pool
