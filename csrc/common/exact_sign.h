// The sign of a sum of products, without rounding and without an array, which a GPU would spill.
#pragma once

#include <cmath>

#include "common/portable.h"

namespace ext {

// Adds up the products one 40-bit digit at a time, from the most significant, until the digits
// still to come cannot change the sign. `total_` is the sum so far, in units of the current digit.
class SumDigit {
 public:
  static constexpr double kBase = 0x1p40;

  // The sum must have fewer products than this. The later digits then add less than twice this.
  static constexpr double kMostProducts = 32;

  EXT_PORTABLE void add(double a, double b) {
    const double scaled = a * scale_, high = scaled * b;
    total_ += digit_of(high) + digit_of(std::fma(scaled, b, -high));
  }

  // add_products(digit) calls digit.add(a, b) for each product. They must be below 2^80 and have
  // no bit below 2^-560.
  template <class AddProducts>
  EXT_PORTABLE static bool is_sum_positive(const AddProducts& add_products) {
    SumDigit digit;
    while (std::fabs(digit.total_) < 2 * kMostProducts && digit.scale_ < 0x1p560) {
      digit.total_ *= kBase;
      digit.scale_ *= kBase;
      add_products(digit);
    }
    return digit.total_ > 0;
  }

 private:
  EXT_PORTABLE static double digit_of(double term) {
    return std::trunc(term) - std::trunc(term / kBase) * kBase;
  }

  double total_ = 0, scale_ = 0x1p-80;
};

}  // namespace ext
