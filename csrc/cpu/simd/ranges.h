// The two loops of ranges, tuned for many rows of only a few elements each. scan_rows sums the
// rows' lengths; for a step of 1 it does so without branches, and checks for overflow once at the
// end. fill_rows writes short integer rows at a fixed length, and other rows with the loops of
// range.h.
#pragma once

#include "common/range_rows.h"
#include "cpu/ranges.h"
#include "cpu/simd/range.h"

namespace ext::cpu {
namespace {

// A row of up to this many elements is written at this length, and the next row overwrites the
// excess. That avoids an unpredictable branch on its length. A larger limit would waste stores.
constexpr int kShortRow = 16;

// A column of a known integer type, so that a load has no branch.
template <class Integer>
struct IntegerColumn {
  const char* data;
  int64_t stride;

  explicit IntegerColumn(const BoundColumn& column)
      : data(bound_address(column, 0)), stride(column.data ? column.stride : 0) {}
  int64_t operator[](int64_t row) const { return load_element<Integer>(data + row * stride); }
  void prefetch_after(int64_t row) const { prefetch(data + row * stride, kPrefetchDistance); }
};

template <class Visit>
EXT_PORTABLE void with_integer_column(const BoundColumn& column, const Visit& visit) {
  column.type == BoundType::kInt32 ? visit(IntegerColumn<int32_t>(column))
                                   : visit(IntegerColumn<int64_t>(column));
}

bool has_unit_steps(const RangesPlan& plan) {
  return plan.integral && (!plan.steps.data || plan.steps.stride == 0) && plan.rows > 0 &&
         load_integer(plan.steps, 0) == 1;
}

// Scans rows with a step of 1, the usual case. Returns false if a row may be too long or may not
// fit int32, and the caller then scans again with exact checks. This loop and fill_short_rows would
// run out of registers if they were inlined.
template <bool kNeedsInt32, class Starts, class Ends>
[[gnu::noinline]] bool scan_unit_rows(Starts starts, Ends ends, int64_t* sums, int64_t begin,
                                      int64_t end) {
  uint64_t total = 0, length_bits = 0, magnitude_bits = 0;
  for (int64_t row = begin; row < end; ++row) {
    starts.prefetch_after(row);
    ends.prefetch_after(row);
    prefetch(sums + row, kPrefetchDistance);
    const uint64_t first = starts[row];
    const uint64_t length = (ends[row] - first) & -uint64_t{ends[row] > starts[row]};
    length_bits |= length;
    if (kNeedsInt32) magnitude_bits |= (first - INT32_MIN) | (first + length - INT32_MIN);
    sums[row] = total += length;
  }
  return length_bits <= kMaxRangeLength / (end - begin) && magnitude_bits <= UINT32_MAX;
}

// Writes short rows from `row` on, and returns the first row that is long or too near `end`.
template <class Out, class Starts, class Steps>
[[gnu::noinline]] int64_t fill_short_rows(Out* out, const int64_t* offsets, Starts starts,
                                          Steps steps, int64_t row, int64_t end) {
  for (int64_t first = offsets[row], next;
       first + kShortRow <= end && (next = offsets[row + 1]) - first <= kShortRow;
       first = next, ++row) {
    starts.prefetch_after(row);
    prefetch(offsets + row, kPrefetchDistance);
    prefetch(out + first, 2 * kPrefetchDistance);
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
    with_integer_column(plan.starts, [&](auto starts) {
      with_integer_column(plan.ends, [&](auto ends) {
        valid = plan.type == RangeType::kInt32
                    ? scan_unit_rows<true>(starts, ends, sums, begin, end)
                    : scan_unit_rows<false>(starts, ends, sums, begin, end);
      });
    });
    if (valid) return sums[end - 1];
  }
  const RangesPlan local = plan;  // a copy, which the stores below cannot alias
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

struct AnyIntegerColumn {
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
      fill_integers(out + offset + from, load_integer(plan.starts, row),
                    load_integer(plan.steps, row), from, to);
    } else if (from < to) {
      fill_floats(out + offset + from, load_float(plan.starts, row), load_float(plan.steps, row),
                  from, to);
    }
    ++row;
    if (!plan.integral) continue;
    with_integer_column(plan.starts, [&](auto starts) {
      row = unit_steps
                ? fill_short_rows(out, offsets, starts, UnitSteps{}, row, end)
                : fill_short_rows(out, offsets, starts, AnyIntegerColumn{plan.steps}, row, end);
    });
  }
}

void fill_rows(const RangesPlan& plan, int64_t first_row, int64_t begin, int64_t end) {
  visit_range_type(plan.type,
                   [&](auto type) { fill_rows_of<decltype(type)>(plan, first_row, begin, end); });
}

}  // namespace

const RangesLoops RangesLoops::EXT_ISA = {cpu::scan_rows, cpu::fill_rows};

}  // namespace ext::cpu
