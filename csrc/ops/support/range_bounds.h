// The checks that range and ranges share. A "bound" is a start, an end or a step. The checks run on
// the host, and all error messages about the values of bounds come from here.
#pragma once

#include <array>

#include "common/export.h"
#include "common/range_length.h"
#include "ops/support/checks.h"
#include "plans/ranges.h"

namespace ext {

// A start, end or step that the host has read.
struct Bound {
  ArgName arg;
  bool integral;
  int64_t integer;  // only if `integral`
  FloatBound floating;
};

bool is_bound_dtype(at::ScalarType dtype);

// Returns the common device of `tensor` and the bounds before it, which are on `so_far`. Start with
// the CPU. A GPU takes precedence over the CPU, and two different GPUs are an error.
at::Device common_device(const char* op, ArgName arg, const at::Tensor& tensor, at::Device so_far);

// The result's dtype for bounds of these dtypes, if the caller gives no `dtype`.
EXT_EXPORT at::ScalarType default_range_dtype(const std::array<at::ScalarType, 3>& bounds);

RangeType range_type(const char* op, at::ScalarType dtype);

// Reads a bound from host memory. Raises if it is not finite, or is an integer beyond int64.
Bound read_bound(const char* op, ArgName arg, at::ScalarType dtype, const char* address);

// Checks start, end and step, and returns a plan that lacks only the output pointer. Errors name
// `row` unless it is negative.
RangePlan plan_range(const char* op, const std::array<Bound, 3>& bounds, at::ScalarType dtype,
                     int64_t row = -1);

// The shortest text that reads back as the same double.
std::string format_double(double value);

}  // namespace ext
