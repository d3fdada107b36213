// cat of unequal parts. A batch of parts is one segment copy, whose map travels in the kernel's
// arguments. Parts that are large, or fit no batch, are each copied as a stack of one.
#include "cuda/copy/segments.cuh"
#include "cuda/copy/slices.cuh"
#include "plans/cat.h"

namespace ext::cuda {
namespace {

// Parts of this size repay a launch each, with the best kernel for each, unless their runs in the
// whole are so short that neighbours would write the same sectors.
constexpr int64_t kOwnLaunchPartBytes = 1 << 20, kOwnLaunchRunBytes = 512;

// The map of a batch. A row is an index of the dims outside `dim`, and a place one of the rest.
struct PartBatch {
  // Together these keep the arguments within the 4 KiB that launch fastest.
  static constexpr int kRank = 6, kWords = 420;

  int rank, dim, count;
  Divisor<uint64_t> sizes[kRank];
  int64_t words[kWords];  // each part's last place + 1; then each one's address and strides

  __device__ __forceinline__ Segment segment_at(int64_t row, int64_t place, int64_t& hint) const {
    const int part = find_stretch([this](int64_t i) { return words[i]; }, count, place, hint);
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

// Whether the whole's rows are evenly spaced, and so are the places within a row.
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

// How many elements along the last dim can move as one, in the parts [first, end).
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
  const int64_t most = PartBatch::kWords / (2 + plan.shape.rank);
  for (int64_t first = 0; first < plan.count; first += most) {
    copy_batch(plan, first, lesser(first + most, plan.count), queue);
  }
}

}  // namespace ext::cuda
