// The checks of bounds that range and ranges share. They run on the host, and word the errors.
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
  RealBound real;
};

bool is_bound_dtype(at::ScalarType dtype);

// The device that bounds are read on, given one more of them: `so_far`, which starts as the CPU, or
// the tensor's GPU. Refuses a second GPU.
at::Device common_device(const char* op, ArgName arg, const at::Tensor& tensor, at::Device so_far);

// The dtype of a range whose bounds have these dtypes, if none is asked for.
EXT_EXPORT at::ScalarType default_range_dtype(const std::array<at::ScalarType, 3>& bounds);

RangeType range_type(const char* op, at::ScalarType dtype);

// Reads host memory. Refuses a bound that is not finite or does not fit int64.
Bound read_bound(const char* op, ArgName arg, at::ScalarType dtype, const char* address);

// Checks start, end and step, and plans all but the output pointer. Errors name `row`, if given.
RangePlan plan_range(const char* op, const std::array<Bound, 3>& bounds, at::ScalarType dtype,
                     int64_t row = -1);

// The shortest text that reads back as the same double.
std::string real_text(double value);

}  // namespace ext
