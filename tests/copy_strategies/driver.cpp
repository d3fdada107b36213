// Reads a SlicePlan from stdin, runs the CPU copy engine on it with loops that do nothing, and
// prints each choice that was made: an enum's name and value, or the name of a flag that is set.
#include <cstdlib>
#include <iostream>
#include <set>
#include <string>
#include <vector>

// The choosers get other names, so that the engine calls the recording ones below.
#define choose_strategy real_choose_strategy
#define choose_box_loop real_choose_box_loop
#define choose_cast_source real_choose_cast_source
#define choose_weave_loop real_choose_weave_loop
#include "cpu/copy/strategy.cpp"
#undef choose_strategy
#undef choose_box_loop
#undef choose_cast_source
#undef choose_weave_loop

#include "cpu/copy/slices.h"
#include "cpu/parallel.h"

namespace {

std::set<std::string> choices;
ext::cpu::Processor processor;

void record(const std::string& type, auto value) {
  choices.insert(type + " " + std::to_string(static_cast<int>(value)));
}

int64_t read_number() {
  int64_t number;
  if (!(std::cin >> number)) std::exit(2);
  return number;
}

constexpr auto kNothing = [](auto...) {};

}  // namespace

namespace ext::cpu {

Strategy choose_strategy(const SlicePlan& plan, bool to_whole) {
  const Strategy strategy = real_choose_strategy(plan, to_whole);
  record("Method", strategy.method);
  if (strategy.prefetches_next_part) choices.insert("prefetches_next_part");
  if (strategy.weaves_past_cache) choices.insert("weaves_past_cache");
  return strategy;
}

BoxChoice choose_box_loop(const Box& box, int64_t job_bytes, Processor) {
  const BoxChoice choice = real_choose_box_loop(box, job_bytes, processor);
  record("BoxLoop", choice.loop);
  return choice;
}

CastSource choose_cast_source(const Box& box, int64_t elements) {
  const CastSource source = real_choose_cast_source(box, elements);
  record("CastSource", source);
  return source;
}

WeaveChoice choose_weave_loop(const Weave& weave, Processor) {
  const WeaveChoice choice = real_choose_weave_loop(weave, processor);
  record("WeaveLoop", choice.loop);
  return choice;
}

}  // namespace ext::cpu

// Included only now, because it calls choose_weave_loop.
#include "cpu/copy/loops.h"

namespace ext::cpu {

const LoopTarget LoopTarget::baseline = {};

const CopyLoops CopyLoops::baseline = {
    .weave_to_whole = [](const Weave&, WeaveChoice) {},
    .weave_to_parts = [](const Weave&, WeaveChoice) {},
    .copy_runs = kNothing,
    .pack_runs = kNothing,
    .stream_runs = kNothing,
    .copy_non_temporal = kNothing,
    .copy_listed = kNothing,
    .repeat_runs = kNothing,
    .find_cast = [](ElementType, ElementType) -> CastLoop { return kNothing; },
};

void split_among_threads(int64_t count, int64_t, RangeTask task) {
  task(0, count);
}

}  // namespace ext::cpu

int main() {
  using namespace ext;
  processor.vector_bytes = read_number();
  const bool to_whole = read_number(), has_part_strides = read_number(), has_casts = read_number();

  // A few copies go to memcpy and not to a loop, so both sides need memory. The parts share theirs.
  std::vector<char> whole(read_number()), part(read_number());
  SlicePlan plan = {.whole = whole.data()};
  plan.type = static_cast<ElementType>(read_number());
  plan.width = width_of(plan.type);
  plan.count = read_number();
  plan.slice_stride = read_number();
  plan.shape.rank = read_number();
  for (int d = 0; d < plan.shape.rank; ++d) plan.shape.sizes[d] = read_number();
  for (int d = 0; d < plan.shape.rank; ++d) plan.whole_strides[d] = read_number();

  const std::vector<char*> parts(plan.count, part.data());
  std::vector<ElementType> part_types;
  std::vector<int64_t> part_strides;
  for (int64_t i = 0; i < plan.count; ++i) {
    part_types.push_back(static_cast<ElementType>(read_number()));
    for (int d = 0; d < plan.shape.rank; ++d) part_strides.push_back(read_number());
  }
  plan.parts = parts.data();
  if (has_part_strides) plan.part_strides = part_strides.data();
  if (has_casts) plan.part_types = part_types.data();

  cpu::copy_slices(plan, to_whole);
  for (const std::string& choice : choices) std::cout << choice << "\n";
}
