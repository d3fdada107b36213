// Usage: cuda_on_host CASE FIRST_SEED END_SEED. Checks that the CUDA kernels write the same bytes
// as the CPU kernels, and prints the address of each kernel that it launched. Without arguments,
// lists the cases and how many seeds each needs.
#include <cuda_runtime.h>

#include <cstdio>
#include <set>

#include "cases.h"
#include "cpu/parallel.h"

// Stands in for cpu/parallel.cpp, which needs torch's threads.
void ext::cpu::split_among_threads(int64_t count, int64_t, RangeTask task) {
  task(0, count / 3);
  task(count / 3, count);
}

namespace {

// Runs a case on both devices. Returns a description of the failure, or an empty string.
std::string check(void (*run_case)(World&), uint64_t seed) {
  World cpu(seed, /*on_gpu=*/false), gpu(seed, /*on_gpu=*/true);
  shim::launches.clear();
  shim::assertions.clear();
  std::ranges::fill(shim::accesses, 0);
  shim::most_accesses_of_a_thread = 0;
  run_case(cpu);
  run_case(gpu);
  if (!gpu.wrong_plan.empty()) return gpu.wrong_plan;
  if (shim::launches.empty() || std::ssize(shim::launches) > gpu.most_launches) {
    return std::to_string(shim::launches.size()) + " launches";
  }
  for (const shim::Launch& launch : shim::launches) {
    if (launch.stream != gpu.queue().stream) return "a launch on another stream";
  }
  const std::string assertion = shim::assertions.empty() ? "" : shim::assertions[0];
  if (assertion != gpu.expected_assertion) {
    return "asserted '" + assertion + "', not '" + gpu.expected_assertion + "'";
  }
  return !assertion.empty() || gpu.has_same_bytes_as(cpu) ? "" : "other bytes than the CPU's";
}

}  // namespace

int main(int count, char** args) {
  if (count == 1) {
    for (const auto& [name, each] : all_cases()) std::printf("%s %d\n", name.c_str(), each.seeds);
    return 0;
  }
  if (count != 4) return 2;
  std::set<const void*> kernels;
  for (uint64_t seed = std::stoull(args[2]); seed < std::stoull(args[3]); ++seed) {
    if (const std::string fault = check(all_cases().at(args[1]).run, seed); !fault.empty()) {
      std::fprintf(stderr, "%s, seed %lu: %s\n", args[1], seed, fault.c_str());
      return 1;
    }
    for (const shim::Launch& launch : shim::launches) kernels.insert(launch.kernel);
  }
  for (const void* kernel : kernels) std::printf("%p\n", kernel);
}
