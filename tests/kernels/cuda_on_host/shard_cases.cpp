#include <algorithm>
#include <cstring>

#include "cases.h"
#include "plans/shard.h"

using namespace ext;

namespace {

void shard_case(World& world) {
  const int64_t width = world.pick({4, 8}), count = world.magnitude(20'000);
  const Sizes sizes = world.sizes(count, world.pick({1, 3, 9}));
  const Layout dense = world.dense_layout(sizes, width);
  const bool strided = world.one_in(2);
  const Layout layout = strided ? world.any_layout(sizes, width, /*written=*/true) : dense;
  char* const ids = world.allocate(sizes, width, layout, width * world.between(0, 3));

  const int64_t largest = width == 4 ? INT32_MAX : INT64_MAX;
  const int64_t last = world.one_in(4) ? largest : world.between(0, 999);
  const int64_t start = world.between(0, last), size = world.between(0, last - start);
  const bool marks = world.one_in(2);
  const int64_t bad = !marks && world.one_in(4) ? world.between(0, product(sizes) - 1) : -1;
  for (int64_t position = 0; position < product(sizes); ++position) {
    int64_t id = world.pick({world.between(0, last), start, start + size, last});
    if (position == bad || (marks && world.one_in(5))) {
      id = world.pick<int64_t>({-1, -largest - 1, last < largest ? last + 1 : -100});
    }
    if (position == bad) {
      world.expected_assertion = "ext::shard_index: input.flatten()[" + std::to_string(position) +
                                 "] is " + std::to_string(id) + ", outside [0, " +
                                 std::to_string(last) + "]";
    }
    int64_t offset = 0;
    for (int64_t d = sizes.size() - 1, rest = position; d >= 0; rest /= sizes[d--]) {
      offset += rest % sizes[d] * layout.strides[d];
    }
    std::memcpy(ids + offset, &id, width);
  }

  ShardPlan plan{
      .ids = {.shape = to_shape(sizes),
              .width = width,
              .dst = world.allocate(sizes, width, dense, 0),
              .src = ids},
      .rule = {static_cast<uint64_t>(last) + 1, static_cast<uint64_t>(start),
               static_cast<uint64_t>(size), world.between(-100, 1)},
      .foreign = marks ? reinterpret_cast<bool*>(world.allocate(product(sizes))) : nullptr};
  std::ranges::copy(dense.strides, plan.ids.dst_strides);
  std::ranges::copy(layout.strides, plan.ids.src_strides);
  world.run(cpu::shard, cuda::shard, plan);
}

const AddCases kCases = {{"shard", {shard_case, 300}}};

}  // namespace
