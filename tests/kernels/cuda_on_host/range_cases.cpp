#include <algorithm>
#include <cstring>

#include "cases.h"
#include "common/range_rows.h"
#include "plans/range.h"
#include "plans/ranges.h"

using namespace ext;

namespace {

RangeType draw_type(World& world) {
  return static_cast<RangeType>(world.between(0, static_cast<int>(RangeType::kDouble)));
}

int64_t width_of(RangeType type) {
  int64_t width = 0;
  visit_range_type(type, [&](auto element) { width = sizeof(element); });
  return width;
}

// A magnitude up to which every element fits in the type.
int64_t reach_of(RangeType type) {
  return type == RangeType::kHalf ? 60'000 : int64_t{1} << (type == RangeType::kInt32 ? 30 : 61);
}

template <class T>
void put(char* address, double value) {
  const T element = static_cast<T>(value);
  std::memcpy(address, &element, sizeof(T));
}

// A single value becomes either a constant in the plan or a column with stride 0.
BoundColumn draw_column(World& world, const std::vector<double>& values, bool real) {
  BoundColumn column = {};
  column.type = real ? world.pick({BoundType::kFloat, BoundType::kDouble})
                     : world.pick({BoundType::kInt32, BoundType::kInt64});
  const bool narrow = column.type == BoundType::kFloat || column.type == BoundType::kInt32;
  column.digits = narrow ? FLT_MANT_DIG : DBL_MANT_DIG;
  column.min_exponent = narrow ? FLT_MIN_EXP : DBL_MIN_EXP;
  const int64_t width = narrow ? 4 : 8, count = values.size();
  column.stride = count == 1 ? 0 : width * world.between(1, 2);
  char* data = column.constant;
  if (count != 1 || world.one_in(2)) {
    column.data = data = world.allocate({count}, width, {{column.stride}}, width);
  }
  const auto store =
      real ? (narrow ? put<float> : put<double>) : (narrow ? put<int32_t> : put<int64_t>);
  for (int64_t row = 0; row < count; ++row) store(data + row * column.stride, values[row]);
  return column;
}

void range_case(World& world) {
  const RangeType type = draw_type(world);
  const int64_t length = world.magnitude(30'000), reach = world.magnitude(reach_of(type)) / 2;
  const int64_t start = world.between(-reach, reach), distance = world.between(-reach, reach);
  const double scale = world.pick({1.0, 1 / 3.0, 1e-9});
  const RangePlan plan{.out = world.allocate(length * width_of(type)),
                       .length = length,
                       .type = type,
                       .integral = world.one_in(2),
                       .integer_start = start,
                       .integer_step = distance / length,
                       .float_start = start * scale,
                       .float_step = distance * scale / length};
  world.run(cpu::range, cuda::range, plan);
}

void ranges_case(World& world) {
  RangesPlan plan = {.rows = world.one_in(60) ? (1 << 20) + 77 : world.magnitude(5000) - 1,
                     .type = draw_type(world),
                     .integral = world.one_in(2),
                     .drop = world.one_in(2)};
  const bool whole =
      plan.integral || plan.type == RangeType::kInt32 || plan.type == RangeType::kInt64;
  const bool one_step = world.one_in(2);
  const int64_t longest = world.magnitude(1 + 9000 / (plan.rows + 1));
  const int64_t sparsity = plan.rows > 5000 ? 300 : world.pick({1, 1, 3, 200});
  const int64_t bad_row = plan.rows > 1 && !one_step && world.one_in(5) ? plan.rows / 2 : -1;
  std::vector<double> starts, ends, steps;
  double step = 1;
  for (int64_t row = 0; row < plan.rows || steps.empty(); ++row) {
    if (row == 0 || !one_step) {
      step = world.pick({1, 1, 3, -2}) * (whole ? 1 : 0.1);
      steps.push_back(row == bad_row ? 0 : step);
    }
    starts.push_back(world.between(-9000, 9000) * (whole ? 1 : 0.1));
    const int64_t length = world.one_in(sparsity) ? world.between(-1, longest) : 0;
    ends.push_back(starts.back() + step * (row == 7 && sparsity > 100 ? 9000 : length));
  }
  plan.starts = draw_column(world, starts, !whole);
  plan.ends = draw_column(world, ends, !plan.integral);
  plan.steps = draw_column(world, steps, !whole);

  uint64_t total = 0;
  for (int64_t row = 0; row < plan.rows; ++row) {
    if (row == bad_row) continue;
    total += (plan.integral ? row_length<true>(plan, row) : row_length<false>(plan, row)).length;
  }
  plan.size = world.pick<int64_t>({0, 0, 1, 700}) + (world.one_in(4) ? total / 2 : total);
  plan.values = world.allocate(plan.size * width_of(plan.type));
  plan.offsets = reinterpret_cast<int64_t*>(world.allocate(8 * (plan.rows + 1)));
  std::memset(plan.fill, 0x3C, sizeof(plan.fill));
  world.most_launches = 2;
  if (bad_row >= 0) {
    world.expected_assertion = "ext::ranges: row " + std::to_string(bad_row) +
                               " has a step of 0; it must be positive or negative";
  } else if (total > static_cast<uint64_t>(plan.size) && !plan.drop) {
    world.expected_assertion = "ext::ranges: output_size is " + std::to_string(plan.size) +
                               "; it must be at least " + std::to_string(total);
  }

  if (world.on_gpu()) {
    std::vector<uint64_t> scratch(cuda::count_chunks(plan.rows) + plan.rows);
    cuda::scan_ranges(plan, scratch.data(), /*asserts=*/true, world.queue());
    cuda::fill_ranges(plan, scratch.data(), world.queue());
  } else if (cpu::scan_ranges(plan) != kImpossibleLength) {
    cpu::fill_ranges(plan);
  }
}

void pack_bounds_case(World& world) {
  cuda::ScatteredBounds bounds;
  char* const packed = world.allocate(bounds.kCount * bounds.kBoundBytes);
  for (int i = 0; i < bounds.kCount; ++i) {
    bounds.widths[i] = world.pick({0, 1, 2, 4, 8});
    bounds.addresses[i] = world.allocate(bounds.widths[i]);
    if (world.on_gpu()) continue;
    std::memset(packed + i * bounds.kBoundBytes, 0, bounds.kBoundBytes);
    std::memcpy(packed + i * bounds.kBoundBytes, bounds.addresses[i], bounds.widths[i]);
  }
  if (world.on_gpu()) cuda::pack_bounds(bounds, packed, world.queue());
}

const AddCases kCases = {
    {"range", {range_case, 200}},
    {"ranges", {ranges_case, 150}},
    {"pack_bounds", {pack_bounds_case, 20}},
};

}  // namespace
