#include <algorithm>
#include <cstring>

#include "cases.h"
#include "plans/route.h"

using namespace ext;

namespace {

// Fills the input with ids of a few shards, or of any, and perhaps with some out of range.
void draw_ids(World& world, const RoutePlan& plan, char* ids) {
  const int64_t width = plan.ids.width, largest = width == 4 ? INT32_MAX : INT64_MAX;
  const int64_t last = std::min(plan.index_num - 1, largest), often = world.between(0, last);
  const int64_t bad = !plan.drop && world.one_in(4) ? world.between(0, plan.count - 1) : -1;
  const int64_t odds_of_any = world.pick({1, 3, 1000});
  for (int64_t position = 0; position < plan.count; ++position) {
    int64_t id = world.one_in(odds_of_any) ? world.between(0, last)
                                           : world.pick<int64_t>({0, often, often, last});
    if (position == bad || (plan.drop && world.one_in(9))) {
      id = world.pick<int64_t>({-1, -largest - 1, last < largest ? last + 1 : -100});
    }
    if (position == bad) {
      world.expected_assertion = "ext::shard_route: input.flatten()[" + std::to_string(position) +
                                 "] is " + std::to_string(id) + ", outside [0, " +
                                 std::to_string(plan.index_num - 1) + "]";
    }
    int64_t offset = 0;
    const Shape& shape = plan.ids.shape;
    for (int64_t d = shape.rank - 1, rest = position; d >= 0; rest /= shape.sizes[d--]) {
      offset += rest % shape.sizes[d] * plan.ids.src_strides[d];
    }
    std::memcpy(ids + offset, &id, width);
  }
}

void route_ids(World& world, const Sizes& sizes, int64_t nshards) {
  const int64_t width = world.pick({4, 8}), count = product(sizes);
  const int64_t index_num = world.pick<int64_t>(
      {nshards, world.between(1, 3 * nshards), world.magnitude(INT64_MAX / 2), INT64_MAX});
  Split split = world.pick({Split::kCeil, Split::kFloor, Split::kBalanced});
  if (split == Split::kFloor && nshards > index_num) split = Split::kBalanced;
  const auto words = [&](int64_t n) { return reinterpret_cast<int64_t*>(world.allocate(8 * n)); };
  RoutePlan plan{.count = count,
                 .index_num = index_num,
                 .nshards = nshards,
                 .sizes = shard_sizes(index_num, nshards, split),
                 .drop = world.one_in(2),
                 .counts = words(nshards),
                 .order = words(count),
                 .inverse = words(count)};
  if (count > 0) {
    const Layout dense = world.dense_layout(sizes, width);
    const Layout layout =
        world.one_in(2) ? world.any_layout(sizes, width, /*written=*/true) : dense;
    char* const ids = world.allocate(sizes, width, layout, width * world.between(0, 3));
    plan.ids = {
        .shape = to_shape(sizes), .width = width, .dst = world.allocate(count * width), .src = ids};
    std::ranges::copy(dense.strides, plan.ids.dst_strides);
    std::ranges::copy(layout.strides, plan.ids.src_strides);
    draw_ids(world, plan, ids);
  }

  const cuda::RoutePasses layout(count, nshards);
  std::vector<uint64_t> scratch(layout.scratch_words(), 0xDEAD'BEEF'DEAD'BEEF);
  if (std::ssize(scratch) > 5 * count + 2048) world.wrong_plan = "scratch is not linear in the ids";
  world.most_launches = 3 * layout.passes + (layout.passes > 1);
  const auto on_gpu = [&](const RoutePlan&, cuda::Queue queue) {
    cuda::route(plan, scratch.data(), queue);
  };
  world.run(cpu::route, on_gpu, plan);
}

Sizes any_sizes(World& world) {
  return world.one_in(20) ? Sizes{0} : world.sizes(world.magnitude(4000), world.pick({1, 3, 9}));
}

// Shard counts stay small where possible. The kernels use a block for each bucket and, with several
// passes, a thread for each shard, and both are slow to emulate.
void one_pass_case(World& world) {
  const Sizes sizes = any_sizes(world);
  route_ids(world, sizes, world.magnitude(20));
}

void many_shards_case(World& world) {
  const Sizes sizes = world.sizes(world.between(1, 3000), 2);
  route_ids(world, sizes, world.pick<int64_t>({255, 1023, 1024, 5000, 70'000, 1 << 20}));
}

// So many ids that the scan over their tiles needs more than one round.
void long_case(World& world) {
  route_ids(world, {(1 << 2 * cuda::kTileBits) + 1500}, 2);
}

const AddCases kCases = {{"route", {one_pass_case, 100}},
                         {"route_many_shards", {many_shards_case, 16}},
                         {"route_long", {long_case, 1}}};

}  // namespace
