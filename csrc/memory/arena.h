// A heap for large blocks, which keeps freed memory so that reusing it costs no page faults.
//
// Memory is mapped in regions, with huge pages. Each region is divided into extents, which are live
// blocks or free space. An allocation splits a free extent, and a release merges neighbours:
//
//     | live |  free: kept ... untouched  | live | live |  free: kept  |
//
// The start of a free extent is *kept*: its pages are still in memory. The rest has never been
// touched, or was returned to the system. An allocation takes the smallest kept stretch that holds
// it. When more is kept than the policy allows, the longest kept stretches are cut short.
//
// This class knows nothing of torch, so that ThreadSanitizer can check it alone.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <utility>

namespace ext::memory {

class Arena {
 public:
  // As a bound, this allows what brings the arena up to the most that has been live at once.
  static constexpr size_t kUpToPeak = SIZE_MAX;

  // Kept memory beyond this is marked so that the kernel can take it when memory is short.
  static constexpr size_t kFirmlyKeptBytes = 256 << 20;

  struct Usage {
    size_t live, kept, mapped;  // now
    size_t allocated, reused;   // in total; reused bytes needed no page fault
  };

  // Returns a block that is aligned to 64 bytes, or null if the system has no memory for it.
  void* allocate(size_t bytes);

  // Returns the bytes that the block took, or 0 if `data` is not a live block. It never allocates.
  size_t release(void* data);

  // Sets the most bytes that are kept.
  void set_bound(size_t bytes);

  // Returns all free memory to the system, and says whether there was any. The peak starts afresh.
  bool empty();

  Usage usage();

  // For pthread_atfork, since a child must not inherit a held lock.
  std::mutex& mutex() { return mutex_; }

 private:
  struct Extent {
    size_t size, kept;
    bool is_free, starts_region;
  };
  using Extents = std::map<uintptr_t, Extent>;
  using Position = Extents::iterator;
  // Pairs of a size and an address. Every extent has an entry, with a size of 0 while it is live.
  using Index = std::set<std::pair<size_t, uintptr_t>>;

  Position find_free(size_t size);
  Position map_region(size_t size);
  Position insert(uintptr_t address, Extent extent);
  void update(Position position, Extent extent);
  void erase(Position position);
  Position merge_with_next(Position position);
  bool is_whole_region(Position position) const;
  size_t allowance() const;
  void trim(size_t most_kept);

  std::mutex mutex_;
  Extents extents_;
  Index by_size_, by_kept_;
  Usage usage_ = {};
  size_t peak_ = 0, bound_ = 0;
};

}  // namespace ext::memory
