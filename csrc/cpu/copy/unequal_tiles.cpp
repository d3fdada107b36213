// The general strategy of cat. The output (the whole) is cut into equal tiles that fit in cache,
// regardless of where the parts begin, and the tiles are divided among threads. For each tile, a
// search finds the first part that overlaps it. Each part's overlap is then one strided copy:
//
//     parts   a a a b b c c c c c c c
//     tiles   0 0 0 0 1 1 1 1 2 2 2 2     tile 1 copies the end of b and the start of c
#include "cpu/copy/unequal_tiles.h"

#include <algorithm>
#include <numeric>

#include "cpu/copy/box_cast.h"
#include "cpu/copy/tile_box.h"
#include "cpu/parallel.h"
#include "plans/segments.h"

namespace ext::cpu {
namespace {

// Larger tiles touch longer stretches of memory; smaller ones stay in L2.
constexpr int64_t kMostTileBytes = 256 << 10;

// A small job gets smaller tiles, so that threads get even chunks, but not so small that setting up
// a tile takes a noticeable time.
constexpr int64_t kFewestTiles = 8, kLeastTileBytes = 16 << 10;

// If parts share cache lines of the whole, each part passes over the entire tile, so the tile
// should fit in L1. With more parts than this, such a tile would leave each a box too small for its
// set-up.
constexpr int64_t kMostPartsForSmallTiles = 16;

// The cost of an element outside a long run, as the bytes that could be copied in the same time.
constexpr int64_t kLoneElementCost = 4;

// A cast needs runs of this many elements to keep its vectors full.
constexpr int64_t kLeastCastRun = 64;

int64_t width_of_part(const CatPlan& plan, int64_t part) {
  return plan.part_types ? width_of(plan.part_types[part]) : plan.width;
}

// The part whose layout shapes the tiles: the first that is not contiguous along the last dim.
int64_t find_model_part(const CatPlan& plan) {
  for (int64_t part = 0; part < plan.count; ++part) {
    if (plan.strides_of(part)[plan.shape.rank - 1] != width_of_part(plan, part)) return part;
  }
  return 0;
}

void choose_tile_box(const CatPlan& plan, Shape& box) {
  Shape mean_part = plan.shape;
  mean_part.sizes[plan.dim] /= plan.count;
  const bool share_lines = mean_part.sizes[plan.dim] * plan.whole_strides[plan.dim] < kCacheLine;
  const int64_t job_bytes = plan.shape.numel() * plan.width;
  const int64_t bytes = share_lines && plan.count <= kMostPartsForSmallTiles
                            ? kLeastTileBytes
                            : std::clamp(job_bytes / kFewestTiles, kLeastTileBytes, kMostTileBytes);
  grow_tile_box({plan.shape, plan.whole_strides},
                {mean_part, plan.strides_of(find_model_part(plan))}, bytes / plan.width, box);
}

// The number of elements in the innermost dims that are contiguous under `strides`.
int64_t innermost_run(std::span<const int64_t> sizes, const int64_t* strides, int64_t width) {
  int64_t run = 1;
  for (int d = std::ssize(sizes) - 1; d >= 0 && (sizes[d] == 1 || strides[d] == run * width); --d) {
    run *= sizes[d];
  }
  return run;
}

// Like BoxCast, but fast for short runs on either side too, by casting small pieces in a buffer.
void cast_box(const CopyLayout& layout, ElementType from, ElementType to, char* dst,
              const char* src) {
  const auto [sizes, width, dst_strides, src_strides, job_bytes] = layout;
  const int64_t elements = product(sizes), least_run = lesser(kLeastCastRun, elements);
  const bool writes_runs = innermost_run(sizes, dst_strides, width) >= least_run;
  const bool reads_runs = innermost_run(sizes, src_strides, width_of(from)) >= least_run;
  const bool fits_buffer = elements <= kMostGatheredElements;
  if (writes_runs && (reads_runs || fits_buffer)) return BoxCast(layout, from, to)(dst, src);

  if (fits_buffer) {
    alignas(kCacheLine) char buffer[kMostGatheredElements * width_of(ElementType::kComplexDouble)];
    Strides dense;
    fill_contiguous_strides(sizes, width, dense);
    BoxCast({sizes, width, dense, src_strides, 0}, from, to)(buffer, src);
    return BoxCopy({sizes, width, dst_strides, dense, 0})(dst, buffer);
  }
  const int d = std::ranges::find_if(sizes, [](int64_t size) { return size > 1; }) - sizes.begin();
  const int64_t step = std::max<int64_t>(1, kMostGatheredElements / (elements / sizes[d]));
  Strides piece;
  std::ranges::copy(sizes, piece);
  for (int64_t at = 0; at < sizes[d]; at += step) {
    piece[d] = lesser(step, sizes[d] - at);
    cast_box({{piece, sizes.size()}, width, dst_strides, src_strides, job_bytes}, from, to,
             dst + at * dst_strides[d], src + at * src_strides[d]);
  }
}

// Tiles are numbered in the order of the whole's memory.
void copy_tile(const CatPlan& plan, const Shape& box, int64_t index, int64_t& hint) {
  const int rank = plan.shape.rank, dim = plan.dim;
  Strides origin, sizes;
  origin[dim] = sizes[dim] = 0;  // GCC cannot tell that the loop sets them
  for (int d = rank - 1; d >= 0; --d) {
    const int64_t pieces = divide_up(plan.shape.sizes[d], box.sizes[d]);
    origin[d] = index % pieces * box.sizes[d];
    sizes[d] = lesser(box.sizes[d], plan.shape.sizes[d] - origin[d]);
    index /= pieces;
  }
  const auto offset_in = [&](const int64_t* strides) {
    return std::inner_product(strides, strides + rank, origin, int64_t{0});
  };

  const int64_t begin = origin[dim], end = begin + sizes[dim];
  const int64_t step = plan.whole_strides[dim], job_bytes = plan.shape.numel() * plan.width;
  char* const tile = plan.whole + offset_in(plan.whole_strides);
  int64_t part = find_interval([&](int64_t i) { return plan.ends[i]; }, plan.count, begin, hint);
  for (int64_t at = begin; at < end; at += sizes[dim], ++part) {
    origin[dim] = at - plan.start_of(part);
    sizes[dim] = lesser(plan.ends[part], end) - at;
    const CopyLayout layout{std::span(sizes, rank), plan.width, plan.whole_strides,
                            plan.strides_of(part), job_bytes};
    char* const dst = tile + (at - begin) * step;
    const char* const src = plan.parts[part] + offset_in(layout.src_strides);
    if (plan.part_types && plan.part_types[part] != plan.type) {
      cast_box(layout, plan.part_types[part], plan.type, dst, src);
    } else {
      const BoxCopy copy(layout);
      copy(dst, src);
    }
  }
}

}  // namespace

void copy_unequal_tiles(const CatPlan& plan) {
  Shape box;
  choose_tile_box(plan, box);
  int64_t tiles = 1;
  for (int d = 0; d < box.rank; ++d) tiles *= divide_up(plan.shape.sizes[d], box.sizes[d]);
  const int64_t tile_cost = box.numel() * std::max(plan.width, kLoneElementCost);
  parallel_ranges(tiles, tile_cost, [&](int64_t begin, int64_t end) {
    int64_t hint = 0;
    for (int64_t index = begin; index < end; ++index) copy_tile(plan, box, index, hint);
  });
}

}  // namespace ext::cpu
