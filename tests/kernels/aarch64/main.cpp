// Usage: plans CASE SEEDS. Holds the CPU kernels to oracles.cpp, on the random plans of
// tests/kernels/cuda_on_host. Without arguments, lists the cases and how many seeds each has.
#include <cuda_runtime.h>

#include <cstdio>

#include "cases.h"
#include "cpu/parallel.h"

// Stands in for cpu/parallel.cpp, which needs torch's threads.
void ext::cpu::split_among_threads(int64_t count, int64_t, RangeTask task) {
  task(0, count / 3);
  task(count / 3, count);
}

int main(int count, char** args) {
  if (count == 1) {
    for (const auto& [name, each] : all_cases()) std::printf("%s %d\n", name.c_str(), each.seeds);
    return 0;
  }
  if (count != 3) return 2;
  World::has_far_dims = false;
  shim::launches.resize(1);  // some cases look at the first
  const auto run_case = all_cases().at(args[1]).run;
  for (int seed = 0; seed < std::stoi(args[2]); ++seed) {
    World kernel(seed, /*on_gpu=*/false), oracle(seed, /*on_gpu=*/true);
    run_case(kernel);
    run_case(oracle);
    const bool has_result = oracle.expected_assertion.empty();
    if (kernel.found_bad_input != oracle.found_bad_input ||
        (has_result && !kernel.has_same_bytes_as(oracle))) {
      std::fprintf(stderr, "%s, seed %d: not what the oracle gives\n", args[1], seed);
      return 1;
    }
  }
}
