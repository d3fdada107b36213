#include "cpu/copy/slice_tiling.h"

#include <algorithm>

#include "cpu/copy/box_cast.h"
#include "cpu/copy/strided_copy.h"

namespace ext::cpu {
namespace {

// Larger tiles touch longer stretches of memory; smaller ones stay in L2.
constexpr int64_t kTileBytes = 256 << 10;

// A small job is cut finer, so that threads get even shares, but not so fine that preparing a
// tile shows.
constexpr int64_t kFewestTiles = 8;
constexpr int64_t kLeastTileBytes = 32 << 10;

// Slices nearer than this share cache lines. A cast also wants longer runs than a copy.
constexpr int64_t kStagedStride = 64;
constexpr int64_t kStagedCastRun = 512;

// A few slices of wide runs gain too little from vectors to repay a second step. They are copied
// directly, in the smallest tiles.
constexpr int64_t kWideRun = 8;
constexpr int64_t kFewWideRunsBytes = 64;

// Slices nearer than this are visited in pieces too short for the processor's own prefetcher.
constexpr int64_t kScatteredStride = 512;

// A tile takes the parts that span this much of the whole, within these counts. More parts leave
// each a shorter piece.
constexpr int64_t kStagedSpan = 512;
constexpr int64_t kMostStagedParts = 64;
constexpr int64_t kDirectSpan = 4096;
constexpr int64_t kMostDirectParts = 16;

// In bytes that could be copied in that time: starting on a part, and one strided element.
constexpr int64_t kPartCost = 128, kStridedElementCost = 4;

enum class Route { kDirect, kWithinL1, kStaged };

Route choose_route(const SlicePlan& plan, int64_t run) {
  if (run == plan.shape.numel() * plan.width) return Route::kDirect;
  if (plan.part_types) return run < kStagedCastRun ? Route::kStaged : Route::kDirect;
  // An expanded whole is small, and the buffer would hold it written out.
  const bool is_expanded =
      plan.slice_stride == 0 ||
      std::count(plan.whole_strides, plan.whole_strides + plan.shape.rank, 0) > 0;
  if (is_expanded || plan.count == 1 || plan.slice_stride >= kStagedStride) return Route::kDirect;
  const bool is_few_and_wide =
      plan.slice_stride >= kWideRun && plan.count * plan.slice_stride <= kFewWideRunsBytes;
  return is_few_and_wide ? Route::kWithinL1 : Route::kStaged;
}

int64_t count_neighbours(const SlicePlan& plan, bool is_staged) {
  // Each element that is read fills a line or more, so slices gain nothing by sharing their reads.
  const int last = plan.shape.rank - 1;
  if (last >= 0 && plan.whole_strides[last] == 0 &&
      plan.shape.sizes[last] * plan.width >= kCacheLine) {
    return 1;
  }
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

// How a box meets one side's memory: the elements it has in a row, and the dim that would add more.
struct Reach {
  int64_t elements;
  int dim;
};

Reach find_reach(const Shape& shape, const Shape& box, const int64_t* strides) {
  // A stride of 0 adds to the use of what was fetched, but is the last to be grown for that.
  const auto order = [&](int d) { return static_cast<uint64_t>(strides[d]) - 1; };
  int next = -1;
  for (int d = 0; d < shape.rank; ++d) {
    if (box.sizes[d] < shape.sizes[d] && (next < 0 || order(d) <= order(next))) next = d;
  }
  int64_t elements = 1;
  for (int d = 0; d < shape.rank; ++d) {
    if (strides[d] == 0 || order(d) <= order(next)) elements *= box.sizes[d];
  }
  return {elements, next};
}

}  // namespace

SliceTiling::SliceTiling(const SlicePlan& plan, int64_t run) : plan_(plan) {
  const int64_t width = plan.width, part_bytes = plan.shape.numel() * width;
  const Route route = choose_route(plan, run);
  const bool is_staged = route == Route::kStaged;
  const int64_t bytes =
      route == Route::kWithinL1
          ? kLeastTileBytes
          : std::clamp(plan.count * part_bytes / kFewestTiles, kLeastTileBytes, kTileBytes);
  const int64_t neighbours = count_neighbours(plan, is_staged);
  batch_ = even_extent(plan.count, std::max(neighbours, bytes / (part_bytes + kPartCost)));
  const int64_t elements = bytes / batch_ / width;
  const int64_t* strided = find_strided_part(plan);
  const bool may_gather = plan.part_types && strided;
  grow_box(may_gather ? std::min(elements, BoxCast::kMostGathered) : elements, strided);

  count_ = divide_up(plan.count, batch_);
  for (int d = 0; d < box_.rank; ++d) count_ *= divide_up(plan.shape.sizes[d], box_.sizes[d]);
  const bool only_copies = !plan.part_strides && run >= kStagedStride;
  cost_ = batch_ *
          (box_.numel() * (only_copies ? width : std::max(width, kStridedElementCost)) + kPartCost);
  is_scattered_ =
      !is_staged && plan.count > 1 && run < part_bytes && plan.slice_stride < kScatteredStride;
  if (!is_staged) return;
  staging_pitch_ = box_.numel() * width;
  // Parts that lie an odd number of lines apart do not compete for one cache set.
  if (staging_pitch_ >= 4 * kCacheLine) {
    staging_pitch_ = (divide_up(staging_pitch_, kCacheLine) | 1) * kCacheLine;
  }
}

// Doubles the box for whichever of the whole and a part it reaches less far into.
void SliceTiling::grow_box(int64_t most_elements, const int64_t* part_strides) {
  const Shape& shape = plan_.shape;
  box_.rank = shape.rank;
  if (shape.numel() <= most_elements) {
    std::copy_n(shape.sizes, shape.rank, box_.sizes);
    return;
  }
  Strides dense;
  fill_contiguous_strides(sizes_of(shape), plan_.width, dense);
  if (part_strides == nullptr) part_strides = dense;
  std::fill_n(box_.sizes, shape.rank, 1);
  while (2 * box_.numel() <= most_elements) {
    const Reach whole = find_reach(shape, box_, plan_.whole_strides);
    const Reach part = find_reach(shape, box_, part_strides);
    const int d = part.elements < whole.elements ? part.dim : whole.dim;
    box_.sizes[d] = std::min(2 * box_.sizes[d], shape.sizes[d]);
  }
  for (int d = 0; d < shape.rank; ++d) box_.sizes[d] = even_extent(shape.sizes[d], box_.sizes[d]);
}

void SliceTiling::locate(int64_t index, SliceTile& tile) const {
  const auto take = [&](int64_t size, int64_t extent, int64_t& first, int64_t& taken) {
    first = 0;
    if (extent < size) {
      const int64_t pieces = divide_up(size, extent);
      first = index % pieces * extent;
      index /= pieces;
    }
    taken = std::min(extent, size - first);
  };
  int64_t& parts = tile.sizes[box_.rank] = 0;
  for (int d = box_.rank - 1; d >= 0; --d) {
    if (parts == 0 && plan_.slice_stride < plan_.whole_strides[d]) {
      take(plan_.count, batch_, tile.first_part, parts);
    }
    take(plan_.shape.sizes[d], box_.sizes[d], tile.origin[d], tile.sizes[d]);
  }
  if (parts == 0) take(plan_.count, batch_, tile.first_part, parts);
}

}  // namespace ext::cpu
