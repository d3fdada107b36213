// Tests whether two elements of one tensor share memory.
#pragma once

#include <c10/util/ArrayRef.h>

#include <optional>
#include <string>

#include "common/export.h"

namespace ext {

// Returns nullopt if a tensor with this layout is safe to write, or else the error text that
// follows the tensor's name. ATen's check detects only zero strides. This one is exact, except that
// it also rejects a layout that its search cannot decide within a limit.
EXT_EXPORT std::optional<std::string> overlap_error(c10::IntArrayRef sizes,
                                                    c10::IntArrayRef strides);

}  // namespace ext
