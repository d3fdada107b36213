// Random indices, and random plans of a gather's gradient.
#pragma once

#include <algorithm>
#include <cstring>
#include <numeric>
#include <optional>

#include "plans/gather_on_gpu.h"
#include "world.h"

// An index in any layout, with duplicates. `spoil(row, place)` may override an element.
template <class Spoil>
ext::SlotIndices draw_index(World& world, int64_t rows, int64_t places, int64_t slots,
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

inline int64_t bad_slot(World& world, int64_t slots) {
  return world.pick<int64_t>({-1, slots, INT32_MIN, INT32_MAX});
}

// Calls visit(address) for each term, in row-major order.
template <class Visit>
void for_each_term(const ext::SlotSumPlan& plan, const Visit& visit) {
  const ext::Extent dims[] = {plan.elements, plan.places, plan.planes, plan.rows};
  const int64_t count = dims[0].size * dims[1].size * dims[2].size * dims[3].size;
  for (int64_t number = 0; number < count; ++number) {
    int64_t offset = 0, rest = number;
    for (const ext::Extent dim : dims) {
      offset += rest % dim.size * dim.stride;
      rest /= dim.size;
    }
    visit(const_cast<char*>(plan.terms) + offset);
  }
}

// The terms differ in magnitude, so adding them in another order would change the sum.
template <class Float>
Float draw_term(World& world) {
  return static_cast<Float>(world.between(-999, 999)) / world.magnitude(1 << 20);
}

// A plan whose terms are still random bytes. It also sets the launches that the plan may take.
class DrawnSum {
 public:
  DrawnSum(World& world, int64_t width) {
    // A long index has slots with any number of terms, so some are hot and some nearly so.
    const bool is_long = world.one_in(3), is_sorted = world.one_in(2);
    const int64_t rows = world.magnitude(is_long ? 2 : 4),
                  planes = world.magnitude(is_long ? 2 : 4);
    const int64_t longest = is_sorted ? 2000 : ext::cuda::kMostUnsortedPlaces;
    const int64_t places = !is_long          ? world.magnitude(100)
                           : world.one_in(4) ? world.pick<int64_t>({256, 257, 320, longest})
                                             : world.between(200, is_sorted ? longest : 400);
    const bool is_wide = places < 9 && world.one_in(3);
    const int64_t elements = world.magnitude(is_wide ? 3000 : (is_long ? 20 : 70));
    const int64_t slots = world.magnitude(is_long ? 40 : 2 * places);
    const Sizes sizes{rows, planes, places, elements};
    const Layout layout = world.any_layout(sizes, width, /*written=*/false);
    const char* const terms = world.allocate(sizes, width, layout, 0);
    const int64_t bad_odds = world.pick({5, 5, 10'000});
    const auto spoil = [&](int64_t, int64_t) -> std::optional<int64_t> {
      if (world.one_in(bad_odds)) return bad_slot(world, slots);
      return is_long ? std::optional(world.magnitude(slots) - 1) : std::nullopt;
    };
    const ext::SlotIndices index = draw_index(world, rows, places, slots, spoil);
    order_.resize(rows * places);
    for (int64_t row = 0; row < rows; ++row) {
      const auto first = order_.begin() + row * places;
      std::iota(first, first + places, 0);
      std::ranges::stable_sort(first, first + places, {},
                               [&](int64_t place) { return index.of_row(row)[place]; });
    }

    sum_count = rows * planes * slots * elements;
    char* const sums = world.allocate(sum_count * width);
    std::memset(sums, 0, sum_count * width);
    plan = {.sums = sums,
            .slots = slots,
            .terms = terms,
            .rows = {rows, layout.strides[0]},
            .planes = {planes, layout.strides[1]},
            .places = {places, layout.strides[2]},
            .elements = {elements, layout.strides[3]},
            .is_double = width == 8,
            .index = index,
            .order = is_sorted ? order_.data() : nullptr};
    world.most_launches = is_sorted && places > 256 ? 2 : 1;
  }
  DrawnSum(const DrawnSum&) = delete;

  ext::SlotSumPlan plan;
  int64_t sum_count;

 private:
  Sizes order_;
};
