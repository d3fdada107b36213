// The path of stack and unbind_copy for every layout and mix of types.
#pragma once

#include "plans/copy.h"

namespace ext::cpu {

// `run` is the adjacent bytes that a slice has in the whole.
void copy_slices_in_tiles(const SlicePlan& plan, int64_t run, bool to_whole);

}  // namespace ext::cpu
