// Whether two elements of one tensor share memory.
#pragma once

#include <c10/util/ArrayRef.h>

#include <optional>
#include <string>

#include "common/export.h"

namespace ext {

// Why a tensor with this layout must not be written, as the text that follows its name in an
// error. Exact, where ATen's check sees only a zero stride, unless the search reaches its limit.
EXT_EXPORT std::optional<std::string> overlap_refusal(c10::IntArrayRef sizes,
                                                      c10::IntArrayRef strides);

}  // namespace ext
