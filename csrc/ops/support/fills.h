// Turns a `fill` argument into an element.
#pragma once

#include <ATen/core/Tensor.h>

#include "common/export.h"
#include "plans/segments.h"

namespace ext {

// Refuses a number that an integer dtype cannot hold exactly, or that a real one would overflow on.
// A dtype whose elements are no numbers takes only 0.
EXT_EXPORT Fill plan_fill(const char* op, const at::Scalar& fill, at::ScalarType dtype);

}  // namespace ext
