// Converts a `fill` argument to the bytes of an element.
#pragma once

#include <ATen/core/Tensor.h>

#include "common/export.h"
#include "plans/segments.h"

namespace ext {

// Raises if an integer dtype cannot hold the number exactly, or if it would overflow a
// floating-point dtype. A non-numeric dtype, such as a bits type, accepts only 0.
EXT_EXPORT Fill plan_fill(const char* op, const at::Scalar& fill, at::ScalarType dtype);

}  // namespace ext
