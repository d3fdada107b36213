// Measures and fills many ranges, most of which may be only a few elements long.
#pragma once

#include "common/range_rows.h"
#include "cpu/simd/range.h"
#include "plans/range.h"
#include "plans/ranges.h"

namespace ext::cpu {
namespace {

// A row up to this long is written whole, whatever its length, and the next overwrites the excess.
// That spares a branch that cannot be predicted; more would waste stores.
constexpr int kShortRow = 16;

// A column of a known integer type, so that a load has no branch.
template <class Integer>
struct Integers {
  const char* data;
  int64_t stride;

  explicit Integers(const BoundColumn& column)
      : data(bound_address(column, 0)), stride(column.data ? column.stride : 0) {}
  int64_t operator[](int64_t row) const { return load_element<Integer>(data + row * stride); }
  void expect(int64_t row) const { prefetch(data + row * stride, kStreamLookahead); }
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
// Neither this loop nor the next is inlined: among its callers' variables it runs out of registers.
template <bool kNeedsInt32, class Starts, class Ends>
[[gnu::noinline]] bool scan_unit_rows(Starts starts, Ends ends, int64_t* sums, int64_t begin,
                                      int64_t end) {
  uint64_t total = 0, length_bits = 0, magnitude_bits = 0;
  for (int64_t row = begin; row < end; ++row) {
    starts.expect(row);
    ends.expect(row);
    prefetch(sums + row, kStreamLookahead);
    const uint64_t first = starts[row];
    const uint64_t length = (ends[row] - first) & -uint64_t{ends[row] > starts[row]};
    length_bits |= length;
    if (kNeedsInt32) magnitude_bits |= (first - INT32_MIN) | (first + length - INT32_MIN);
    sums[row] = total += length;
  }
  return length_bits <= kMaxRangeLength / (end - begin) && magnitude_bits <= UINT32_MAX;
}

// Writes whole rows from `row` on, and returns the first that is long or is too near `end`.
template <class Out, class Starts, class Steps>
[[gnu::noinline]] int64_t fill_short_rows(Out* out, const int64_t* offsets, Starts starts,
                                          Steps steps, int64_t row, int64_t end) {
  for (int64_t first = offsets[row], next;
       first + kShortRow <= end && (next = offsets[row + 1]) - first <= kShortRow;
       first = next, ++row) {
    starts.expect(row);
    prefetch(offsets + row, kStreamLookahead);
    prefetch(out + first, 2 * kStreamLookahead);
    const int64_t start = starts[row], step = steps[row];
    // A vector loop is quicker than what the compiler makes of a fully unrolled one.
#pragma GCC unroll 2
    for (int i = 0; i < kShortRow; ++i) {
      out[first + i] = cast_element<Out>(integer_element(start, step, i));
    }
  }
  return row;
}

uint64_t scan_rows(const RangesPlan& plan, int64_t begin, int64_t end) {
  int64_t* const sums = plan.offsets + 1;
  if (has_unit_steps(plan) && plan.type != RangeType::kHalf &&
      plan.starts.type != BoundType::kUInt64 && plan.ends.type != BoundType::kUInt64) {
    bool valid = false;
    with_integers(plan.starts, [&](auto starts) {
      with_integers(plan.ends, [&](auto ends) {
        valid = plan.type == RangeType::kInt32
                    ? scan_unit_rows<true>(starts, ends, sums, begin, end)
                    : scan_unit_rows<false>(starts, ends, sums, begin, end);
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

struct UnitSteps {
  int64_t operator[](int64_t) const { return 1; }
};

struct AnyIntegers {
  BoundColumn column;

  int64_t operator[](int64_t row) const { return load_integer(column, row); }
};

template <class Out>
void fill_rows_of(const RangesPlan& plan, int64_t row, int64_t begin, int64_t end) {
  Out* const out = static_cast<Out*>(plan.values);
  const int64_t* const offsets = plan.offsets;
  const bool unit_steps = has_unit_steps(plan);
  for (; begin < end; begin = offsets[row]) {
    const int64_t offset = offsets[row];
    const int64_t from = begin - offset, to = lesser(offsets[row + 1], end) - offset;
    if (plan.integral) {
      fill_integers(out + offset, load_integer(plan.starts, row), load_integer(plan.steps, row),
                    from, to);
    } else if (from < to) {
      fill_reals(out + offset, load_real(plan.starts, row), load_real(plan.steps, row), from, to);
    }
    ++row;
    if (!plan.integral) continue;
    with_integers(plan.starts, [&](auto starts) {
      row = unit_steps ? fill_short_rows(out, offsets, starts, UnitSteps{}, row, end)
                       : fill_short_rows(out, offsets, starts, AnyIntegers{plan.steps}, row, end);
    });
  }
}

// Fills elements [begin, end), of which the first is in `first_row`.
void fill_rows(const RangesPlan& plan, int64_t first_row, int64_t begin, int64_t end) {
  visit_range_type(plan.type,
                   [&](auto type) { fill_rows_of<decltype(type)>(plan, first_row, begin, end); });
}

}  // namespace
}  // namespace ext::cpu
