// Measures and fills many ranges, most of which may be only a few elements long.
#pragma once

#include "common/range_rows.h"
#include "cpu/simd/range.h"

namespace ext::cpu {
namespace {

// A row up to this long is written whole, whatever its length, and the next overwrites the excess.
// That spares a branch that cannot be predicted; more would waste stores.
constexpr int kShortRow = 16;

// Empty rows are skipped this many at a time.
constexpr int64_t kSkippedRows = 64;

// A column of a known integer type, so that a load has no branch.
template <class Integer>
struct Integers {
  const char* data;
  int64_t stride;

  explicit Integers(const BoundColumn& column)
      : data(bound_address(column, 0)), stride(column.data ? column.stride : 0) {}
  int64_t operator[](int64_t row) const { return load<Integer>(data + row * stride); }
};

template <class Visit>
EXT_PORTABLE void with_integers(const BoundColumn& column, const Visit& visit) {
  column.type == BoundType::kInt32 ? visit(Integers<int32_t>(column))
                                   : visit(Integers<int64_t>(column));
}

bool has_unit_steps(const RangesPlan& plan) {
  return plan.integral && (!plan.steps.data || plan.steps.stride == 0) && plan.rows > 0 &&
         load_integer(plan.steps, 0) == 1;
}

// The usual call. False if some row needs a closer look, which is decided once, at the end.
template <class Starts, class Ends>
bool scan_unit_rows(Starts starts, Ends ends, int64_t* sums, int64_t begin, int64_t end,
                    bool needs_int32) {
  uint64_t total = 0, length_bits = 0, magnitude_bits = 0;
  for (int64_t row = begin; row < end; ++row) {
    const int64_t first = starts[row], last = ends[row];
    const uint64_t length = static_cast<uint64_t>(last > first ? last : first) - first;
    length_bits |= length;
    magnitude_bits |= (static_cast<uint64_t>(first) - INT32_MIN) | (first + length - INT32_MIN);
    sums[row] = total += length;
  }
  return length_bits <= kMaxRangeLength / (end - begin) &&
         (!needs_int32 || magnitude_bits <= UINT32_MAX);
}

uint64_t scan_rows(const RangesPlan& plan, int64_t begin, int64_t end) {
  int64_t* const sums = plan.offsets + 1;
  if (has_unit_steps(plan) && plan.type != RangeType::kHalf &&
      plan.starts.type != BoundType::kUInt64 && plan.ends.type != BoundType::kUInt64) {
    bool valid = false;
    with_integers(plan.starts, [&](auto starts) {
      with_integers(plan.ends, [&](auto ends) {
        valid = scan_unit_rows(starts, ends, sums, begin, end, plan.type == RangeType::kInt32);
      });
    });
    if (valid) return sums[end - 1];
  }
  const RangesPlan local = plan;  // which no store can change
  uint64_t total = 0;
  for (int64_t row = begin; row < end; ++row) {
    const RowLength each =
        local.integral ? row_length<true>(local, row) : row_length<false>(local, row);
    sums[row] = total = clamp_length(total + each.length);
  }
  return total;
}

// Calls fill(row, its offset, from, to) for the rows that cover elements [begin, end).
template <class Fill>
EXT_PORTABLE void for_each_row(const RangesPlan& plan, int64_t row, int64_t begin, int64_t end,
                               const Fill& fill) {
  const int64_t* const offsets = plan.offsets;
  const int64_t rows = plan.rows;
  for (; begin < end; ++row) {
    while (row + kSkippedRows < rows && offsets[row + kSkippedRows] == begin) row += kSkippedRows;
    const int64_t next = lesser(offsets[row + 1], end);
    fill(row, offsets[row], begin, next);
    begin = next;
  }
}

template <class Out, class Starts, class Steps>
void fill_integer_rows(const RangesPlan& plan, Starts starts, Steps steps, int64_t first_row,
                       int64_t begin, int64_t end) {
  Out* const out = static_cast<Out*>(plan.values);
  const auto fill = [&](int64_t row, int64_t offset, int64_t from,
                        int64_t to) __attribute__((always_inline)) {
    const int64_t start = starts[row], step = steps[row];
    if (to - from > kShortRow || from + kShortRow > end) {
      return fill_integers(out + offset, start, step, from - offset, to - offset);
    }
    prefetch(out + from, kStreamLookahead);
    const int64_t value = integer_element(start, step, from - offset);
    // A vector loop is quicker than what the compiler makes of a fully unrolled one.
#pragma GCC unroll 1
    for (int i = 0; i < kShortRow; ++i)
      out[from + i] = cast_element<Out>(integer_element(value, step, i));
  };
  for_each_row(plan, first_row, begin, end, fill);
}

struct UnitSteps {
  int64_t operator[](int64_t) const { return 1; }
};

struct AnyIntegers {
  BoundColumn column;

  int64_t operator[](int64_t row) const { return load_integer(column, row); }
};

// Fills elements [begin, end), of which the first is in `first_row`.
void fill_rows(const RangesPlan& plan, int64_t first_row, int64_t begin, int64_t end) {
  visit_range_type(plan.type, [&](auto type) {
    using Out = decltype(type);
    if (!plan.integral) {
      Out* const out = static_cast<Out*>(plan.values);
      return for_each_row(plan, first_row, begin, end,
                          [&](int64_t row, int64_t offset, int64_t from, int64_t to) {
                            fill_reals(out + offset, load_real(plan.starts, row),
                                       load_real(plan.steps, row), from - offset, to - offset);
                          });
    }
    const AnyIntegers starts{plan.starts};
    if constexpr (std::is_integral_v<Out>) {
      if (has_unit_steps(plan)) {
        return fill_integer_rows<Out>(plan, starts, UnitSteps{}, first_row, begin, end);
      }
    }
    fill_integer_rows<Out>(plan, starts, AnyIntegers{plan.steps}, first_row, begin, end);
  });
}

}  // namespace
}  // namespace ext::cpu
