// Usage: threads COUNT. Prints what cpu/parallel.cpp does with that many of torch's threads.
#include <ATen/Parallel.h>

#include <atomic>
#include <iostream>
#include <mutex>
#include <set>
#include <thread>

#include "cpu/parallel.h"

namespace {

using namespace ext::cpu;

constexpr int64_t kItems = 1000;

// The threads that a large job ran on, or 0 unless it covered each item once.
size_t count_threads() {
  std::mutex mutex;
  std::set<std::thread::id> threads;
  std::multiset<int64_t> items;
  parallel_ranges(kItems, kBytesPerThread, [&](int64_t begin, int64_t end) {
    const std::lock_guard lock(mutex);
    threads.insert(std::this_thread::get_id());
    while (begin < end) items.insert(begin++);
  });
  bool is_covered = items.size() == kItems;
  for (int64_t item = 0; item < kItems; ++item) is_covered &= items.contains(item);
  return is_covered ? threads.size() : 0;
}

struct Thrown {
  int64_t end;
};

}  // namespace

int main(int count, char** args) {
  if (count != 2) return 2;
  at::set_num_threads(std::stoi(args[1]));
  std::cout << "threads: " << count_threads() << "\n";
  std::thread([] { std::cout << "from another thread: " << count_threads() << "\n"; }).join();

  std::atomic<size_t> nested = 0;
  parallel_ranges(kItems, kBytesPerThread, [&](int64_t, int64_t) { nested += count_threads(); });
  std::cout << "sum over nested jobs: " << nested << "\n";

  try {
    parallel_ranges(kItems, kBytesPerThread, [](int64_t, int64_t end) {
      if (end == kItems) throw Thrown{end};
    });
  } catch (const Thrown& thrown) {
    std::cout << "caught: " << thrown.end << "\n";
  }
}
