#include "ops/support/pool.h"

#include <c10/core/CPUAllocator.h>
#include <pthread.h>
#include <sys/mman.h>

#include <atomic>
#include <charconv>
#include <cstdlib>
#include <mutex>
#include <string_view>

namespace ext::pool {
namespace {

constexpr const char* kSetting = "TORCH_EXT_POOL_MB";
constexpr size_t kDefaultMib = 256, kMostMib = 1 << 30;
constexpr size_t kUnsetBound = SIZE_MAX;

constexpr size_t kHugePageBytes = 2 << 20;

// From this size on, a buffer holds a whole huge page wherever it starts. malloc reuses smaller
// ones well enough.
constexpr size_t kLeastLargeBytes = 2 * kHugePageBytes;

// A new block has 1/8 more room than its first output, since a cache grows at each step. Pages that
// are never touched cost no memory. A block serves outputs that leave up to 1/4 of it unused.
constexpr size_t kSpareRoomDivisor = 8, kMostUnusedDivisor = 4;

// Blocks start this far apart within their huge pages, in turn. Otherwise the outputs of one call
// would compete for the same cache sets.
constexpr size_t kStaggerBytes = 4096 + 320, kStaggers = 16;

#if C10_ASAN_ENABLED
constexpr bool kIsSanitized = true;  // a reused block would hide an overrun or a use after free
#else
constexpr bool kIsSanitized = false;
#endif

// The header of a pooled buffer. It lies in the buffer's mapping just before the data, and its size
// keeps the data 64-byte aligned, as torch's allocator does.
struct alignas(64) Block {
  void* mapping;
  size_t mapped_bytes, capacity;
  Block* older;  // while it is free

  void* data() { return this + 1; }
  static Block* of(void* data) { return static_cast<Block*>(data) - 1; }
};

void unmap_list(Block* block) {
  while (block != nullptr) {
    const Block last = *block;
    munmap(last.mapping, last.mapped_bytes);
    block = last.older;
  }
}

// The free blocks, newest first. Blocks are unmapped outside the lock, since that is slow.
class FreeBlocks {
 public:
  Block* take(size_t bytes) {
    const std::lock_guard lock(mutex);
    for (Block** link = &newest_; *link != nullptr; link = &(*link)->older) {
      const size_t capacity = (*link)->capacity;
      if (bytes <= capacity && capacity - bytes <= capacity / kMostUnusedDivisor) {
        return std::exchange(*link, (*link)->older);
      }
    }
    return nullptr;
  }

  // Adds `block` unless it is null. Then unlinks the oldest blocks until the rest fit in `bound`
  // bytes, and returns them for the caller to unmap.
  Block* add_and_trim(Block* block, size_t bound) {
    const std::lock_guard lock(mutex);
    if (block != nullptr) block->older = std::exchange(newest_, block);
    Block** link = &newest_;
    for (; *link != nullptr && (*link)->mapped_bytes <= bound; link = &(*link)->older) {
      bound -= (*link)->mapped_bytes;
    }
    return std::exchange(*link, nullptr);
  }

  std::mutex mutex;

 private:
  Block* newest_ = nullptr;
};

// These have no destructor to run, so a tensor may still be freed while the process exits.
constinit FreeBlocks free_blocks;
constinit std::atomic<size_t> bound_bytes = kUnsetBound, blocks_mapped = 0;

// A forked child must not inherit a held lock. It also empties its pool, since writing to the
// inherited blocks would copy their pages.
[[maybe_unused]] const int kForkHandlers =
    pthread_atfork([] { free_blocks.mutex.lock(); }, [] { free_blocks.mutex.unlock(); },
                   [] {
                     free_blocks.mutex.unlock();
                     empty();
                   });

// Returns null if the block would be too large for the pool to keep, or if mmap fails.
Block* map_block(size_t bytes) {
  const size_t bound = bound_bytes;
  const size_t lead = blocks_mapped++ % kStaggers * kStaggerBytes + sizeof(Block);
  if (bytes > bound || bytes + lead > bound) return nullptr;
  const size_t mapped_bytes = std::min(bound, lead + bytes + bytes / kSpareRoomDivisor);
  void* const mapping =
      mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  return new (Block::of(static_cast<char*>(mapping) + lead))
      Block{mapping, mapped_bytes, mapped_bytes - lead, nullptr};
}

void give_back(void* data) {
  c10::profiledCPUMemoryReporter().Delete(data);
  unmap_list(free_blocks.add_and_trim(Block::of(data), bound_bytes));
}

c10::DataPtr allocate_unpooled(size_t bytes) {
  try {
    return c10::GetCPUAllocator()->allocate(bytes);
  } catch (const c10::Error&) {
    if (!empty()) throw;
    return c10::GetCPUAllocator()->allocate(bytes);
  }
}

c10::DataPtr allocate_large(size_t bytes) {
  // A program that has set an allocator of its own expects all memory to come from there.
  if (kIsSanitized || c10::GetCPUAllocator() != c10::GetDefaultCPUAllocator()) {
    return allocate_unpooled(bytes);
  }
  Block* block = free_blocks.take(bytes);
  if (block == nullptr) block = map_block(bytes);
  if (block == nullptr) return allocate_unpooled(bytes);
  c10::DataPtr data(block->data(), block->data(), give_back, at::kCPU);
  c10::profiledCPUMemoryReporter().New(data.get(), bytes);
  return data;
}

// Asks for huge pages only where the buffer covers them fully. A partly used one would waste
// memory.
void advise_huge_pages(void* data, size_t bytes) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(data);
  const uintptr_t begin = (address + kHugePageBytes - 1) & ~(kHugePageBytes - 1);
  const uintptr_t end = (address + bytes) & ~(kHugePageBytes - 1);
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);  // only advice: may fail
}

struct OutputAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    if (bytes < kLeastLargeBytes) return allocate_unpooled(bytes);
    c10::DataPtr data = allocate_large(bytes);
    advise_huge_pages(data.get(), bytes);
    return data;
  }

  void copy_data(void* destination, const void* source, size_t bytes) const override {
    default_copy_data(destination, source, bytes);
  }
};

}  // namespace

c10::Allocator* output_allocator() {
  // The setting is not read while the library loads, since an error there would end the process.
  static OutputAllocator* const allocator = [] {
    if (bound_bytes == kUnsetBound) set_bound(bound_from_environment());
    return new OutputAllocator;
  }();
  return allocator;
}

void set_bound(size_t bytes) {
  bound_bytes = bytes;
  unmap_list(free_blocks.add_and_trim(nullptr, bytes));
}

size_t bound_from_environment() {
  const char* const setting = std::getenv(kSetting);
  const std::string_view text = setting ? setting : "";
  if (text.empty()) return kDefaultMib << 20;
  size_t mib = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), mib);
  TORCH_CHECK_VALUE(error == std::errc() && end == text.end() && mib <= kMostMib,
                    "torch_ext: ", kSetting, " is '", text,
                    "'; it must be a whole number from 0 to ", kMostMib);
  return mib << 20;
}

bool empty() {
  Block* const dropped = free_blocks.add_and_trim(nullptr, 0);
  unmap_list(dropped);
  return dropped != nullptr;
}

}  // namespace ext::pool
