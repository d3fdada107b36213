// cat of inputs (parts) of unequal lengths.
//
// Many parts are copied in one launch, as a segment copy (see plans/segments.h) whose grid is the
// output. The parts' ends, addresses and strides are passed as kernel arguments, in batches of as
// many as fit. Each thread finds its part by a binary search of the ends: with lengths 2, 1 and 3
// the ends are 2, 3 and 6, so place 4 is element 1 of part 2.
//
// If the parts are large, or a batch cannot describe the layout, each part gets its own launch
// instead, as a stack of one tensor.
#include "cuda/copy/segments.cuh"
#include "cuda/copy/slices.cuh"
#include "plans/cat.h"

namespace ext::cuda {
namespace {

// Parts that average at least kOwnLaunchPartBytes get one launch each, so that each can use the
// kernel that suits its layout. They are still batched if their contiguous runs in the output
// average less than kOwnLaunchRunBytes, because separate launches would then write to the same
// 32-byte sectors.
constexpr int64_t kOwnLaunchPartBytes = 1 << 20, kOwnLaunchRunBytes = 512;

// The segment map of a batch of parts. A row of the grid is a flat index over the dims before
// `dim`, and a place is a flat index over `dim` and the dims after it.
struct PartBatch {
  // These limits keep the kernel's arguments within 4 KiB. A larger launch is expected to cost
  // more.
  static constexpr int kRank = 6, kWords = 420;

  int rank, dim, count;
  Divisor<uint64_t> sizes[kRank];
  int64_t words[kWords];  // the end of each part, in places; then each part's address and strides

  __device__ __forceinline__ Segment segment_at(int64_t row, int64_t place, int64_t& hint) const {
    const int part = find_interval([this](int64_t i) { return words[i]; }, count, place, hint);
    const int strides = count + part * (1 + rank) + 1;
    int64_t address = words[strides - 1];
    uint64_t rest = place - (part == 0 ? 0 : words[part - 1]);
#pragma unroll 1
    for (int d = rank - 1; d >= 0; --d) {
      const bool is_outermost = d == dim || d == 0;
      address += (is_outermost ? rest : sizes[d].split(rest)) * words[strides + d];
      if (d == dim) rest = row;
    }
    return {reinterpret_cast<char*>(address), 1, 0};
  }
};

// Whether one stride steps from row to row of the output, and one from place to place within a row.
bool is_a_grid(const CatPlan& plan) {
  for (int d = 1; d < plan.shape.rank; ++d) {
    const int64_t* strides = plan.whole_strides;
    if (d != plan.dim && strides[d - 1] != plan.shape.sizes[d] * strides[d]) return false;
  }
  return true;
}

bool suits_batches(const CatPlan& plan) {
  if (plan.shape.rank > PartBatch::kRank || !is_a_grid(plan)) return false;
  const int64_t mean_run = plan.shape.sizes[plan.dim] * plan.whole_strides[plan.dim] / plan.count;
  const int64_t mean_bytes = plan.shape.numel() * plan.width / plan.count;
  return mean_bytes < kOwnLaunchPartBytes || mean_run < kOwnLaunchRunBytes;
}

char* start_in_whole(const CatPlan& plan, int64_t part) {
  return plan.whole + plan.start_of(part) * plan.whole_strides[plan.dim];
}

// How many neighbouring elements of the last dim one aligned access can move, in all of the parts
// [first, end).
int64_t count_elements_in_unit(const CatPlan& plan, int64_t first, int64_t end) {
  const int last = plan.shape.rank - 1;
  bool has_runs = true;
  uint64_t bits = 0;
  const auto add = [&](const char* address, const int64_t* strides, int64_t last_size) {
    has_runs &= strides[last] == plan.width;
    bits |= address_bits(address) | last_size * plan.width;
    for (int d = 0; d < last; ++d) bits |= strides[d];
  };
  for (int64_t part = first; part < end; ++part) {
    const int64_t last_size = last == plan.dim ? plan.length_of(part) : plan.shape.sizes[last];
    add(plan.parts[part], plan.strides_of(part), last_size);
    add(start_in_whole(plan, part), plan.whole_strides, last_size);
  }
  return has_runs ? std::max<int64_t>(1, widest_access(bits) / plan.width) : 1;
}

void copy_batch(const CatPlan& plan, int64_t first, int64_t end, Queue queue) {
  const int rank = plan.shape.rank, dim = plan.dim, count = end - first;
  const int64_t in_unit = count_elements_in_unit(plan, first, end);
  PartBatch batch;
  batch.rank = rank;
  batch.dim = dim;
  batch.count = count;
  int64_t rows = 1, inner_elements = 1;
  for (int d = 0; d < rank; ++d) {
    if (d == dim) continue;
    batch.sizes[d] = Divisor<uint64_t>(plan.shape.sizes[d] / (d == rank - 1 ? in_unit : 1));
    (d < dim ? rows : inner_elements) *= plan.shape.sizes[d];
  }

  uint64_t partner_bits = 0;
  int64_t* word = batch.words + count;
  for (int64_t part = first; part < end; ++part) {
    batch.words[part - first] = (plan.ends[part] - plan.start_of(first)) * inner_elements / in_unit;
    partner_bits |= * word++ = address_bits(plan.parts[part]);
    for (int d = 0; d < rank; ++d) {
      partner_bits |= * word++ = plan.strides_of(part)[d] * (d == rank - 1 ? in_unit : 1);
    }
  }

  SegmentPlan segments = {};
  segments.item.width = in_unit * plan.width;
  segments.item.dst = start_in_whole(plan, first);
  segments.rows = {rows, dim == 0 ? 0 : plan.whole_strides[dim - 1]};
  segments.places = {batch.words[count - 1], in_unit * plan.whole_strides[rank - 1]};
  segments.to_grid = true;
  copy_segments(segments, batch, partner_bits, queue);
}

void copy_part(const CatPlan& plan, int64_t part, Queue queue) {
  SlicePlan alone = {.shape = plan.shape,
                     .width = plan.width,
                     .count = 1,
                     .whole = start_in_whole(plan, part),
                     .parts = plan.parts + part,
                     .part_strides = plan.strides_of(part)};
  alone.shape.sizes[plan.dim] = plan.length_of(part);
  std::copy_n(plan.whole_strides, plan.shape.rank, alone.whole_strides);
  copy_slices(alone, /*to_whole=*/true, queue);
}

}  // namespace

void cat(const CatPlan& plan, Queue queue) {
  if (!suits_batches(plan)) {
    for (int64_t part = 0; part < plan.count; ++part) copy_part(plan, part, queue);
    return;
  }
  const int64_t batch_size = PartBatch::kWords / (2 + plan.shape.rank);
  for (int64_t first = 0; first < plan.count; first += batch_size) {
    copy_batch(plan, first, lesser(first + batch_size, plan.count), queue);
  }
}

}  // namespace ext::cuda
