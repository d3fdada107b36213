#include <algorithm>
#include <cstring>
#include <numeric>

#include "cases.h"
#include "plans/gather.h"

using namespace ext;

namespace {

// An index in any layout, with duplicates. `spoil(row, place)` may override an element.
template <class Spoil>
SlotIndices draw_index(World& world, int64_t rows, int64_t places, int64_t slots,
                       const Spoil& spoil) {
  const int64_t width = world.pick({4, 8});
  const Layout layout = world.any_layout({rows, places}, width, /*written=*/true);
  char* const data = world.allocate({rows, places}, width, layout, width * world.between(0, 3));
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t place = 0; place < places; ++place) {
      const int64_t slot = spoil(row, place).value_or(world.between(0, slots - 1));
      std::memcpy(data + row * layout.strides[0] + place * layout.strides[1], &slot, width);
    }
  }
  return {{data, layout.strides[1], width == 4}, layout.strides[0]};
}

int64_t bad_slot(World& world, int64_t slots) {
  return world.pick<int64_t>({-1, slots, INT32_MIN, INT32_MAX});
}

template <bool kWrites>
void copy_case(World& world) {
  const bool per_row = world.one_in(2), drop = world.one_in(2), is_empty = world.one_in(20);
  const int64_t width = world.pick({1, 2, 4, 8, 16}), rows = per_row ? world.magnitude(9) : 1;
  const int64_t places = world.magnitude(600 / rows), slots = world.magnitude(2 * places);
  const Sizes item = world.sizes(world.magnitude(8000 / rows / places), world.pick({1, 3, 9}));
  const int dim = 1 + world.between(0, item.size());
  const auto sizes_with = [&](int64_t count) {
    Sizes sizes = item;
    sizes.insert(sizes.begin(), rows);
    sizes.insert(sizes.begin() + dim, count);
    return sizes;
  };
  const auto layout_of = [&](const Sizes& sizes, bool is_dense, bool written) {
    return is_dense ? world.dense_layout(sizes, width) : world.any_layout(sizes, width, written);
  };
  const Layout array = layout_of(sizes_with(slots), world.one_in(2), kWrites);
  const Layout grid = layout_of(sizes_with(places), !kWrites || world.one_in(2), false);
  char* const array_data =
      world.allocate(sizes_with(slots), width, array, width * world.pick({0, 0, 1}));
  char* const grid_data = world.allocate(sizes_with(places), width, grid, 0);

  const int64_t bad_position = !drop && world.one_in(4) ? world.between(0, rows * places - 1) : -1;
  const auto spoil = [&](int64_t row, int64_t place) -> std::optional<int64_t> {
    if (drop ? !world.one_in(5) : row * places + place != bad_position) return std::nullopt;
    const int64_t slot = bad_slot(world, slots);
    if (drop) return slot;
    world.expected_assertion = std::string(kWrites ? "ext::array_scatter" : "ext::array_gather") +
                               (per_row ? ": index.flatten()[" : ": index[") +
                               std::to_string(bad_position) + "] is " + std::to_string(slot) +
                               ", outside [0, " + std::to_string(slots) + ")";
    return slot;
  };
  GatherPlan plan{.copy = {.item = {.shape = is_empty ? Shape{1, {0}} : to_shape(item),
                                    .width = width,
                                    .dst = kWrites ? array_data : grid_data,
                                    .src = kWrites ? grid_data : array_data},
                           .rows = {rows, grid.strides[0]},
                           .places = {places, grid.strides[dim]},
                           .to_grid = !kWrites},
                  .map = {draw_index(world, rows, places, slots, spoil),
                          array_data,
                          array.strides[0],
                          {slots, array.strides[dim]}},
                  .per_row = per_row,
                  .drop = drop,
                  .unique = !kWrites || is_empty};
  CopyPlan& copy = plan.copy.item;
  std::ranges::copy(without(without(array.strides, dim), 0),
                    kWrites ? copy.dst_strides : copy.src_strides);
  std::ranges::copy(without(without(grid.strides, dim), 0),
                    kWrites ? copy.src_strides : copy.dst_strides);

  // The world must not allocate and compare the table, whose contents depend on the thread order.
  std::vector<uint64_t> table(plan.unique ? 0 : rows * cuda::table_size(places), ~uint64_t{0});
  if (!table.empty()) plan.table = table.data(), world.most_launches = 3;
  if (is_empty && !world.on_gpu()) return;
  kWrites ? world.run(cpu::array_scatter, cuda::array_scatter, plan)
          : world.run(cpu::array_gather, cuda::array_gather, plan);
}

template <class Float>
void sum_case(World& world) {
  const int64_t rows = world.magnitude(4), planes = world.magnitude(4);
  const int64_t places = world.magnitude(100), elements = world.magnitude(70);
  const int64_t slots = world.magnitude(2 * places);
  const Sizes sizes{rows, planes, places, elements};
  const Layout layout = world.any_layout(sizes, sizeof(Float), /*written=*/false);
  char* const terms = world.allocate(sizes, sizeof(Float), layout, 0);
  for (int64_t number = 0; number < product(sizes); ++number) {
    int64_t offset = 0;
    for (int64_t d = 3, rest = number; d >= 0; rest /= sizes[d--]) {
      offset += rest % sizes[d] * layout.strides[d];
    }
    // The terms differ in magnitude, so adding them in another order would change the sum.
    const Float term = static_cast<Float>(world.between(-999, 999)) / world.magnitude(1 << 20);
    std::memcpy(terms + offset, &term, sizeof(Float));
  }
  const SlotIndices index = draw_index(world, rows, places, slots, [&](int64_t, int64_t) {
    return world.one_in(5) ? std::optional(bad_slot(world, slots)) : std::nullopt;
  });
  Sizes order(rows * places);
  for (int64_t row = 0; row < rows; ++row) {
    const auto first = order.begin() + row * places;
    std::iota(first, first + places, 0);
    std::ranges::stable_sort(first, first + places, {},
                             [&](int64_t place) { return index.of_row(row)[place]; });
  }

  const int64_t bytes = rows * planes * slots * elements * sizeof(Float);
  const SlotSumPlan plan{.sums = static_cast<char*>(std::memset(world.allocate(bytes), 0, bytes)),
                         .slots = slots,
                         .terms = terms,
                         .rows = {rows, layout.strides[0]},
                         .planes = {planes, layout.strides[1]},
                         .places = {places, layout.strides[2]},
                         .elements = {elements, layout.strides[3]},
                         .is_double = sizeof(Float) == 8,
                         .index = index,
                         .order = order.data()};
  world.run(cpu::sum_slots, cuda::sum_slots, plan);
}

const AddCases kCases = {{"gather", {copy_case<false>, 500}},
                         {"scatter", {copy_case<true>, 750}},
                         {"sum_float_slots", {sum_case<float>, 100}},
                         {"sum_double_slots", {sum_case<double>, 50}}};

}  // namespace
