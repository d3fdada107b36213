#pragma once

#include <c10/core/ScalarType.h>

#include <array>

namespace ext {

// The dtype of a range whose bounds have these dtypes, if none is asked for.
c10::ScalarType default_range_dtype(const std::array<c10::ScalarType, 3>& bounds);

}  // namespace ext
