// The general strategy of stack and unbind_copy. The copy is cut into tiles that fit in cache, and
// the tiles are divided among threads. A tile is the same box of elements in a few neighbouring
// parts, so cache lines of the whole that several slices share are still cached when the next part
// needs them.
//
// A direct tile is one BoxCopy or BoxCast for each part. A staged tile takes two steps, each of
// which can use vectors. For stack, each part's box is first copied to a contiguous place in a
// buffer, and one BoxCopy then interleaves the buffer into the whole. unbind_copy does the reverse.
#include "cpu/copy/tiles.h"

#include <algorithm>
#include <memory>
#include <new>
#include <numeric>
#include <optional>

#include "cpu/copy/box_cast.h"
#include "cpu/copy/footprint.h"
#include "cpu/copy/layout.h"
#include "cpu/parallel.h"

namespace ext::cpu {
namespace {

// The same box of elements, in each of some neighbouring parts.
struct Tile {
  int64_t first_part;
  int64_t origin[kMaxRank];
  int64_t sizes[kMaxRank];  // of the box, and then the number of parts
};

int64_t count_tiles(const SlicePlan& plan, const Strategy& strategy) {
  int64_t count = divide_up(plan.count, strategy.tile_parts);
  for (int d = 0; d < plan.shape.rank; ++d) {
    count *= divide_up(plan.shape.sizes[d], strategy.tile_box.sizes[d]);
  }
  return count;
}

// Tiles are numbered in the order of the whole's memory.
void locate_tile(const SlicePlan& plan, const Strategy& strategy, int64_t index, Tile& tile) {
  const auto take = [&](int64_t size, int64_t extent, int64_t& first, int64_t& taken) {
    first = 0;
    if (extent < size) {
      const int64_t pieces = divide_up(size, extent);
      first = index % pieces * extent;
      index /= pieces;
    }
    taken = std::min(extent, size - first);
  };
  int64_t& parts = tile.sizes[plan.shape.rank] = 0;
  for (int d = plan.shape.rank - 1; d >= 0; --d) {
    if (parts == 0 && plan.slice_stride < plan.whole_strides[d]) {
      take(plan.count, strategy.tile_parts, tile.first_part, parts);
    }
    take(plan.shape.sizes[d], strategy.tile_box.sizes[d], tile.origin[d], tile.sizes[d]);
  }
  if (parts == 0) take(plan.count, strategy.tile_parts, tile.first_part, parts);
}

// The bytes from one part's box to the next in the staging buffer. Boxes that lie an odd number of
// cache lines apart do not compete for one cache set.
int64_t staging_stride(int64_t box_bytes) {
  if (box_bytes < 4 * kCacheLine) return box_bytes;
  return (divide_up(box_bytes, kCacheLine) | 1) * kCacheLine;
}

// Where a tile's slices are: in the whole, or in the staging buffer.
struct TileSlices {
  char* first;
  const int64_t* strides;  // of the tile's dims, and then between slices
};

// A copy that was set up for one part, and is reused for later parts of the same dtype and strides.
template <class Copy>
struct PreparedCopy {
  std::optional<Copy> copy;
  std::optional<Footprint> footprint;
  int64_t part;
  int64_t offset;  // of the tile in such a part
};

class TileCopier {
 public:
  TileCopier(const SlicePlan& plan, const Strategy& strategy, bool to_whole)
      : plan_(plan),
        strategy_(strategy),
        to_whole_(to_whole),
        rank_(plan.shape.rank),
        job_bytes_(strategy.method == Method::kStagedTiles ? kept_in_cache(job_bytes_of(plan))
                                                           : job_bytes_of(plan)) {
    fill_contiguous_strides(sizes_of(plan.shape), plan.width, contiguous_);
    *std::copy_n(plan.whole_strides, rank_, whole_strides_) = plan.slice_stride;
    if (strategy.method != Method::kStagedTiles) return;
    staging_stride_ = staging_stride(strategy.tile_box.numel() * plan.width);
    // If this allocation fails, tiles are copied directly: raising would leave `out` half written.
    buffer_.reset(new (std::nothrow) char[strategy.tile_parts * staging_stride_ + kCacheLine]);
  }

