// Runs a grid on one host thread. A kernel's threads are fibers if it has a barrier.
#include <cuda_runtime.h>
#include <sanitizer/common_interface_defs.h>
#include <ucontext.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <stdexcept>

namespace {

constexpr int kMostThreads = 1024, kWarp = 32;

struct Fiber {
  ucontext_t context;
  std::vector<char> stack = std::vector<char>(48 << 10);
  bool finished;
};

Fiber fibers[kMostThreads];
Fiber* running;
const std::function<void()>* body;
ucontext_t scheduler;
const void* scheduler_stack;
size_t scheduler_stack_bytes;

// How many threads passed a true predicate to the barrier that they are reaching, and to the last.
int votes, last_votes;

void yield() {
  __sanitizer_start_switch_fiber(nullptr, scheduler_stack, scheduler_stack_bytes);
  swapcontext(&running->context, &scheduler);
  __sanitizer_finish_switch_fiber(nullptr, nullptr, nullptr);
}

void fiber_main() {
  __sanitizer_finish_switch_fiber(nullptr, &scheduler_stack, &scheduler_stack_bytes);
  (*body)();
  running->finished = true;
  yield();
}

// Runs a thread up to its next barrier. Returns true if the thread finished instead.
bool advance(unsigned thread, bool from_start) {
  Fiber& fiber = fibers[thread];
  if (from_start) {
    getcontext(&fiber.context);
    fiber.context.uc_stack = {fiber.stack.data(), 0, fiber.stack.size()};
    makecontext(&fiber.context, fiber_main, 0);
    fiber.context.uc_stack = {};  // or ASan would forget the stack's red zones at each switch
    fiber.finished = false;
  }
  threadIdx.x = thread;
  running = &fiber;
  __sanitizer_start_switch_fiber(nullptr, fiber.stack.data(), fiber.stack.size());
  swapcontext(&scheduler, &fiber.context);
  __sanitizer_finish_switch_fiber(nullptr, nullptr, nullptr);
  running = nullptr;
  return fiber.finished;
}

void run_block(const std::vector<unsigned>& threads) {
  if (advance(threads[0], /*from_start=*/true)) {
    for (size_t i = 1; i < threads.size(); ++i) {
      threadIdx.x = threads[i];
      (*body)();
    }
    return;
  }
  for (bool first_round = true, finished = false; !finished; first_round = false) {
    if (!first_round) finished = advance(threads[0], /*from_start=*/false);
    for (size_t i = 1; i < threads.size(); ++i) {
      if (advance(threads[i], first_round) != finished) {
        throw std::logic_error("some threads of a block missed a barrier");
      }
    }
    last_votes = std::exchange(votes, 0);
  }
}

// A GPU runs blocks and threads in any order. Varying it here exposes a kernel that relies on one.
std::vector<unsigned> in_any_order(unsigned count) {
  static std::mt19937 random;
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  return order;
}

}  // namespace

void shim::run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  body = &kernel;
  gridDim.x = blocks;
  const std::vector<unsigned> thread_order = in_any_order(threads);
  for (const unsigned block : in_any_order(blocks)) {
    blockIdx.x = block;
    std::fill_n(accesses_of_thread, threads, 0);
    run_block(thread_order);
  }
}

void __syncthreads() {
  if (running == nullptr) throw std::logic_error("some threads of a block missed a barrier");
  yield();
}

int __syncthreads_count(bool predicate) {
  votes += predicate;
  __syncthreads();
  return last_votes;
}

uint64_t __shfl_up_sync(unsigned, uint64_t value, int distance) {
  // Calls alternate between two buffers, so that each call needs only one barrier.
  static uint64_t offered[2][kMostThreads];
  static bool turn[kMostThreads];
  const int thread = threadIdx.x;
  uint64_t* const values = offered[turn[thread] ^= true];
  values[thread] = value;
  __syncthreads();
  return values[thread % kWarp >= distance ? thread - distance : thread];
}
