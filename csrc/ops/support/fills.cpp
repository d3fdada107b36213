#include "ops/support/fills.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "ops/support/checks.h"
#include "ops/support/range_bounds.h"

namespace ext {
namespace fills {

bool is_int64(const at::Scalar& number) {
  return !number.isFloatingPoint() && number.type() != at::kUInt64;
}

template <class Integer>
std::optional<Integer> as_integer(const at::Scalar& number) {
  using Limits = std::numeric_limits<Integer>;
  const auto narrow = [](auto value) -> std::optional<Integer> {
    const bool fits =
        std::cmp_greater_equal(value, +Limits::min()) && std::cmp_less_equal(value, +Limits::max());
    return fits ? std::optional(static_cast<Integer>(value)) : std::nullopt;
  };
  if (is_int64(number)) return narrow(number.toLong());
  if (!number.isFloatingPoint()) return narrow(number.toUInt64());
  const double given = number.toDouble();
  if (given != std::floor(given) || given < -0x1p63 || given >= 0x1p64) return std::nullopt;
  return given < 0 ? narrow(static_cast<int64_t>(given)) : narrow(static_cast<uint64_t>(given));
}

// Converts to the types narrower than float by way of float, which is the documented rounding.
template <class Floating>
std::optional<Floating> as_floating(const at::Scalar& number) {
  using Limits = std::numeric_limits<Floating>;
  const double given = number.toDouble();
  if constexpr (std::is_same_v<Floating, double>) {
    return given;
  } else {
    const float rounded =
        is_int64(number) ? static_cast<float>(number.toLong()) : static_cast<float>(given);
    if (std::isnan(given)) return Floating(rounded);
    if (given < 0 && !Limits::is_signed) return std::nullopt;
    if (std::isinf(given))
      return Limits::has_infinity ? std::optional(Floating(rounded)) : std::nullopt;
    // A value less than half an ulp above the largest finite one still rounds to it.
    const float largest = Limits::max();
    const double ulp = std::ldexp(1.0, std::ilogb(largest) + 1 - Limits::digits);
    if (std::fabs(rounded) >= largest + ulp / 2) return std::nullopt;
    return Floating(std::clamp(rounded, -largest, largest));
  }
}

template <class Element>
bool encode_as(const at::Scalar& number, char* bytes) {
  std::optional<Element> element;
  if constexpr (std::is_integral_v<Element>) {
    element = as_integer<Element>(number);
  } else {
    element = as_floating<Element>(number);
  }
  if (element) std::memcpy(bytes, &*element, sizeof(Element));
  return element.has_value();
}

// Writes `number` to `bytes` as whichever listed type is `dtype`, and returns whether it fits. For
// any other dtype only 0 fits, so `bytes` must start as zeros.
template <class Element, class... Others>
bool encode_among(const at::Scalar& number, at::ScalarType dtype, char* bytes) {
  if (dtype == c10::CppTypeToScalarType<Element>::value) return encode_as<Element>(number, bytes);
  if constexpr (sizeof...(Others) > 0) return encode_among<Others...>(number, dtype, bytes);
  return number.toDouble() == 0;
}

void encode(const char* op, const char* name, const at::Scalar& number, at::ScalarType dtype,
            char* bytes) {
  const bool fits =
      encode_among<int64_t, float, int32_t, double, c10::BFloat16, c10::Half, bool, uint8_t, int8_t,
                   int16_t, uint16_t, uint32_t, uint64_t, c10::Float8_e4m3fn, c10::Float8_e5m2,
                   c10::Float8_e4m3fnuz, c10::Float8_e5m2fnuz, c10::Float8_e8m0fnu>(
          number, c10::toRealValueType(dtype), bytes);
  TORCH_CHECK(fits, op, ": ", name, " is ",
              number.isFloatingPoint()
                  ? format_double(number.toDouble())
                  : (is_int64(number) ? c10::str(number.toLong()) : c10::str(number.toUInt64())),
              ", which does not fit ", dtype_name(dtype));
}

}  // namespace fills

Fill plan_fill(const char* op, const at::Scalar& fill, at::ScalarType dtype) {
  Fill result = {};
  if (fill.type() == at::kLong && fill.toLong() == 0) return result;
  const size_t width = c10::elementSize(dtype);
  if (fill.isComplex()) {
    TORCH_CHECK(at::isComplexType(dtype), op, ": fill is complex; it must be an integer or real");
    const c10::complex<double> number = fill.toComplexDouble();
    fills::encode(op, "fill.real", number.real(), dtype, result.bytes);
    fills::encode(op, "fill.imag", number.imag(), dtype, result.bytes + width / 2);
  } else {
    fills::encode(op, "fill", fill, dtype, result.bytes);
  }
  for (size_t i = width; i < sizeof(result.bytes); ++i) result.bytes[i] = result.bytes[i - width];
  return result;
}

}  // namespace ext
