// Conversions between a floating-point element and the type in which such elements are summed.
// float16 and bfloat16 are summed in float32, and the other types in themselves.
#pragma once

#include <cuda_runtime.h>

#include "common/range_element.h"

namespace ext::cuda {

template <class Float>
using Accumulator = std::conditional_t<sizeof(Float) == 2, float, Float>;

template <class Float>
__device__ __forceinline__ Accumulator<Float> to_accumulator(Float value) {
  if constexpr (std::is_same_v<Float, BFloat16Bits>) {
    return bits_as<float>(static_cast<uint32_t>(value) << 16);
  } else if constexpr (std::is_same_v<Float, HalfBits>) {
#ifdef __CUDA_ARCH__
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(static_cast<uint16_t>(value)));
    return wide;
#else
    // This is for the tests on the host. The product corrects the exponent's bias, also of a
    // subnormal. An infinity or a NaN has the largest exponent in both types.
    const uint32_t bits = static_cast<uint32_t>(value);
    const uint32_t moved = (bits & 0x8000) << 16 | (bits & 0x7FFF) << 13;
    return bits_as<float>((bits & 0x7C00) == 0x7C00 ? moved | 0x7F800000 : moved) * 0x1p112f;
#endif
  } else {
    return value;
  }
}

// Rounds to nearest, ties to even.
template <class Float>
__device__ __forceinline__ Float from_accumulator(Accumulator<Float> sum) {
  if constexpr (std::is_same_v<Float, BFloat16Bits>) {
    return sum != sum ? BFloat16Bits{0x7FC0} : round_to_bfloat16(sum);
  } else if constexpr (std::is_same_v<Float, HalfBits>) {
    if (fits(sum, RangeType::kHalf)) return round_to_half(sum);
    return sum != sum ? HalfBits{0x7E00} : (sum < 0 ? HalfBits{0xFC00} : HalfBits{0x7C00});
  } else {
    return sum;
  }
}

}  // namespace ext::cuda
