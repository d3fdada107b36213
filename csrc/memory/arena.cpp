#include "memory/arena.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <iterator>
#include <new>

namespace ext::memory {
namespace {

constexpr size_t kAlignment = 64, kHugePage = 2 << 20;

// Each block is followed by this gap. Without it, blocks whose size is a power of two would all
// compete for the same cache sets.
constexpr size_t kStagger = 4096 + 320;

// A new region is as large as all earlier ones together, within these limits, unless the block
// needs more. Free space merges only within a region, but a region occupies address space.
constexpr size_t kMinRegion = 256 << 20, kMaxRegion = 1 << 30;

// Blocks never pack perfectly. Under kUpToPeak, the arena may exceed the peak by this fraction of
// it, or each step of a steady program would return pages only to fault them in again.
constexpr size_t kPeakSlackDivisor = 16;

// No machine has this much memory, and sums of such sizes do not overflow.
constexpr size_t kMaxBlock = size_t{1} << 56;

constexpr uintptr_t round_down(uintptr_t value, size_t step) {
  return value & ~(step - 1);
}

constexpr uintptr_t round_up(uintptr_t value, size_t step) {
  return round_down(value + step - 1, step);
}

// Applies `advice` to the whole pages of `page` bytes in [begin, end). It is harmless if it fails.
void advise(uintptr_t begin, uintptr_t end, size_t page, int advice) {
  begin = round_up(begin, page);
  end = round_down(end, page);
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, advice);
}

void unmap(uintptr_t begin, uintptr_t end) {
  if (begin < end) munmap(reinterpret_cast<void*>(begin), end - begin);
}

// Returns an address that is aligned to a huge page, or 0. A gap always follows the mapping, so the
// kernel cannot merge regions into one that is larger than memory, which `fork` could not copy.
uintptr_t map_huge_pages(size_t size) {
  void* const mapping =
      mmap(nullptr, size + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return 0;
  const uintptr_t first = reinterpret_cast<uintptr_t>(mapping), begin = round_up(first, kHugePage);
  unmap(first, begin);
  unmap(begin + size, first + size + kHugePage);
  advise(begin, begin + size, kHugePage, MADV_HUGEPAGE);  // on all of it, so it stays one mapping
  return begin;
}

}  // namespace

void* Arena::allocate(size_t bytes) try {
  if (bytes > kMaxBlock) return nullptr;
  const size_t size = round_up(bytes, kAlignment) + kStagger;
  const std::lock_guard lock(mutex_);
  Position block = find_free(size);
  if (block == extents_.end()) block = map_region(size);
  if (block == extents_.end()) return nullptr;

  const Extent found = block->second;
  const size_t reused = std::min(found.kept, size);
  if (found.size > size) {
    insert(block->first + size, {found.size - size, found.kept - reused, true, false});
  }
  update(block, {size, 0, false, found.starts_region});
  usage_.live += size;
  usage_.allocated += bytes;
  usage_.reused += std::min(reused, bytes);
  peak_ = std::max(peak_, usage_.live);
  trim(allowance());
  return reinterpret_cast<void*>(block->first);
} catch (const std::bad_alloc&) {
  return nullptr;
}

size_t Arena::release(void* data) {
  const std::lock_guard lock(mutex_);
  Position position = extents_.find(reinterpret_cast<uintptr_t>(data));
  if (position == extents_.end() || position->second.is_free) return 0;
  const uintptr_t begin = position->first;
  const size_t size = position->second.size;
  usage_.live -= size;
  update(position, {size, size, true, position->second.starts_region});
  merge_with_next(position);
  if (!position->second.starts_region && std::prev(position)->second.is_free) {
    position = merge_with_next(std::prev(position));
  }
  // This must happen under the lock: the kernel may discard whatever was written before the advice.
  // Advice on part of a huge page would split it.
  if (usage_.kept > kFirmlyKeptBytes && allowance() > kFirmlyKeptBytes) {
    advise(std::max(position->first, round_down(begin, kHugePage)),
           std::min(position->first + position->second.size, round_up(begin + size, kHugePage)),
           kHugePage, MADV_FREE);
  }
  trim(allowance());
  return size;
}

void Arena::set_bound(size_t bytes) {
  const std::lock_guard lock(mutex_);
  bound_ = bytes;
  trim(allowance());
}

bool Arena::empty() {
  const std::lock_guard lock(mutex_);
  const bool has_kept = usage_.kept > 0;
  trim(0);
  peak_ = usage_.live;
  return has_kept;
}

Arena::Usage Arena::usage() {
  const std::lock_guard lock(mutex_);
  return usage_;
}

Arena::Position Arena::find_free(size_t size) {
  if (const auto kept = by_kept_.lower_bound({size, 0}); kept != by_kept_.end()) {
    return extents_.find(kept->second);
  }
  // Some pages must be faulted in. Of the tightest few fits, take the one that needs the fewest.
  constexpr int kCandidates = 16;
  Position best = extents_.end();
  auto fit = by_size_.lower_bound({size, 0});
  for (int tried = 0; tried < kCandidates && fit != by_size_.end(); ++tried, ++fit) {
    const Position candidate = extents_.find(fit->second);
    if (best == extents_.end() || candidate->second.kept > best->second.kept) best = candidate;
  }
  return best;
}

Arena::Position Arena::map_region(size_t size) {
  const size_t needed = round_up(size, kHugePage);
  const size_t usual = bound_ == 0 ? 0 : std::clamp(usage_.mapped, kMinRegion, kMaxRegion);
  for (const size_t region : {std::max(needed, usual), needed}) {
    const uintptr_t begin = map_huge_pages(region);
    if (begin == 0) continue;
    try {
      const Position position = insert(begin, {region, 0, true, true});
      usage_.mapped += region;
      return position;
    } catch (const std::bad_alloc&) {
      unmap(begin, begin + region);
    }
  }
  return extents_.end();
}

// The entries are allocated before anything changes, so a failure leaves the arena as it was.
Arena::Position Arena::insert(uintptr_t address, Extent extent) {
  Index size_entry = {{extent.size, address}}, kept_entry = {{extent.kept, address}};
  const Position position = extents_.emplace(address, extent).first;
  by_size_.merge(size_entry);
  by_kept_.merge(kept_entry);
  usage_.kept += extent.kept;
  return position;
}

void Arena::update(Position position, Extent extent) {
  const auto move_entry = [&](Index& index, size_t from, size_t to) {
    auto entry = index.extract({from, position->first});
    entry.value().first = to;
    index.insert(std::move(entry));
  };
  const Extent old = std::exchange(position->second, extent);
  move_entry(by_size_, old.is_free ? old.size : 0, extent.is_free ? extent.size : 0);
  move_entry(by_kept_, old.kept, extent.kept);
  usage_.kept += extent.kept - old.kept;
}

// The extent must be free.
void Arena::erase(Position position) {
  by_size_.erase({position->second.size, position->first});
  by_kept_.erase({position->second.kept, position->first});
  usage_.kept -= position->second.kept;
  extents_.erase(position);
}

// Untouched pages between two kept stretches then count as kept, which only makes trimming earlier.
Arena::Position Arena::merge_with_next(Position position) {
  const Position next = std::next(position);
  if (next == extents_.end() || next->second.starts_region || !next->second.is_free)
    return position;
  const Extent first = position->second, second = next->second;
  erase(next);
  const size_t kept = second.kept > 0 ? first.size + second.kept : first.kept;
  update(position, {first.size + second.size, kept, true, first.starts_region});
  return position;
}

bool Arena::is_whole_region(Position position) const {
  const auto next = std::next(position);
  return position->second.starts_region && (next == extents_.end() || next->second.starts_region);
}

size_t Arena::allowance() const {
  if (bound_ != kUpToPeak) return bound_;
  return std::min(peak_, peak_ - usage_.live + peak_ / kPeakSlackDivisor);
}

void Arena::trim(size_t most_kept) {
  static const size_t page = sysconf(_SC_PAGESIZE);
  while (usage_.kept > most_kept) {
    const Position position = extents_.find(by_kept_.rbegin()->second);
    const uintptr_t begin = position->first;
    Extent extent = position->second;
    // The cut is at a huge page's boundary if it can be, so that the page need not be split.
    const size_t excess = std::min(extent.kept, usage_.kept - most_kept);
    const uintptr_t cut = std::max(begin, round_down(begin + extent.kept - excess, kHugePage));
    if (cut == begin && is_whole_region(position)) {
      unmap(begin, begin + extent.size);
      usage_.mapped -= extent.size;
      erase(position);
      continue;
    }
    // Touching a block faults in its whole huge page, so more than `kept` may be in memory.
    advise(cut, begin + extent.size, page, MADV_DONTNEED);
    extent.kept = cut - begin;
    update(position, extent);
  }
}

}  // namespace ext::memory
