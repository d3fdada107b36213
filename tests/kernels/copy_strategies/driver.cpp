// Usage: driver [FILE]. Reads a SlicePlan from stdin, runs the CPU copy engine on it, and prints
// each choice that was made: an enum's name and value, or the name of a flag that is set. The copy
// is made within FILE, which holds the whole and then each part, or else among zeros.
#include <fcntl.h>
#include <sys/mman.h>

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

void record(const std::string& type, auto value) {
  choices.insert(type + " " + std::to_string(static_cast<int>(value)));
}

int64_t read_number() {
  int64_t number;
  if (!(std::cin >> number)) std::exit(2);
  return number;
}

char* map_memory(const char* file, int64_t bytes) {
  const int flags = file ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
  void* const memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, file ? open(file, O_RDWR) : -1, 0);
  if (memory == MAP_FAILED) std::exit(2);
  return static_cast<char*>(memory);
}

}  // namespace

namespace ext::cpu {

Strategy choose_strategy(const SlicePlan& plan, bool to_whole) {
  const Strategy strategy = real_choose_strategy(plan, to_whole);
  record("Method", strategy.method);
  if (strategy.prefetches_next_part) choices.insert("prefetches_next_part");
  if (strategy.weaves_past_cache) choices.insert("weaves_past_cache");
  return strategy;
}

BoxChoice choose_box_loop(const Box& box, int64_t job_bytes, Processor processor) {
  const BoxChoice choice = real_choose_box_loop(box, job_bytes, processor);
  record("BoxLoop", choice.loop);
  return choice;
}

CastSource choose_cast_source(const Box& box, int64_t elements) {
  const CastSource source = real_choose_cast_source(box, elements);
  record("CastSource", source);
  return source;
}

WeaveChoice choose_weave_loop(const Weave& weave, Processor processor) {
  const WeaveChoice choice = real_choose_weave_loop(weave, processor);
  record("WeaveLoop", choice.loop);
  return choice;
}

void split_among_threads(int64_t count, int64_t, RangeTask task) {
  task(0, count);
}

}  // namespace ext::cpu

int main(int count, char** args) {
  using namespace ext;
  const bool to_whole = read_number(), has_part_strides = read_number(), has_casts = read_number();

  SlicePlan plan = {.whole = map_memory(count > 1 ? args[1] : nullptr, read_number())};
  plan.type = static_cast<ElementType>(read_number());
  plan.width = width_of(plan.type);
  plan.count = read_number();
  plan.slice_stride = read_number();
  plan.shape.rank = read_number();
  for (int d = 0; d < plan.shape.rank; ++d) plan.shape.sizes[d] = read_number();
  for (int d = 0; d < plan.shape.rank; ++d) plan.whole_strides[d] = read_number();

  std::vector<char*> parts;
  std::vector<ElementType> part_types;
  std::vector<int64_t> part_strides;
  for (int64_t i = 0; i < plan.count; ++i) {
    parts.push_back(plan.whole + read_number());
    part_types.push_back(static_cast<ElementType>(read_number()));
    for (int d = 0; d < plan.shape.rank; ++d) part_strides.push_back(read_number());
  }
  plan.parts = parts.data();
  if (has_part_strides) plan.part_strides = part_strides.data();
  if (has_casts) plan.part_types = part_types.data();

  cpu::copy_slices(plan, to_whole);
  for (const std::string& choice : choices) std::cout << choice << "\n";
}
