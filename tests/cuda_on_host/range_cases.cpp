#include <algorithm>
#include <cstring>

#include "cases.h"
#include "common/range_element.h"
#include "cpu/kernels.h"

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

// Elements up to this size fit the type.
int64_t reach_of(RangeType type) {
  return type == RangeType::kHalf ? 60'000 : int64_t{1} << (type == RangeType::kInt32 ? 30 : 61);
}

}  // namespace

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
                       .real_start = start * scale,
                       .real_step = distance * scale / length};
  world.run(cpu::range, cuda::range, plan);
}

void pack_bounds_case(World& world) {
  cuda::ScatteredBounds bounds;
  char* const packed = world.allocate(bounds.kCount * bounds.kSlotBytes);
  for (int i = 0; i < bounds.kCount; ++i) {
    bounds.widths[i] = world.pick({0, 1, 2, 4, 8});
    bounds.addresses[i] = world.allocate(bounds.widths[i]);
    if (world.on_gpu()) continue;
    std::memset(packed + i * bounds.kSlotBytes, 0, bounds.kSlotBytes);
    std::memcpy(packed + i * bounds.kSlotBytes, bounds.addresses[i], bounds.widths[i]);
  }
  if (world.on_gpu()) cuda::pack_bounds(bounds, packed, world.queue());
}