  void copy(int64_t index) {
    locate_tile(plan_, strategy_, index, tile_);
    const TileSlices in_whole{
        plan_.whole + tile_.first_part * plan_.slice_stride + offset_in(whole_strides_),
        whole_strides_};
    if (!buffer_) return copy_parts(in_whole);

    Strides strides;
    fill_contiguous_strides(sizes_of_a_slice(), plan_.width, strides);
    strides[rank_] = staging_stride_;
    char* const aligned = buffer_.get() + -reinterpret_cast<uintptr_t>(buffer_.get()) % kCacheLine;
    const TileSlices staged{aligned, strides};
    if (!to_whole_) copy_all_slices(staged, in_whole);
    copy_parts(staged);
    if (to_whole_) copy_all_slices(in_whole, staged);
  }

 private:
  std::span<const int64_t> sizes_of_a_slice() const { return {tile_.sizes, rank_}; }
  std::span<const int64_t> sizes_of_all_slices() const { return {tile_.sizes, rank_ + 1}; }

  int64_t offset_in(const int64_t* strides) const {
    return std::inner_product(strides, strides + rank_, tile_.origin, int64_t{0});
  }

  const int64_t* strides_of(int64_t part) const {
    return plan_.part_strides ? plan_.part_strides + part * rank_ : contiguous_;
  }

  bool are_alike(int64_t a, int64_t b) const {
    if (plan_.part_types && plan_.part_types[a] != plan_.part_types[b]) return false;
    return std::equal(strides_of(a), strides_of(a) + rank_, strides_of(b), std::equal_to());
  }

  // Copies the tile between `slices` and the parts.
  void copy_parts(const TileSlices& slices) const {
    const auto sizes = sizes_of_a_slice();
    const bool prefetches = strategy_.prefetches_next_part;
    PreparedCopy<BoxCopy> plain;
    PreparedCopy<BoxCast> cast;
    const auto copy_part = [&](auto& prepared, int64_t part, auto... types) {
      if (!prepared.copy || !are_alike(prepared.part, part)) {
        CopyLayout layout{sizes, plan_.width, slices.strides, strides_of(part), job_bytes_};
        if (!to_whole_) std::swap(layout.dst_strides, layout.src_strides);
        prepared.copy.emplace(layout, types...);
        if (prefetches) prepared.footprint.emplace(sizes, strides_of(part));
        prepared.part = part;
        prepared.offset = offset_in(strides_of(part));
      }
      if (prefetches && part + 1 < plan_.count && are_alike(part, part + 1)) {
        prepared.footprint->prefetch(plan_.parts[part + 1] + prepared.offset);
      }
      char* const in_slice = slices.first + (part - tile_.first_part) * slices.strides[rank_];
      char* const in_part = plan_.parts[part] + prepared.offset;
      to_whole_ ? (*prepared.copy)(in_slice, in_part) : (*prepared.copy)(in_part, in_slice);
    };
    for (int64_t part = tile_.first_part; part < tile_.first_part + tile_.sizes[rank_]; ++part) {
      if (plan_.part_types && plan_.part_types[part] != plan_.type) {
        copy_part(cast, part, plan_.part_types[part], plan_.type);
      } else {
        copy_part(plain, part);
      }
    }
  }

  // Copies the tile between the whole and the staging buffer, as one box.
  void copy_all_slices(const TileSlices& dst, const TileSlices& src) const {
    const BoxCopy copy({sizes_of_all_slices(), plan_.width, dst.strides, src.strides, job_bytes_});
    copy(dst.first, src.first);
  }

  const SlicePlan& plan_;
  const Strategy& strategy_;
  const bool to_whole_;
  const size_t rank_;
  const int64_t job_bytes_;
  Strides contiguous_, whole_strides_;
  Tile tile_;
  int64_t staging_stride_ = 0;
  std::unique_ptr<char[]> buffer_;
};

}  // namespace

void copy_tiles(const SlicePlan& plan, const Strategy& strategy, bool to_whole) {
  parallel_ranges(count_tiles(plan, strategy), strategy.tile_cost, [&](int64_t begin, int64_t end) {
    TileCopier copier(plan, strategy, to_whole);
    for (int64_t index = begin; index < end; ++index) copier.copy(index);
  });
}

}  // namespace ext::cpu
