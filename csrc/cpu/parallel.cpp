// A parallel region ends only when every thread has run. If another process holds a core, that
// takes a scheduler's time slice: milliseconds, for a job of microseconds. So each region is timed
// against the sum of its threads' chunks, and jobs stay serial for a while once threads lose on
// balance.
#include "cpu/parallel.h"

#include <ATen/Parallel.h>
#include <torch/csrc/stable/c/shim.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <limits>

namespace ext::cpu {
namespace {

using Nanoseconds = int64_t;

// A job of this size outlasts a time slice, so threads gain even on shared cores.
constexpr int64_t kAlwaysParallelBytes = 32 << 20;

// Time that threads have saved is kept as credit against later losses, so that a rare stall on an
// idle machine changes nothing. A higher limit would delay the response to a busy machine.
constexpr Nanoseconds kMostCredit = 10'000'000;

// After a loss that exceeds the credit, jobs stay serial for this many times the excess, which
// bounds the cost of trying threads again. The upper limit is for a process that was suspended
// during a job.
constexpr int64_t kSerialTimePerLoss = 48;
constexpr Nanoseconds kLongestSerialTime = 1'000'000'000;

// Chunks are about equal, so one that took this many times as long as the fastest was interrupted.
constexpr int64_t kMostChunkRatio = 3;

// Callers may race on these. A lost update costs no more than one poor choice.
std::atomic<Nanoseconds> credit = kMostCredit / 4, serial_until = 0;
std::atomic<bool> always_parallel = false;

Nanoseconds now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// at::parallel_for, as compiled into libtorch. The one in the header needs -fopenmp, with which
// clang would bring a second OpenMP runtime, and so a second set of threads, into the process.
template <class Task>
void parallel_for(int64_t count, int64_t grain, const Task& task) {
  struct Region {
    const Task task;
    std::atomic<bool> has_failed = false;
    std::exception_ptr first_error = nullptr;
  } region{task};
  // The C interface would reduce an exception to a status code, so it is saved here and rethrown.
  const auto run_chunk = [](int64_t begin, int64_t end, void* context) {
    Region& region = *static_cast<Region*>(context);
    try {
      region.task(begin, end);
    } catch (...) {
      if (!region.has_failed.exchange(true)) region.first_error = std::current_exception();
    }
  };
  const AOTITorchError status = torch_parallel_for(0, count, grain, run_chunk, &region);
  if (region.first_error) std::rethrow_exception(region.first_error);
  TORCH_INTERNAL_ASSERT(status == AOTI_TORCH_SUCCESS);
}

// Estimates how long one thread would have taken, from the times of the chunks.
class ChunkTimes {
 public:
  void add(Nanoseconds time, int64_t items) {
    sum_ += time;
    const double per_item = static_cast<double>(time) / items;
    for (double least = least_per_item_;
         per_item < least && !least_per_item_.compare_exchange_weak(least, per_item);) {
    }
  }

  Nanoseconds serial_time(int64_t items) const {
    return std::min<double>(sum_, least_per_item_ * items * kMostChunkRatio);
  }

 private:
  std::atomic<Nanoseconds> sum_ = 0;
  std::atomic<double> least_per_item_ = std::numeric_limits<double>::max();
};

// Adds the time that a region saved, which may be negative, to the credit. If the credit runs out,
// jobs become serial for a while from `end` on.
void update_credit(Nanoseconds saved, Nanoseconds end) {
  const Nanoseconds balance = credit.load(std::memory_order_relaxed) + saved;
  credit.store(std::clamp<Nanoseconds>(balance, 0, kMostCredit), std::memory_order_relaxed);
  if (balance < 0) serial_until = end + std::min(-balance * kSerialTimePerLoss, kLongestSerialTime);
}

}  // namespace

void set_always_parallel(bool always) {
  always_parallel = always;
}

void split_among_threads(int64_t count, int64_t item_bytes, RangeTask task) {
  // Small items are handed out 64 at a time, so that no two threads write to one cache line.
  const int64_t group = item_bytes < 64 ? 64 : 1;
  const int64_t groups = at::divup(count, group);
  const int64_t grain = at::divup(kBytesPerThread, group * item_bytes);
  // Captured by value: each pointer that a thread follows is a miss in its cache.
  const auto run_chunk = [=](int64_t begin, int64_t end) {
    task(begin * group, std::min(end * group, count));
  };
  const bool has_one_chunk = groups <= grain || at::get_num_threads() == 1;
  if (has_one_chunk || always_parallel || count * item_bytes >= kAlwaysParallelBytes) {
    return parallel_for(groups, grain, run_chunk);
  }

  const Nanoseconds start = now();
  if (start < serial_until || at::in_parallel_region()) return task(0, count);
  ChunkTimes chunk_times;
  parallel_for(groups, grain, [run_chunk, &chunk_times](int64_t begin, int64_t end) {
    const Nanoseconds chunk_start = now();
    run_chunk(begin, end);
    chunk_times.add(now() - chunk_start, end - begin);
  });
  const Nanoseconds end = now();
  update_credit(chunk_times.serial_time(groups) - (end - start), end);
}

}  // namespace ext::cpu
