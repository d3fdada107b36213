// Drives one arena with seeded random calls from several threads, which free each other's blocks.
// It aborts if two live blocks overlap, or if a live block loses what was written to it.
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

#include "memory/arena.h"

namespace {

using ext::memory::Arena;

constexpr int kThreads = 4, kBlocksPerThread = 20000, kMaxLive = 200;

struct Block {
  size_t size;
  char mark;
};

Arena arena;
std::mutex live_mutex;  // never held during a call of the arena, whose races it would hide
std::map<char*, Block> live;
int checked = 0;

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "%s\n", what);
  std::abort();
}

// Trimming and merging act at a block's ends, and writing all of it would take minutes.
void for_each_marked_byte(char* data, size_t size, const auto& visit) {
  for (const size_t at : {size_t{0}, size / 2, size - 1}) visit(data[at]);
}

void allocate(std::mt19937_64& random) {
  const size_t size = 1 + random() % (size_t{1} << (10 + random() % 16));
  char* const data = static_cast<char*>(arena.allocate(size));
  require(data != nullptr && reinterpret_cast<uintptr_t>(data) % 64 == 0, "a bad address");
  const char mark = 1 + random() % 100;
  for_each_marked_byte(data, size, [&](char& byte) { byte = mark; });
  const std::lock_guard lock(live_mutex);
  const auto next = live.lower_bound(data);
  require(next == live.end() || data + size <= next->first, "a block overlaps the next");
  require(next == live.begin() || std::prev(next)->first + std::prev(next)->second.size <= data,
          "a block overlaps the one before");
  live.emplace(data, Block{size, mark});
}

// Returns false if no more than `at_least` blocks are live.
bool release(std::mt19937_64& random, size_t at_least) {
  std::unique_lock lock(live_mutex);
  if (live.size() <= at_least) return false;
  const auto entry = live.extract(std::next(live.begin(), random() % live.size()));
  ++checked;
  lock.unlock();
  for_each_marked_byte(entry.key(), entry.mapped().size, [&](char byte) {
    require(byte == entry.mapped().mark, "a live block has changed");
  });
  require(!arena.release(entry.key() + 1), "an inner address is taken for a block");
  require(arena.release(entry.key()), "a live block is unknown");
  return true;
}

void work(int seed) {
  std::mt19937_64 random(seed);
  const size_t bounds[] = {0, 16 << 20, 1 << 30, Arena::kUpToPeak, Arena::kUpToPeak};
  for (int i = 0; i < kBlocksPerThread; ++i) {
    allocate(random);
    const size_t at_least = random() % 500 == 0 ? 0 : kMaxLive - random() % 20;
    while (release(random, at_least)) {
    }
    if (random() % 2000 == 0) arena.empty();
    if (random() % 1000 == 0) arena.set_bound(bounds[random() % std::size(bounds)]);
    const Arena::Usage usage = arena.usage();
    require(usage.live + usage.kept <= usage.mapped, "more is in use than is mapped");
  }
  while (release(random, 0)) {
  }
}

}  // namespace

int main() {
  arena.set_bound(Arena::kUpToPeak);
  std::vector<std::thread> threads;
  for (int seed = 0; seed < kThreads; ++seed) threads.emplace_back(work, seed);
  for (std::thread& thread : threads) thread.join();
  arena.empty();
  const Arena::Usage usage = arena.usage();
  require(usage.live + usage.kept + usage.mapped == 0, "memory is left at the end");
  std::printf("%d blocks checked\n", checked);
}
