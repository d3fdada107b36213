// The rules that choose a copy's strategy, and their tuning constants. strategy.h explains the
// terms and the strategies. Each choose_ function takes the first special case that applies.
#include "cpu/copy/strategy.h"

#include <algorithm>
#include <bit>

#include "common/box.h"
#include "cpu/copy/column_weave.h"
#include "cpu/copy/layout.h"
#include "cpu/copy/row_weave.h"
#include "cpu/copy/tile_box.h"
#include "cpu/isa.h"

namespace ext::cpu {

// A matrix with this many rows and columns is always transposed by BoxLoop::kBands. A weave
// prefetches a narrower one in address order, which wins if it comes from memory or if its lines
// compete for the same cache sets.
constexpr int64_t kLeastWideSide = 192;

// ---- The strategy of a SlicePlan ----

namespace {

bool suits_row_weave(const SlicePlan& plan, const WholeRows& rows) {
  // From this many bytes, a run is copied as fast on its own as in a weave.
  constexpr int64_t kLongRun = 1024;
  // Each group of evenly spaced rows sets up a weave, which is not worth it for a smaller group.
  constexpr int64_t kLeastGroupBytes = 2048;

  if (plan.count == 1 || plan.part_strides || plan.slice_stride != rows.run()) return false;
  if (rows.run() >= kLongRun) return false;
  if (rows.pitch() == 0) return false;  // BoxLoop::kRepeated is faster for broadcast rows
  return rows.is_one_group() || rows.group_rows() * plan.count * rows.run() >= kLeastGroupBytes;
}

bool suits_weaving_past_cache(const SlicePlan& plan, const WholeRows& rows) {
  const int64_t row_bytes = plan.count * rows.run();
  return copy_outgrows_cache(job_bytes_of(plan)) && rows.is_one_group() &&
         rows.pitch() == row_bytes && row_bytes <= kLongestRowPastCache;
}

// Returns the dim that would supply the rows of a column weave, or -1 if the plan does not suit
// one. All parts must have the same strides, and be contiguous along a dim before the stacked dim.
int find_column_weave_dim(const SlicePlan& plan) {
  // A smaller transposition is not worth its set-up.
  constexpr int64_t kLeastMatrixBytes = 1024;

  const int rank = plan.shape.rank;
  if (!plan.part_strides || plan.part_types || plan.count == 1 || rank < 2) return -1;
  // The last dim is left out: parts that are contiguous along it are copied in runs.
  const int64_t *strides = plan.part_strides, *last = strides + rank - 1;
  const int row_dim = std::find(strides, last, plan.width) - strides;
  if (row_dim == rank - 1 || plan.whole_strides[row_dim] < plan.slice_stride) return -1;
  if (*last == 0) return -1;  // BoxLoop::kRepeated is faster for a broadcast last dim

  const PartColumns columns(plan, row_dim);
  const int64_t rows = plan.shape.sizes[row_dim];
  if (std::min(rows, columns.count()) * plan.width < kLaneBytes) return -1;
  if (rows * columns.count() * plan.width < kLeastMatrixBytes) return -1;
  // A part with many more columns than rows is transposed faster alone, with no list of columns.
  if (columns.count() > 2 * rows * plan.count) return -1;
  if (!columns.are_adjacent_in_whole()) return -1;
  const bool share_one_layout = std::equal(strides + rank, strides + plan.count * rank, strides);
  return share_one_layout ? row_dim : -1;
}

Method choose_tile_method(const SlicePlan& plan, int64_t run) {
  // A cast needs longer runs than a copy to keep its vectors full.
  constexpr int64_t kLeastDirectCastRun = 512;
  // A few slices with runs this wide gain too little from vectors to make up for the staging copy.
  constexpr int64_t kWideRun = 8;
  // But a part's contiguous rows of fewer elements are staged whole, where a direct copy would list
  // each element.
  constexpr int64_t kShortRow = 16;

  if (run == plan.shape.numel() * plan.width) return Method::kTiles;
  if (plan.part_types) return run < kLeastDirectCastRun ? Method::kStagedTiles : Method::kTiles;
  // A broadcast whole is small, and staging would write it out in full.
  const bool is_broadcast =
      plan.slice_stride == 0 ||
      std::count(plan.whole_strides, plan.whole_strides + plan.shape.rank, 0) > 0;
  const bool slices_share_lines = plan.count > 1 && plan.slice_stride < kCacheLine;
  if (is_broadcast || !slices_share_lines) return Method::kTiles;
  const int last = plan.shape.rank - 1;
  const bool has_short_rows = plan.part_strides && run == plan.width &&
                              plan.part_strides[last] == plan.width &&
                              plan.shape.sizes[last] < kShortRow;
  if (plan.slice_stride >= kWideRun && plan.count * plan.slice_stride <= kCacheLine &&
      !has_short_rows) {
    return Method::kSmallTiles;
  }
  return Method::kStagedTiles;
}

// The fewest parts with which a tile makes full use of the cache lines that it touches in the
// whole.
int64_t count_least_tile_parts(const SlicePlan& plan, bool is_staged) {
  // A tile's parts should span this many bytes of the whole. Their number is capped, because with
  // more parts the tile takes a shorter piece from each.
  constexpr int64_t kStagedSpan = 512, kMostStagedParts = 64;
  constexpr int64_t kDirectSpan = 4096, kMostDirectParts = 16;

  const int64_t span = is_staged ? kStagedSpan : kDirectSpan;
  return std::min(divide_up(span, std::max<int64_t>(plan.slice_stride, 1)),
                  is_staged ? kMostStagedParts : kMostDirectParts);
}

// The strides of the first part that is not contiguous, or null.
const int64_t* find_strided_part(const SlicePlan& plan) {
  for (int64_t part = 0; plan.part_strides && part < plan.count; ++part) {
    const int64_t* strides = plan.part_strides + part * plan.shape.rank;
    const int64_t width = plan.part_types ? width_of(plan.part_types[part]) : plan.width;
    if (!is_contiguous(plan.shape, width, strides)) return strides;
  }
  return nullptr;
}

// Whether each part ends in a wide matrix that BoxLoop::kBands keeps in cache without tiles.
bool has_wide_bands(const SlicePlan& plan, const int64_t* part_strides) {
  const int last = plan.shape.rank - 1;
  if (!part_strides || plan.part_types || last < 1 || plan.width > 8) return false;
  return plan.whole_strides[last] == plan.width && part_strides[last - 1] == plan.width &&
         part_strides[last] != 0 &&
         std::min(plan.shape.sizes[last - 1], plan.shape.sizes[last]) >= kLeastWideSide;
}

// Sets the tile's extents and cost in `strategy`, whose method is already chosen.
void choose_tile_size(const SlicePlan& plan, int64_t run, Strategy& strategy) {
  // Larger tiles touch longer stretches of memory; smaller ones stay in L2.
  constexpr int64_t kMostTileBytes = 256 << 10;
  // The tiles of wide bands only divide the work among threads.
  constexpr int64_t kMostBandedTileBytes = 4 << 20;
  // A small job gets smaller tiles, so that threads get even chunks, but not so small that setting
  // up a tile takes a noticeable time.
  constexpr int64_t kFewestTiles = 8, kLeastTileBytes = 32 << 10;
  // The costs of starting on a part and of one strided element, as the bytes that could be copied
  // in the same time.
  constexpr int64_t kPartCost = 128, kStridedElementCost = 4;

  const int64_t width = plan.width, part_bytes = plan.shape.numel() * width;
  const int64_t* strided_part = find_strided_part(plan);
  const bool is_banded = strategy.method == Method::kTiles && has_wide_bands(plan, strided_part);
  const int64_t most_bytes = is_banded ? kMostBandedTileBytes : kMostTileBytes;
  const int64_t bytes =
      strategy.method == Method::kSmallTiles
          ? kLeastTileBytes
          : std::clamp(plan.count * part_bytes / kFewestTiles, kLeastTileBytes, most_bytes);
  const int64_t least_parts = count_least_tile_parts(plan, strategy.method == Method::kStagedTiles);
  const int64_t parts =
      even_extent(plan.count, std::max(least_parts, bytes / (part_bytes + kPartCost)));

  int64_t elements = bytes / parts / width;
  if (plan.part_types && strided_part) elements = std::min(elements, kMostGatheredElements);
  Strides contiguous;
  fill_contiguous_strides(sizes_of(plan.shape), width, contiguous);
  grow_tile_box({plan.shape, plan.whole_strides},
                {plan.shape, strided_part ? strided_part : contiguous}, elements,
                strategy.tile_box);

  const bool copies_lines = !plan.part_strides && run >= kCacheLine;
  const int64_t element_cost = copies_lines ? width : std::max(width, kStridedElementCost);
  strategy.tile_parts = parts;
  strategy.tile_cost = parts * (strategy.tile_box.numel() * element_cost + kPartCost);
}

bool suits_prefetching(const SlicePlan& plan, const Shape& tile_box) {
  // From this size on, a job's data is not in L2.
  constexpr int64_t kLeastJobBytes = 1 << 20;
  // Up to this size, a box is finished before the hardware prefetcher starts to help.
  constexpr int64_t kMostBoxBytes = 8 << 10;
  return job_bytes_of(plan) >= kLeastJobBytes && tile_box.numel() * plan.width <= kMostBoxBytes;
}

}  // namespace

Strategy choose_strategy(const SlicePlan& plan, bool to_whole) {
  Strategy strategy;  // not zeroed, which a small call would notice
  strategy.prefetches_next_part = strategy.weaves_past_cache = false;
  strategy.row_dim = to_whole ? find_column_weave_dim(plan) : -1;
  const WholeRows rows(plan);

  if (suits_row_weave(plan, rows)) {
    strategy.method = Method::kRowWeave;
    strategy.weaves_past_cache = suits_weaving_past_cache(plan, rows);
  } else if (strategy.row_dim >= 0) {
    strategy.method = Method::kColumnWeave;
  } else {
    strategy.method = choose_tile_method(plan, rows.run());
    choose_tile_size(plan, rows.run(), strategy);
    strategy.prefetches_next_part = suits_prefetching(plan, strategy.tile_box);
  }
  return strategy;
}

// ---- The innermost loops of a box ----

namespace {

bool is_power_of_two_up_to(int64_t run, int64_t most) {
  return run <= most && (run & (run - 1)) == 0;
}

// Whether a weave can use vectors on rows of this many bytes.
bool rows_suit_vectors(int64_t row_bytes, int64_t pitch) {
  return row_bytes >= kLaneBytes || row_bytes == pitch;
}

// If the innermost axes only reorder runs within small blocks, returns the axis that steps from
// block to block. Otherwise returns -1.
int find_small_blocks_axis(const Box& box) {
  // Each run is moved twice, which pays only if many runs fit in a vector.
  constexpr int64_t kLongestRun = 4;

  const int64_t run = box.run;
  if (!is_power_of_two_up_to(run, kLongestRun)) return -1;
  // A block is the fewest innermost axes whose source spans no more runs than their destination.
  int d = box.rank;
  int64_t dst_runs = 1, src_runs = 1;
  do {
    if (--d < 1) return -1;
    const Axis axis = box.axes[d];
    if (axis.dst_stride != dst_runs * run || axis.src_stride % run != 0) return -1;
    dst_runs *= axis.size;
    src_runs += (axis.size - 1) * axis.src_stride / run;
    if (dst_runs > kMostBlockRuns) return -1;
  } while (src_runs > dst_runs || src_runs == 1);

  const Axis blocks = box.axes[d - 1];
  const bool suits = blocks.size * run >= kLeastColumnBytes &&
                     rows_suit_vectors(dst_runs * run, blocks.dst_stride) &&
                     rows_suit_vectors(src_runs * run, blocks.src_stride);
  return suits ? d - 1 : -1;
}

// The axis that is worth transposing with the innermost one, or -1.
int find_transposed_axis(const Box& box) {
  // Runs of a cache line or more are read in full in any order, so transposing gains nothing.
  constexpr int64_t kLongestRun = 32;
  // A smaller transposition is not worth its set-up.
  constexpr int64_t kLeastRuns = 128;

  const Axis inner = box.axes[box.rank - 1];
  if (inner.dst_stride != box.run || box.run > kLongestRun) return -1;
  for (int d = box.rank - 2; d >= 0; --d) {
    const Axis axis = box.axes[d];
    if (axis.src_stride != box.run || inner.size * axis.size < kLeastRuns) continue;
    const int64_t pitch = inner.size <= axis.size ? axis.dst_stride : inner.src_stride;
    if (rows_suit_vectors(std::min(inner.size, axis.size) * box.run, pitch)) return d;
  }
  return -1;
}

// Whether a job is too large for L2. AMD's L3 is fast enough to count as well.
bool outgrows_fast_cache(int64_t job_bytes, Processor processor) {
  constexpr int64_t kLeastJobBytes = 1 << 20, kLeastJobBytesOnAmd = 4 << 20;
  return job_bytes >= (processor.is_amd ? kLeastJobBytesOnAmd : kLeastJobBytes);
}

// The source is contiguous along `rows`, and the destination along `columns`.
bool suits_bands(Axis rows, Axis columns, int64_t run, bool is_cold) {
  // With a shorter side, a weave wins even in cache.
  constexpr int64_t kLeastSideBytes = 128;

  const auto suits = [&](int64_t side, int64_t pitch) {
    if (is_cold || pitch % kCacheWayBytes == 0) return side >= kLeastWideSide;
    return side * run >= kLeastSideBytes;
  };
  return is_power_of_two_up_to(run, 8) && suits(rows.size, rows.dst_stride) &&
         suits(columns.size, columns.src_stride);
}

bool suits_streaming(int64_t run, int64_t job_bytes, Processor processor) {
  // memcpy wins while the data is in cache. On AMD's processors it wins on long runs anyway.
  constexpr int64_t kLeastJobBytes = 4 << 20, kLongRunOnAmd = 16 << 10;
  return job_bytes >= kLeastJobBytes && run >= kCacheLine &&
         !(processor.is_amd && run >= kLongRunOnAmd);
}

bool suits_repeating(Axis inner, int64_t run) {
  // A shorter row is filled just as fast by BoxLoop::kListed.
  constexpr int64_t kLeastRowBytes = 8;
  return inner.src_stride == 0 && inner.dst_stride == run &&
         is_power_of_two_up_to(run, kLaneBytes) && inner.size * run >= kLeastRowBytes;
}

// An innermost loop with fewer runs and bytes than these costs more to start than to run.
bool is_short_loop(Axis inner, int64_t run) {
  constexpr int64_t kShortRuns = 32, kShortBytes = 128;
  return inner.size < kShortRuns && inner.size * run < kShortBytes;
}

bool suits_packing(Axis inner, int64_t run, Processor processor) {
  // A shorter row does not fill the vector that the loop stores.
  const int64_t least_row_bytes = std::min(processor.vector_bytes, 32);
  const int64_t stride = inner.src_stride;
  return inner.dst_stride == run && inner.size * run >= least_row_bytes &&
         is_power_of_two_up_to(run, 8) &&
         (stride == 2 * run || stride == 3 * run || stride == 4 * run);
}

}  // namespace

BoxChoice choose_box_loop(const Box& box, int64_t job_bytes, Processor processor) {
  const int64_t run = box.run;
  if (suits_non_temporal(run, job_bytes)) return {BoxLoop::kNonTemporal};
  if (suits_streaming(run, job_bytes, processor)) return {BoxLoop::kStreamed};
  if (box.rank == 0) return {BoxLoop::kOneRun};
  if (const int axis = find_small_blocks_axis(box); axis >= 0) {
    return {BoxLoop::kSmallBlocks, axis};
  }
  const Axis inner = box.axes[box.rank - 1];
  if (suits_repeating(inner, run)) return {BoxLoop::kRepeated};
  if (const int axis = find_transposed_axis(box); axis >= 0) {
    const bool is_cold = outgrows_fast_cache(job_bytes, processor);
    if (suits_bands(box.axes[axis], inner, run, is_cold)) return {BoxLoop::kBands, axis, is_cold};
    return {BoxLoop::kTransposed, axis};
  }
  if (box.rank > 1 && is_short_loop(inner, run)) return {BoxLoop::kListed};
  if (suits_packing(inner, run, processor)) return {BoxLoop::kPacked};
  return {BoxLoop::kRuns};
}

CastSource choose_cast_source(const Box& box, int64_t elements) {
  // For shorter runs, gathering them into a buffer is faster than calling the cast loop for each.
  constexpr int64_t kLeastRunInPlace = 64;

  const bool gathers =
      box.rank > 0 && box.run < kLeastRunInPlace && elements <= kMostGatheredElements;
  return gathers ? CastSource::kGathered : CastSource::kInPlace;
}

// ---- The loop of a weave ----

WeaveChoice choose_weave_loop(const Weave& weave, Processor processor) {
  // A burst is worth its set-up only with this many rows, or with at least as many rows as parts.
  constexpr int64_t kEnoughBurstRows = 16;

  const int64_t run = weave.run, count = weave.count, vector_bytes = processor.vector_bytes;
  if (is_power_of_two_up_to(run, kLaneBytes)) {
    const int64_t row_bytes = count * run, part_bytes = weave.rows * run;
    const bool fills_vector = part_bytes >= vector_bytes;
    if (weave.pitch == row_bytes && fills_vector && count >= 2) {
      // Arm, whose vectors are one lane, has loads and stores that weave three parts.
      const bool unrolls_well =
          count == 2 || count == 4 || (count == 3 && vector_bytes == kLaneBytes);
      const bool suits_lanes = run <= 2 && row_bytes < kLaneBytes && !unrolls_well;
      if (processor.has_byte_shuffle && suits_lanes) return {WeaveLoop::kLanes};
      if (count <= 4) return {WeaveLoop::kUnrolled};
    }
    if (fills_vector && run < kLaneBytes && kLaneBytes <= row_bytes && row_bytes < vector_bytes) {
      return {WeaveLoop::kStrips};
    }
    const int side = std::bit_floor<uint64_t>(std::min({row_bytes, part_bytes, vector_bytes}));
    if (side >= kLaneBytes && side > run) {
      return {WeaveLoop::kSquares, run <= 2 ? std::min(side, kWidestNarrowSquare) : side};
    }
  }
  if (run <= kLongestBurstRun && weave.rows >= std::min(count, kEnoughBurstRows)) {
    return {WeaveLoop::kBursts};
  }
  return {WeaveLoop::kRows};
}

}  // namespace ext::cpu
