#include <algorithm>

#include "cases.h"
#include "plans/cat.h"

using namespace ext;

namespace {

void cat_case(World& world) {
  const int64_t width = world.pick({1, 2, 4, 8, 16});
  const int64_t alignment = world.one_in(2) ? 16 : world.pick<int64_t>({width, width, 1});
  const bool is_large = world.one_in(100);
  const int64_t count = is_large          ? 2
                        : world.one_in(8) ? world.pick({70, 140, 141, 300})
                                          : world.between(2, 6);
  const int64_t elements = is_large ? (1 << 20) / width : world.magnitude(4096) / count;
  Sizes sizes = world.sizes(elements, world.one_in(8) ? 9 : 3);
  const int dim = world.between(0, sizes.size());
  sizes.insert(sizes.begin() + dim, 0);

  // Lengths with a common factor let narrow elements move several at a time.
  const int64_t factor = is_large ? 1 : world.pick({1, 1, 2, 4, 16});
  const bool is_strided = world.one_in(2);
  std::vector<char*> parts;
  Sizes ends, part_strides;
  for (int64_t end = 0; std::ssize(parts) < count; ends.push_back(end += sizes[dim])) {
    sizes[dim] = factor * world.between(1, 3);
    Layout layout = world.dense_layout(sizes, width);
    while (is_strided && (world.one_in(2) || (layout.far_dim >= 0 && count > 6))) {
      layout = world.any_layout(sizes, width, /*written=*/false);
    }
    parts.push_back(world.allocate(sizes, width, layout, alignment * world.between(0, 17)));
    part_strides.insert(part_strides.end(), layout.strides.begin(), layout.strides.end());
  }

  sizes[dim] = ends.back();
  const Layout whole = world.one_in(2) ? world.any_layout(sizes, width, /*written=*/true)
                                       : world.dense_layout(sizes, width);
  CatPlan plan{.shape = to_shape(sizes),
               .dim = dim,
               .width = width,
               .whole = world.allocate(sizes, width, whole, alignment * world.between(0, 17)),
               .count = count,
               .parts = parts.data(),
               .ends = ends.data(),
               .part_strides = part_strides.data()};
  std::ranges::copy(whole.strides, plan.whole_strides);
  const bool is_usual =
      whole.strides == world.dense_layout(sizes, width).strides && sizes.size() <= 6 && !is_large;
  world.most_launches = is_usual ? divide_up(count, 50) : count;
  world.run(cpu::cat, cuda::cat, plan);
}

const AddCases kCases = {{"cat", {cat_case, 1500}}};

}  // namespace
