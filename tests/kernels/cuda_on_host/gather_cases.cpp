#include "cases.h"
#include "expectations.h"
#include "slot_plans.h"

using namespace ext;

namespace {

// With kMany, the index is about as long as the hash tables of one block allow, or longer.
template <bool kWrites, bool kMany = false>
void copy_case(World& world) {
  const bool per_row = world.one_in(2), drop = world.one_in(2), is_empty = world.one_in(20);
  const int64_t width = world.pick({1, 2, 4, 8, 16}), rows = per_row ? world.magnitude(9) : 1;
  const int64_t places =
      kMany ? world.pick({2048, 2049, 3000}) / rows : world.magnitude(600 / rows);
  const int64_t slots = world.magnitude(2 * places);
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
  std::vector<uint64_t> table(cuda::needs_table(plan) ? rows * cuda::table_size(places) : 0,
                              ~uint64_t{0});
  if (!table.empty()) plan.table = table.data();
  if (is_empty && !world.on_gpu()) return;
  kWrites ? world.run(cpu::array_scatter, cuda::array_scatter, plan)
          : world.run(cpu::array_gather, cuda::array_gather, plan);
  const bool is_small = !kMany || rows * std::bit_ceil<uint64_t>(places) <= 2048;
  expect_launches(world, plan.unique || is_small ? 1 : 3);
}

// Gathers more rows than the CPU expects to find in its caches, so that it prefetches them.
void cold_case(World& world) {
  const int64_t places = 4096, run = 16 * world.between(50, 60);
  char* const array = world.allocate(places * run);
  const auto keep = [](int64_t, int64_t) { return std::optional<int64_t>(); };
  GatherPlan plan{.copy = {.item = {.shape = to_shape({run / 16}),
                                    .width = 16,
                                    .dst = world.allocate(places * run),
                                    .dst_strides = {16},
                                    .src = array,
                                    .src_strides = {16}},
                           .rows = {1, 0},
                           .places = {places, run},
                           .to_grid = true},
                  .map = {draw_index(world, 1, places, places, keep), array, 0, {places, run}},
                  .unique = true};
  world.run(cpu::array_gather, cuda::array_gather, plan);
}

template <class Float>
void sum_case(World& world) {
  const DrawnSum drawn(world, sizeof(Float));
  for_each_term(drawn.plan, [&](char* address) {
    const Float term = world.one_in(50) ? -0.0 : draw_term<Float>(world);
    std::memcpy(address, &term, sizeof(Float));
  });
  world.run(cpu::sum_slots, cuda::sum_slots, drawn.plan);
}

const AddCases kCases = {
    {"gather", {copy_case<false>, 500}},         {"gather_cold", {cold_case, 1}},
    {"scatter", {copy_case<true>, 750}},         {"scatter_many", {copy_case<true, true>, 60}},
    {"sum_float_slots", {sum_case<float>, 100}}, {"sum_double_slots", {sum_case<double>, 50}}};

}  // namespace
