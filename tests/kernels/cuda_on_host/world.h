// A World generates random sizes, layouts and memory from a seed. Each case runs in two worlds with
// the same seed, one for each device, which hold the same bytes at different addresses.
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

  // Cleared under an emulator, which takes seconds to reserve the GiB of addresses of a `far_dim`.
  static inline bool has_far_dims = true;

  int64_t between(int64_t low, int64_t high) {
    return std::uniform_int_distribution<int64_t>(low, high)(random_);
  }
  bool one_in(int64_t odds) { return between(1, odds) == 1; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, choices.size() - 1)];
  }
  // A number in [1, most], distributed about evenly on a logarithmic scale.
  int64_t magnitude(int64_t most);

  // A shape with about `elements` elements. As in a plan, no dim has size 1.
  Sizes sizes(int64_t elements, int most_dims);
  Layout dense_layout(const Sizes& sizes, int64_t width) const;
  Layout any_layout(const Sizes& sizes, int64_t width, bool written);

  // Random bytes that start `shift` past a 256-byte boundary. ASan reports any access beyond them.
  char* allocate(const Sizes& sizes, int64_t width, const Layout& layout, int64_t shift);
  char* allocate(int64_t bytes) { return allocate({bytes}, 1, {{1}}, 0); }

  // Runs the kernel of this world's device.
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

  // Compares all allocated memory, including the gaps between elements.
  bool has_same_bytes_as(const World& other) const;

  // Further expectations of the CUDA kernels. If an assertion is expected, bytes are not compared.
  std::string expected_assertion;
  int64_t most_launches = 1;
  // A case sets this to a message if the launcher did not choose the kernel that it means to test.
  std::string wrong_plan;
  // Set if a CPU kernel returns false for a bad input. The oracles in tests/kernels/aarch64 set it
  // too.
  bool found_bad_input = false;

 private:
  struct Region {
    char* data;
    size_t bytes;
    bool is_mapped;
  };

  void fill(Region region);

  std::mt19937_64 random_;
  bool on_gpu_;
  std::vector<Region> owned_, filled_;
};

ext::Shape to_shape(const Sizes& sizes);
int64_t product(const Sizes& sizes);
Sizes without(Sizes values, int dim);
