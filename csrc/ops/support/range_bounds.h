// The host's side of the rules that range and ranges share, with the errors in full.
#pragma once

#include <array>

#include "common/range_length.h"
#include "ops/support/checks.h"
#include "plans/ranges.h"

namespace ext {

struct Bound {
  Arg arg;
  bool integral;
  int64_t integer;  // only if `integral`
  RealBound real;
};

bool is_bound_dtype(at::ScalarType dtype);

// Moves `home` to the tensor's GPU, and refuses a second one. It starts as the CPU.
void join_home(const char* op, Arg arg, const at::Tensor& tensor, at::Device& home);

// The dtype of a range whose bounds have these dtypes, if none is asked for.
at::ScalarType default_range_dtype(const std::array<at::ScalarType, 3>& bounds);

RangeType range_type(const char* op, at::ScalarType dtype);

// Refuses one that is not finite or does not fit int64.
Bound read_bound(const char* op, Arg arg, at::ScalarType dtype, const char* address);

// Everything but the output. `row` is for the errors of ranges.
RangePlan plan_range(const char* op, const std::array<Bound, 3>& bounds, at::ScalarType dtype,
                     int64_t row = -1);

// The shortest text that reads back as the same double.
std::string real_text(double value);

}  // namespace ext
