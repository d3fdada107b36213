// Computes one element of a range, start + index * step, in int64 or double, and casts it to the
// output dtype. The CPU and CUDA kernels share this code, so that their results have the same bits.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "common/portable.h"
#include "plans/range.h"

namespace ext {

template <class To, class From>
EXT_PORTABLE To bits_as(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  std::memcpy(&result, &value, sizeof(To));
  return result;
}

// float16 and bfloat16, held as bit patterns. The two conversions below round to nearest, ties to
// even. An element of a range is never NaN, so they need no branch, and the compiler vectorises
// them.
enum class HalfBits : uint16_t {};
enum class BFloat16Bits : uint16_t {};

EXT_PORTABLE BFloat16Bits round_to_bfloat16(float value) {
  const uint32_t bits = bits_as<uint32_t>(value);
  return static_cast<BFloat16Bits>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

// `value` must not overflow float16.
EXT_PORTABLE HalfBits round_to_half(float value) {
  constexpr uint32_t kExponentShift = (127 - 15) << 23;
  constexpr uint32_t kSmallestNormal = kExponentShift + (1 << 23);
  const uint32_t bits = bits_as<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFF;
  const uint32_t normal = (magnitude - kExponentShift + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
  // Floats just above 0.5 have the same spacing as float16 subnormals, so adding 0.5 does the
  // rounding.
  const uint32_t subnormal =
      bits_as<uint32_t>(bits_as<float>(magnitude) + 0.5f) - bits_as<uint32_t>(0.5f);
  const uint32_t is_subnormal = -static_cast<uint32_t>(magnitude < kSmallestNormal);
  const uint32_t rounded = (subnormal & is_subnormal) | (normal & ~is_subnormal);
  return static_cast<HalfBits>(((bits >> 16) & 0x8000) | rounded);
}

// A cast to float16 or bfloat16 goes through float32, and so rounds twice, as docs/operators.md
// specifies.
template <class Out, class In>
EXT_PORTABLE Out cast_element(In value) {
  if constexpr (std::is_same_v<Out, HalfBits>) {
    return round_to_half(static_cast<float>(value));
  } else if constexpr (std::is_same_v<Out, BFloat16Bits>) {
    return round_to_bfloat16(static_cast<float>(value));
  } else {
    return static_cast<Out>(value);
  }
}

EXT_PORTABLE bool is_finite(double value) {
  return std::fabs(value) <= DBL_MAX;
}

// Whether `value` can be cast to `type` without overflow.
template <class Value>
EXT_PORTABLE bool fits(Value value, RangeType type) {
  if (type == RangeType::kInt32) return INT32_MIN <= value && value < int64_t{1} << 31;
  // The limits for float16 and bfloat16 are where rounding starts to give infinity: halfway between
  // the type's largest value and the next power of two.
  if (type == RangeType::kHalf) return std::fabs(static_cast<float>(value)) < 65520.0f;
  if constexpr (std::is_floating_point_v<Value>) {
    if (type == RangeType::kInt64) return -0x1p63 <= value && value < 0x1p63;
    if (type == RangeType::kBFloat16) return std::fabs(static_cast<float>(value)) < 0x1.FFp127f;
    return is_finite(type == RangeType::kFloat ? static_cast<float>(value) : value);
  } else {
    return true;
  }
}

// Uses unsigned arithmetic, because `index * step` may overflow int64 even though the element fits.
EXT_PORTABLE int64_t integer_element(int64_t start, int64_t step, int64_t index) {
  return static_cast<int64_t>(start + static_cast<uint64_t>(index) * static_cast<uint64_t>(step));
}

EXT_PORTABLE double float_element(double start, double step, double index) {
  return std::fma(index, step, start);
}

// Calls `visit` with a value of the C++ type that stands for `type`.
template <class Visit>
inline void visit_range_type(RangeType type, const Visit& visit) {
  switch (type) {
    case RangeType::kInt32:
      return visit(int32_t{});
    case RangeType::kInt64:
      return visit(int64_t{});
    case RangeType::kHalf:
      return visit(HalfBits{});
    case RangeType::kBFloat16:
      return visit(BFloat16Bits{});
    case RangeType::kFloat:
      return visit(float{});
    case RangeType::kDouble:
      return visit(double{});
  }
}

}  // namespace ext
