// Computes the sign of a sum of products of doubles, with no rounding error. The usual method keeps
// an array of partial sums, which a GPU would spill from its registers.
//
// Here each product is split by an fma into two doubles whose sum is exact, and these terms are
// read as numbers in base 2^40. One pass over the products adds up one digit of every term,
// starting from the most significant. The passes stop once the remaining digits cannot change the
// sign.
#pragma once

#include <cmath>

#include "common/portable.h"

namespace ext {

// The state of such a sum. `scale_` moves the current digit to the units place, and `total_` is the
// sum so far, in units of that digit.
class SumDigit {
 public:
  static constexpr double kBase = 0x1p40;

  // The sum must have fewer products than this. Each product is two terms, and the remaining digits
  // of a term add less than 1, so together they change `total_` by less than twice this number.
  static constexpr double kMaxProducts = 32;

  EXT_PORTABLE void add(double a, double b) {
    const double scaled = a * scale_, high = scaled * b;
    total_ += digit_of(high) + digit_of(std::fma(scaled, b, -high));
  }

  // add_products(digit) must call digit.add(a, b) for each product a * b. Every product must be
  // less than 2^80 in magnitude, and a multiple of 2^-560.
  template <class AddProducts>
  EXT_PORTABLE static bool is_sum_positive(const AddProducts& add_products) {
    SumDigit digit;
    while (std::fabs(digit.total_) < 2 * kMaxProducts && digit.scale_ < 0x1p560) {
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
