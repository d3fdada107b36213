// The parts of a gather's gradient that only the GPU has: 16-bit sums, and hot slots.
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <cmath>

#include "cases.h"
#include "expectations.h"
#include "slot_plans.h"

using namespace ext;

namespace {

// The oracle sums in float32 on the CPU, between PyTorch's own conversions.
template <class Narrow>
void sum_in_float(const SlotSumPlan& plan, int64_t sum_count) {
  std::vector<float> terms, sums(sum_count);
  for_each_term(plan, [&](const char* term) { terms.push_back(load_element<Narrow>(term)); });
  SlotSumPlan wide = plan;
  wide.terms = reinterpret_cast<const char*>(terms.data());
  wide.sums = reinterpret_cast<char*>(sums.data());
  int64_t stride = sizeof(float);
  for (Extent* dim : {&wide.elements, &wide.places, &wide.planes, &wide.rows}) {
    dim->stride = std::exchange(stride, stride * dim->size);
  }
  cpu::sum_slots(wide);
  std::ranges::copy(sums, reinterpret_cast<Narrow*>(plan.sums));
}

// Random bytes as terms give subnormals, overflows and NaNs.
template <class Narrow, ElementType kType>
void narrow_case(World& world) {
  const DrawnSum drawn(world, sizeof(Narrow));
  const int64_t odds_of_bytes = world.pick({1, 300});
  for_each_term(drawn.plan, [&](char* address) {
    if (world.one_in(odds_of_bytes)) return;
    const float infinity = world.one_in(2) ? INFINITY : -INFINITY;
    const Narrow term = world.one_in(1000) ? infinity : draw_term<float>(world);
    std::memcpy(address, &term, sizeof(Narrow));
  });
  world.on_gpu() ? cuda::sum_narrow_slots(drawn.plan, kType, world.queue())
                 : sum_in_float<Narrow>(drawn.plan, drawn.sum_count);
  // The devices may differ in the payload of a NaN.
  Narrow* const sums = reinterpret_cast<Narrow*>(drawn.plan.sums);
  std::replace_if(sums, sums + drawn.sum_count, [](float sum) { return std::isnan(sum); }, NAN);
}

// A float32 gradient of one row, with its order only if the caller would sort it.
void sum_row(World& world, const std::vector<int32_t>& index, int64_t slots, int64_t elements) {
  const int64_t places = index.size(), bytes = slots * elements * sizeof(float);
  Sizes order(places);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t place) { return index[place]; });
  std::vector<float> terms(places * elements);
  for (float& term : terms) term = draw_term<float>(world);
  SlotSumPlan plan{.sums = static_cast<char*>(std::memset(world.allocate(bytes), 0, bytes)),
                   .slots = slots,
                   .terms = reinterpret_cast<const char*>(terms.data()),
                   .rows = {1, 0},
                   .planes = {1, 0},
                   .places = {places, 4 * elements},
                   .elements = {elements, 4},
                   .index = {{reinterpret_cast<const char*>(index.data()), 4, true}}};
  if (cuda::needs_order(plan)) plan.order = order.data();
  expect(world, (plan.order != nullptr) == (places > 1024), "only a long index may need a sort");
  world.run(cpu::sum_slots, cuda::sum_slots, plan);
  expect_launches(world, plan.order ? 2 : 1);
}

// Half of the index selects one slot. No thread may then make more than a small part of its loads.
void hot_slot_case(World& world) {
  std::vector<int32_t> index(world.pick({64, 1024, 32'768}));
  const int32_t slots = 5000, hot = world.pick({0, 77, slots - 1});
  for (int32_t& slot : index) slot = world.one_in(2) ? hot : world.between(0, slots - 1);
  sum_row(world, index, slots, world.pick({1, 5}));
  expect(world, index.size() <= 1024 || shim::most_accesses_of_a_thread < std::ssize(index) / 20,
         "one thread made " + std::to_string(shim::most_accesses_of_a_thread) + " accesses");
}

// Each slot must be summed by exactly one of two kernels, wherever its ranks start and end.
void nearly_hot_slots_case(World& world) {
  std::vector<int32_t> index;
  int32_t slots = 0;
  for (; index.size() <= 1024; ++slots) {
    index.insert(index.end(), 64 * world.between(0, 4) + world.pick({0, 0, 1, 63}), slots);
  }
  for (size_t i = 1; i < index.size(); ++i) std::swap(index[i], index[world.between(0, i)]);
  sum_row(world, index, slots, world.pick({1, 17}));
}

const AddCases kCases = {
    {"sum_half_slots", {narrow_case<c10::Half, ElementType::kHalf>, 40}},
    {"sum_bfloat16_slots", {narrow_case<c10::BFloat16, ElementType::kBFloat16>, 40}},
    {"sum_hot_slot", {hot_slot_case, 10}},
    {"sum_nearly_hot_slots", {nearly_hot_slots_case, 40}}};

}  // namespace
