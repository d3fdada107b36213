// Loads the start, end and step of one row of `ranges`, validates them, and computes the row's
// length. The CPU and CUDA kernels share this code.
#pragma once

#include "common/range_element.h"
#include "common/range_length.h"
#include "plans/ranges.h"

namespace ext {

// Stands for the length of a row that is invalid or too long. Sums of lengths saturate at this
// value, so they never overflow, and one bad row shows in the total.
inline constexpr uint64_t kImpossibleLength = kMaxRangeLength + 1;

EXT_PORTABLE uint64_t clamp_length(uint64_t length) {
  return length < kImpossibleLength ? length : kImpossibleLength;
}

EXT_PORTABLE const char* bound_address(const BoundColumn& column, int64_t row) {
  return column.data ? column.data + row * column.stride : column.constant;
}

// The column must have an integer type.
EXT_PORTABLE int64_t load_integer(const BoundColumn& column, int64_t row) {
  const char* address = bound_address(column, row);
  return column.type == BoundType::kInt32 ? load_element<int32_t>(address)
                                          : load_element<int64_t>(address);
}

EXT_PORTABLE double load_float(const BoundColumn& column, int64_t row) {
  if (column.type == BoundType::kFloat) return load_element<float>(bound_address(column, row));
  if (column.type == BoundType::kDouble) return load_element<double>(bound_address(column, row));
  return static_cast<double>(load_integer(column, row));
}

// Returns false if the bound is not finite, or is a uint64 that does not fit int64.
EXT_PORTABLE bool load_bound(const BoundColumn& column, int64_t row, FloatBound& bound) {
  if (column.type == BoundType::kFloat || column.type == BoundType::kDouble) {
    const double value = load_float(column, row);
    if (!is_finite(value)) return false;
    bound = floating_bound(value, column.digits, column.min_exponent);
    return true;
  }
  const int64_t value = load_integer(column, row);
  bound = integer_bound(value);
  return column.type != BoundType::kUInt64 || value >= 0;
}

enum class RowFault { kNone, kBadBound, kZeroStep, kFraction, kTooLong, kDoesNotFit };

struct RowLength {
  uint64_t length;  // kImpossibleLength if there is a fault
  RowFault fault;
};

EXT_PORTABLE RowLength faulty(RowFault fault) {
  return {kImpossibleLength, fault};
}

// Checks a row's length, and that its elements fit `type`. A range is monotonic, so it is enough to
// check the first and the last element.
template <class Value>
EXT_PORTABLE RowLength checked_length(uint64_t length, Value first, Value last, RangeType type) {
  if (length > kMaxRangeLength) return faulty(RowFault::kTooLong);
  if (!(fits(first, type) && fits(last, type)) && length > 0) return faulty(RowFault::kDoesNotFit);
  return {length, RowFault::kNone};
}

EXT_PORTABLE RowLength integer_row_length(const RangesPlan& plan, int64_t row) {
  const int64_t start = load_integer(plan.starts, row), end = load_integer(plan.ends, row);
  const int64_t step = load_integer(plan.steps, row);
  if ((plan.starts.type == BoundType::kUInt64 && start < 0) ||
      (plan.ends.type == BoundType::kUInt64 && end < 0) ||
      (plan.steps.type == BoundType::kUInt64 && step < 0)) {
    return faulty(RowFault::kBadBound);
  }
  if (step == 0) return faulty(RowFault::kZeroStep);
  const uint64_t length = integer_range_length(start, end, step);
  return checked_length(length, start, integer_element(start, step, length - 1), plan.type);
}

EXT_PORTABLE RowLength float_row_length(const RangesPlan& plan, int64_t row) {
  FloatBound start, end, step;
  if (!load_bound(plan.starts, row, start) || !load_bound(plan.ends, row, end) ||
      !load_bound(plan.steps, row, step)) {
    return faulty(RowFault::kBadBound);
  }
  if (step.high == 0) return faulty(RowFault::kZeroStep);
  const bool wants_integers = plan.type == RangeType::kInt32 || plan.type == RangeType::kInt64;
  if (wants_integers && (start.ulp != 0 || end.ulp != 0 || step.ulp != 0)) {
    return faulty(RowFault::kFraction);
  }
  const uint64_t length = float_range_length(start, end, step);
  const double last = float_element(start.high, step.high, static_cast<double>(length) - 1);
  return checked_length(length, start.high, last, plan.type);
}

template <bool kIntegral>
EXT_PORTABLE RowLength row_length(const RangesPlan& plan, int64_t row) {
  return kIntegral ? integer_row_length(plan, row) : float_row_length(plan, row);
}

}  // namespace ext
