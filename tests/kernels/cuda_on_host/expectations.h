// What a case can require of the CUDA kernels once they have run, besides the CPU's bytes.
#pragma once

#include <cuda_runtime.h>

#include <string>

#include "world.h"

inline void expect(World& world, bool holds, const std::string& fault) {
  if (world.on_gpu() && !holds && world.wrong_plan.empty()) world.wrong_plan = fault;
}

inline void expect_launches(World& world, int64_t count) {
  world.most_launches = count;
  expect(world, std::ssize(shim::launches) == count,
         std::to_string(shim::launches.size()) + " launches, not " + std::to_string(count));
}

// A kernel is known by the type of its first argument.
template <class Argument>
void expect_kernel(World& world, const std::string& name) {
  const bool is_first =
      !shim::launches.empty() && std::any_cast<Argument>(&shim::launches[0].first_argument);
  expect(world, is_first, "the first launch is not " + name);
}

// Of the `bytes` that a copy loads and then stores, `percent` must move 16 at a time.
inline void expect_vectors(World& world, int64_t bytes, int percent) {
  const int64_t reached = 100 * 16 * shim::accesses[16] / (2 * bytes);
  expect(world, reached >= percent, std::to_string(reached) + "% of the bytes move as vectors");
}
