// Integer division by a value that is fixed for a whole kernel. The host precomputes a multiplier
// and a shift, so that the kernel needs no division instruction.
#pragma once

#include <cstdint>
#include <type_traits>

#include "common/portable.h"

namespace ext {

// The divisor and every dividend must be less than half the range of the unsigned type Index.
template <class Index>
struct Divisor {
  using Wide = std::conditional_t<sizeof(Index) == 4, uint64_t, __uint128_t>;

  Index value, magic;
  int shift;

  Divisor() = default;
  explicit Divisor(int64_t divisor) : value(static_cast<Index>(divisor)), shift(0) {
    while ((Index{1} << shift) < value) ++shift;
    magic =
        static_cast<Index>((Wide{(Index{1} << shift) - value} << 8 * sizeof(Index)) / value + 1);
  }

  EXT_PORTABLE Index quotient(Index dividend) const {
    return (high_product(dividend, magic) + dividend) >> shift;
  }

  // Returns the remainder, and leaves the quotient in `dividend`.
  EXT_PORTABLE Index split(Index& dividend) const {
    const Index original = dividend;
    dividend = quotient(original);
    return original - dividend * value;
  }

 private:
  static EXT_PORTABLE Index high_product(Index a, Index b) {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(Index) == 4) {
      return __umulhi(a, b);
    } else {
      return __umul64hi(a, b);
    }
#else
    return static_cast<Index>(Wide{a} * b >> 8 * sizeof(Index));
#endif
  }
};

}  // namespace ext
