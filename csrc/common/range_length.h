// Computes the length of a range. It uses only int64 and double arithmetic, so that the CPU and the
// GPU get the same answer.
//
// With floating-point bounds the length is ceil(q), where q = (end - start) / step. But the bounds
// were rounded before the call: in float32, 0.3 / 0.1 is slightly more than 3, which would give
// four elements. So a q that is within the bounds' rounding error of a positive integer counts as
// that integer. docs/operators.md defines the tolerance. Plain double arithmetic decides most
// cases, and those at the very edge of the tolerance are decided exactly, with exact_sign.h.
#pragma once

#include <cmath>
#include <cstdint>

#include "common/exact_sign.h"
#include "common/portable.h"

namespace ext {

// A larger index would not be exact in float64. No machine has memory for so many elements.
inline constexpr uint64_t kMaxRangeLength = uint64_t{1} << 53;

// Python's len(range(start, end, step)), for a step other than 0.
EXT_PORTABLE uint64_t integer_range_length(int64_t start, int64_t end, int64_t step) {
  if (step > 0 ? end <= start : end >= start) return 0;
  const uint64_t distance = static_cast<uint64_t>(end) - static_cast<uint64_t>(start);
  if (step == 1) return distance;  // a 64-bit division costs more than all the rest
  return step > 0 ? (distance - 1) / static_cast<uint64_t>(step) + 1
                  : (-distance - 1) / -static_cast<uint64_t>(step) + 1;
}

// A bound of a floating-point range. Its exact value is `high + low`, and `ulp` is the distance
// between neighbouring values of its original dtype at that magnitude.
struct FloatBound {
  double high;  // the nearest double
  double low;   // nonzero only for an integer that a double cannot hold
  double ulp;   // 0 for a whole number, which is taken to be exact
};

// The TwoSum algorithm: `high` is a + b rounded, and `low` is the rounding error.
EXT_PORTABLE FloatBound exact_sum(double a, double b) {
  const double sum = a + b;
  const double b_kept = sum - a;
  return {sum, (a - (sum - b_kept)) + (b - b_kept), 0};
}

EXT_PORTABLE FloatBound integer_bound(int64_t value) {
  const int64_t low_bits = value & 0xFFFFFFFF;
  return exact_sum(static_cast<double>(value - low_bits), static_cast<double>(low_bits));
}

// `digits` and `min_exponent` are those of std::numeric_limits for the bound's original dtype.
EXT_PORTABLE FloatBound floating_bound(double value, int digits, int min_exponent) {
  if (value == std::floor(value)) return {value, 0, 0};
  const int exponent = std::ilogb(value) + 1;
  return {value, 0, std::ldexp(1.0, (exponent > min_exponent ? exponent : min_exponent) - digits)};
}

EXT_PORTABLE bool is_less(const FloatBound& a, const FloatBound& b) {
  return a.high < b.high || (a.high == b.high && a.low < b.low);
}

// Multiplies a bound by sign * 2^exponent, which the caller chooses to bring the step into [1, 2).
// A nonzero result smaller than kTiny can then only break a tie, so only its sign matters. It is
// replaced by +-kTiny, because it might otherwise underflow to 0.
EXT_PORTABLE FloatBound scaled(const FloatBound& bound, double sign, int exponent) {
  constexpr double kTiny = 0x1p-400;
  const double high = sign * std::ldexp(bound.high, exponent);
  if (std::fabs(high) < kTiny && bound.high != 0) return {std::copysign(kTiny, high), 0, 0};
  return {high, sign * std::ldexp(bound.low, exponent), std::ldexp(bound.ulp, exponent)};
}

// Whether (end - start) / step > integer + fraction, computed exactly. With `allows_ulps`, the
// error that the bounds' rounding may cause in the quotient is added to the right side. To avoid
// division, both sides are multiplied by step * step.high. This relies on `step.low` being 0
// whenever `step.ulp` is not.
EXT_PORTABLE bool quotient_exceeds(const FloatBound& start, const FloatBound& end,
                                   const FloatBound& step, double integer, double fraction,
                                   bool allows_ulps) {
  const FloatBound rough = exact_sum(end.high, -start.high);
  const double half = allows_ulps ? 0.5 : 0;
  return SumDigit::is_sum_positive([&](SumDigit& sum) EXT_INLINED {
    const auto add_distance = [&](double term) EXT_INLINED {
      sum.add(term, step.high);
      sum.add(term, -half * step.ulp);
    };
    const auto subtract_steps = [&](double term) EXT_INLINED {
      const double high = integer * term;
      sum.add(-high, step.high);
      sum.add(-std::fma(integer, term, -high), step.high);
      sum.add(-fraction * term, step.high);
    };
    add_distance(rough.high);
    add_distance(rough.low);
    add_distance(end.low);
    add_distance(-start.low);
    subtract_steps(step.high);
    subtract_steps(step.low);
    sum.add(-half * start.ulp, step.high);
    sum.add(-half * end.ulp, step.high);
  });
}

// The length of a floating-point range, as the top of this file defines it. The bounds must be
// finite, and the step must not be 0. Returns kMaxRangeLength + 1 for any length above
// kMaxRangeLength.
EXT_PORTABLE uint64_t float_range_length(FloatBound start, FloatBound end, FloatBound step) {
  if (!(step.high > 0 ? is_less(start, end) : is_less(end, start))) return 0;

  // Scale the bounds so that the step is in [1, 2). The arithmetic below can then overflow only if
  // the range is too long anyway.
  const double sign = step.high > 0 ? 1 : -1;
  const int exponent = -std::ilogb(step.high);
  start = scaled(start, sign, exponent);
  end = scaled(end, sign, exponent);
  step = scaled(step, sign, exponent);

  const FloatBound rough = exact_sum(end.high, -start.high);
  const FloatBound distance = exact_sum(rough.high, rough.low + (end.low - start.low));
  const double quotient = distance.high / step.high;
  if (!(quotient < 2.0 * kMaxRangeLength)) return kMaxRangeLength + 1;
  const auto excess_over = [&](double integer) EXT_INLINED {
    return std::fma(-integer, step.high, distance.high) + (distance.low - integer * step.low);
  };

  // The tolerance is at most 1/4, so only the nearest integer can be within it. Above 2^50, the
  // rounding error of the division can give the wrong integer, so the remainder is used to correct
  // it.
  double nearest = std::round(quotient);
  if (nearest < 1) return 1;
  if (nearest > 0x1p50) nearest += std::round(excess_over(nearest) / step.high);

  const double two_ulps = std::ldexp(1.0, std::ilogb(nearest) - 51);
  const double rounding = (start.ulp + end.ulp + quotient * step.ulp) / 2 + two_ulps * step.high;
  const double tolerance = std::fmin(step.high / 4, rounding);
  const double margin = excess_over(nearest) - tolerance;
  const bool is_close = std::fabs(margin) < tolerance * 0x1p-20;
  const bool is_past = is_close ? quotient_exceeds(start, end, step, nearest, 0.25, false) ||
                                      quotient_exceeds(start, end, step, nearest, two_ulps, true)
                                : margin > 0;
  return lesser(static_cast<uint64_t>(nearest) + is_past, kMaxRangeLength + 1);
}

}  // namespace ext
