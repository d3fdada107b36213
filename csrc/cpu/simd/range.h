// Fills part of a range, in blocks of a fixed length. An element's value depends only on its index,
// so the loops vectorise and rounding errors do not accumulate.
#pragma once

#include "common/range_element.h"
#include "cpu/range.h"
#include "cpu/simd/vector.h"

namespace ext::cpu {
namespace {

// Elements between prefetches: enough to amortize a block's set-up, few enough to prefetch evenly.
constexpr int kRangeBlock = 64;

struct BlockOffsets {
  double values[kRangeBlock] = {};

  constexpr BlockOffsets() {
    for (int i = 0; i < kRangeBlock; ++i) values[i] = i;
  }
};

// In each of these loops, `out` points to element `begin`.

// Calls fill(first, count) for each block, with a constant count for all but the last.
template <class Out, class Fill>
EXT_PORTABLE void in_blocks(const Out* out, int64_t begin, int64_t end, const Fill& fill) {
  for (; begin + kRangeBlock <= end; begin += kRangeBlock, out += kRangeBlock) {
    prefetch(out, kPrefetchDistance, kRangeBlock * sizeof(Out));
    fill(begin, kRangeBlock);
  }
  fill(begin, end - begin);
}

template <class Out>
void fill_integers(Out* out, int64_t start, int64_t step, int64_t begin, int64_t end) {
  // Every element fits int32, so the arithmetic may wrap at 32 bits, with twice as many per vector.
  using Signed = std::conditional_t<std::is_same_v<Out, int32_t>, int32_t, int64_t>;
  in_blocks(out, begin, end, [&](int64_t first, int count) EXT_INLINED {
    auto value = static_cast<std::make_unsigned_t<Signed>>(integer_element(start, step, first));
    for (int i = 0; i < count; ++i, value += static_cast<decltype(value)>(step)) {
      out[first - begin + i] = cast_element<Out>(static_cast<Signed>(value));
    }
  });
}

template <class Out>
void fill_floats(Out* out, double start, double step, int64_t begin, int64_t end) {
  // Only AVX-512 converts int64 to double in vectors, so indices are a base plus a small table.
  static constexpr BlockOffsets kOffsets;
  in_blocks(out, begin, end, [&](int64_t first, int count) EXT_INLINED {
    const double base = static_cast<double>(first);
    for (int i = 0; i < count; ++i) {
      out[first - begin + i] =
          cast_element<Out>(float_element(start, step, base + kOffsets.values[i]));
    }
  });
}

// Whether fill_floats gives the same bits as fill_integers for this integer range, and is faster.
bool is_quicker_as_floats(const RangePlan& plan) {
#if (defined(__FMA__) && !defined(__AVX512DQ__)) || defined(__aarch64__)
  constexpr int64_t kExact = int64_t{1} << 53;
  const auto is_exact = [](int64_t value) { return -kExact <= value && value <= kExact; };
  return plan.type != RangeType::kInt32 && plan.type != RangeType::kInt64 &&
         is_exact(plan.integer_start) && is_exact(plan.integer_step) &&
         is_exact(integer_element(plan.integer_start, plan.integer_step, plan.length - 1));
#else
  return false;
#endif
}

void fill_range(const RangePlan& plan, char* destination, int64_t begin, int64_t end) {
  visit_range_type(plan.type, [&](auto type) {
    auto* out = reinterpret_cast<decltype(type)*>(destination);
    if (!plan.integral) {
      fill_floats(out, plan.float_start, plan.float_step, begin, end);
    } else if (is_quicker_as_floats(plan)) {
      fill_floats(out, plan.integer_start, plan.integer_step, begin, end);
    } else {
      fill_integers(out, plan.integer_start, plan.integer_step, begin, end);
    }
  });
}

}  // namespace

const RangeLoops RangeLoops::EXT_ISA = {cpu::fill_range};

}  // namespace ext::cpu
