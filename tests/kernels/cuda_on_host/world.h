// Seeded random tensors. Two worlds of one seed hold the same bytes at different addresses.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>
#include <string>
#include <type_traits>
#include <vector>

#include "plans/copy.h"
#include "plans/queue.h"

using Sizes = std::vector<int64_t>;

// How a tensor lies in memory.
struct Layout {
  Sizes strides;     // in bytes
  int far_dim = -1;  // a dim whose stride does not fit 32 bits
};

class World {
 public:
  World(uint64_t seed, bool on_gpu) : random_(seed), on_gpu_(on_gpu) {}
  World(const World&) = delete;
  ~World();

  // Far dims reserve many GiB of addresses, for which an emulator takes seconds.
  static inline bool has_far_dims = true;

  int64_t between(int64_t low, int64_t high) {
    return std::uniform_int_distribution<int64_t>(low, high)(random_);
  }
  bool one_in(int64_t odds) { return between(1, odds) == 1; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, choices.size() - 1)];
  }
  // Each power of two up to `most` is about as likely.
  int64_t magnitude(int64_t most);

  // No dim has size 1, as in a plan.
  Sizes sizes(int64_t elements, int most_dims);
  Layout dense_layout(const Sizes& sizes, int64_t width) const;
  Layout any_layout(const Sizes& sizes, int64_t width, bool written);

  // Random bytes, `shift` past a 256-byte boundary, with nothing readable after them.
  char* allocate(const Sizes& sizes, int64_t width, const Layout& layout, int64_t shift);
  char* allocate(int64_t bytes) { return allocate({bytes}, 1, {{1}}, 0); }

  // Runs one of the two kernels.
  template <class Plan>
  void run(const auto& cpu_kernel, const auto& cuda_kernel, const Plan& plan) {
    if (on_gpu_) return cuda_kernel(plan, queue());
    if constexpr (std::is_same_v<decltype(cpu_kernel(plan)), bool>) {
      found_bad_input = !cpu_kernel(plan);
    } else {
      cpu_kernel(plan);
    }
  }
  bool on_gpu() const { return on_gpu_; }
  ext::cuda::Queue queue() { return {"ext::test", this}; }

  // Gaps between elements count too.
  bool has_same_bytes_as(const World& other) const;

  // What the CUDA kernels must do besides. If they must assert, the bytes are not compared.
  std::string expected_assertion;
  int64_t most_launches = 1;
  // Set by a case whose CUDA side did not choose the plan that the case is for.
  std::string wrong_plan;
  // For the CPU kernels that say so, and for tests/aarch64's oracles of them.
  bool found_bad_input = false;

 private:
  struct Region {
    char* data;
    size_t bytes;
    bool is_mapped;
  };

  void fill(Region window);

  std::mt19937_64 random_;
  bool on_gpu_;
  std::vector<Region> owned_, windows_;
};

ext::Shape to_shape(const Sizes& sizes);
int64_t product(const Sizes& sizes);
Sizes without(Sizes values, int dim);
