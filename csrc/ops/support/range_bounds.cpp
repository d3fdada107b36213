#include "ops/support/range_bounds.h"

#include <ATen/Dispatch_v2.h>

#include <charconv>
#include <limits>

#include "common/range_element.h"
#include "plans/ranges.h"

namespace ext {
namespace {

std::string bound_text(const Bound& bound) {
  return bound.integral ? std::to_string(bound.integer) : format_double(bound.floating.high);
}

template <class T>
Bound read_bound_as(const char* op, ArgName arg, const char* address) {
  const T value = load_element<T>(address);
  if constexpr (std::is_integral_v<T>) {
    TORCH_CHECK(std::in_range<int64_t>(value), op, ": ", arg, " is ", value,
                ", which does not fit int64");
    return {arg, true, static_cast<int64_t>(value), integer_bound(value)};
  } else {
    const double real = static_cast<double>(value);
    TORCH_CHECK(std::isfinite(real), op, ": ", arg, " is ", real, "; it must be finite");
    using Limits = std::numeric_limits<T>;
    return {arg, false, 0, floating_bound(real, Limits::digits, Limits::min_exponent)};
  }
}

// A range is monotonic, so it is enough to check its first and last elements.
void check_elements_fit(const char* op, const RangePlan& plan, at::ScalarType dtype, int64_t row) {
  for (const int64_t i : {int64_t{0}, plan.length - 1}) {
    const int64_t integer = integer_element(plan.integer_start, plan.integer_step, i);
    const double real = float_element(plan.float_start, plan.float_step, i);
    TORCH_CHECK(plan.integral ? fits(integer, plan.type) : fits(real, plan.type), op, ": element ",
                i, row < 0 ? "" : c10::str(" of row ", row), " is ",
                plan.integral ? std::to_string(integer) : format_double(real),
                ", which does not fit ", dtype_name(dtype));
  }
}

}  // namespace

std::string format_double(double value) {
  char text[32];
  return {text, std::to_chars(text, text + sizeof(text), value).ptr};
}

bool is_bound_dtype(at::ScalarType dtype) {
  return at::isIntegralType(dtype, /*includeBool=*/false) ||
         (at::isFloatingType(dtype) && dtype != at::ScalarType::Float4_e2m1fn_x2);
}

at::Device common_device(const char* op, ArgName arg, const at::Tensor& tensor, at::Device so_far) {
  if (so_far.is_cpu()) return tensor.device();
  TORCH_CHECK(tensor.is_cpu() || tensor.device() == so_far, op, ": ", arg, " is on ",
              tensor.device(), "; it must be on cpu or ", so_far);
  return so_far;
}

at::ScalarType default_range_dtype(const std::array<at::ScalarType, 3>& bounds) {
  at::ScalarType dtype = at::kLong;
  for (const at::ScalarType bound : bounds) {
    if (!at::isFloatingType(bound)) continue;
    // float8 has no type promotion. range_type raises for it later.
    if (c10::elementSize(bound) == 1) return bound;
    dtype = c10::promoteTypes(dtype, bound);
  }
  return dtype;
}

RangeType range_type(const char* op, at::ScalarType dtype) {
  switch (dtype) {
    case at::kInt:
      return RangeType::kInt32;
    case at::kLong:
      return RangeType::kInt64;
    case at::kHalf:
      return RangeType::kHalf;
    case at::kBFloat16:
      return RangeType::kBFloat16;
    case at::kFloat:
      return RangeType::kFloat;
    case at::kDouble:
      return RangeType::kDouble;
    default:
      TORCH_CHECK(false, op, ": dtype is ", dtype_name(dtype),
                  "; it must be int32, int64, float16, bfloat16, float32 or float64");
  }
}

Bound read_bound(const char* op, ArgName arg, at::ScalarType dtype, const char* address) {
  return AT_DISPATCH_V2(dtype, "ext::range",
                        AT_WRAP([&] { return read_bound_as<scalar_t>(op, arg, address); }),
                        AT_EXPAND(AT_ALL_TYPES), AT_EXPAND(AT_BAREBONES_UNSIGNED_TYPES),
                        AT_EXPAND(AT_FLOAT8_TYPES), at::kHalf, at::kBFloat16);
}

RangePlan plan_range(const char* op, const std::array<Bound, 3>& bounds, at::ScalarType dtype,
                     int64_t row) {
  const auto& [start, end, step] = bounds;
  const RangeType type = range_type(op, dtype);
  TORCH_CHECK(step.floating.high != 0, op, ": ", step.arg,
              " is 0; it must be positive or negative");
  for (const Bound* bound : {&start, &end, &step}) {
    TORCH_CHECK(at::isFloatingType(dtype) || bound->floating.ulp == 0, op, ": ", bound->arg, " is ",
                bound_text(*bound), "; it must be a whole number when dtype is ",
                dtype_name(dtype));
  }
  const bool integral = start.integral && end.integral && step.integral;
  const uint64_t length = integral
                              ? integer_range_length(start.integer, end.integer, step.integer)
                              : float_range_length(start.floating, end.floating, step.floating);
  TORCH_CHECK(length <= kMaxRangeLength, op, ": ", row < 0 ? "" : c10::str("in row ", row, ", "),
              "start ", bound_text(start), ", end ", bound_text(end), " and step ",
              bound_text(step), " give more than the ", kMaxRangeLength, " elements allowed");

  const RangePlan plan{.out = nullptr,
                       .length = static_cast<int64_t>(length),
                       .type = type,
                       .integral = integral,
                       .integer_start = start.integer,
                       .integer_step = step.integer,
                       .float_start = start.floating.high,
                       .float_step = step.floating.high};
  if (length > 0) check_elements_fit(op, plan, dtype, row);
  return plan;
}

}  // namespace ext
