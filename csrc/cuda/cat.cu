// cat of inputs (parts) of unequal lengths.
//
// A part's run is what it contributes to one row of the output, where a row is one position of the
// dims before `dim`. If the output is a weave of contiguous parts with short rows, it takes one
// launch (copy/uneven_weave.cuh). Otherwise each part goes one of three ways:
//
//   in a batch   Neighbouring parts with short runs. They are a segment copy (see plans/segments.h)
//                whose grid is the output, so that its stores coalesce across the parts.
//   alone        A large part that is misaligned or transposed, as a stack of one tensor, which
//                goes through tiles.
//   in a list    Any other part. All of those share a launch, in which each moves in its own
//                widest unit (copy/copy_list.cuh).
//
// No two launches write the same byte.
#include "cuda/copy/copy_list.cuh"
#include "cuda/copy/segments.cuh"
#include "cuda/copy/slices.cuh"
#include "cuda/copy/uneven_weave.cuh"
#include "plans/cat.h"

namespace ext::cuda {
namespace {

// Copied part by part, shorter runs than this would leave many 32-byte sectors half written.
constexpr int64_t kShortRunBytes = 512;

// A launch of its own is expected to cost more than it saves for neighbouring parts with fewer
// bytes than this, or for one part with fewer units.
constexpr int64_t kLeastBatchedBytes = 1 << 20, kLeastUnitsAlone = 1 << 20;

// A launch passes an entire list, used or not, so a few parts get one that stays within 4 KiB.
using ShortList = CopyList<64>;
using LongList = CopyList<256>;

// The segment map of a batch of parts. A row of the grid is a flat index over the dims before
// `dim`, and a place is a flat index over `dim` and the dims after it. Each thread finds its part
// by a binary search of the ends: with lengths 2, 1 and 3 the ends are 2, 3 and 6, so place 4 is
// element 1 of part 2.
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

bool allows_batches(const CatPlan& plan) {
  return plan.dim > 0 && plan.shape.rank <= PartBatch::kRank && is_a_grid(plan);
}

// The first part from `first` on whose runs are not short, or `count` if there is none.
int64_t end_of_short_runs(const CatPlan& plan, int64_t first) {
  const int64_t stride = plan.whole_strides[plan.dim];
  while (first < plan.count && plan.length_of(first) * stride < kShortRunBytes) ++first;
  return first;
}

// Whether the parts [first, end), which have short runs, are worth launches of their own.
bool suit_batches(const CatPlan& plan, int64_t first, int64_t end) {
  if (end - first < 2) return false;
  if (end - first == plan.count) return true;  // no list is launched besides
  const int64_t slice_bytes = plan.shape.numel() / plan.shape.sizes[plan.dim] * plan.width;
  return (plan.start_of(end) - plan.start_of(first)) * slice_bytes >= kLeastBatchedBytes;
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
  segments.rows = {rows, plan.whole_strides[dim - 1]};
  segments.places = {batch.words[count - 1], in_unit * plan.whole_strides[rank - 1]};
  segments.to_grid = true;
  copy_segments(segments, batch, partner_bits, queue);
}

void copy_in_batches(const CatPlan& plan, int64_t first, int64_t end, Queue queue) {
  const int64_t batch_size = PartBatch::kWords / (2 + plan.shape.rank);
  for (; first < end; first += batch_size) {
    copy_batch(plan, first, lesser(first + batch_size, end), queue);
  }
}

Shape shape_of(const CatPlan& plan, int64_t part) {
  Shape shape;
  shape.rank = plan.shape.rank;
  std::copy_n(plan.shape.sizes, shape.rank, shape.sizes);
  shape.sizes[plan.dim] = plan.length_of(part);
  return shape;
}

Transfer transfer_of(const CatPlan& plan, int64_t part) {
  return Transfer(shape_of(plan, part), plan.width, plan.whole_strides, plan.strides_of(part));
}

void copy_alone(const CatPlan& plan, int64_t part, Queue queue) {
  SlicePlan alone = {.shape = shape_of(plan, part),
                     .width = plan.width,
                     .count = 1,
                     .whole = start_in_whole(plan, part),
                     .parts = plan.parts + part,
                     .part_strides = plan.strides_of(part)};
  std::copy_n(plan.whole_strides, plan.shape.rank, alone.whole_strides);
  copy_slices(alone, /*to_whole=*/true, queue);
}

bool suits_tiles(Transfer transfer, uint64_t base_bits) {
  return plan_tiles(transfer, base_bits, /*may_have_few_parts=*/false).has_value();
}

template <class List>
void list_or_copy_alone(const CatPlan& plan, int64_t part, List& list, Queue queue) {
  const Transfer transfer = transfer_of(plan, part);
  char* const dst = start_in_whole(plan, part);
  const uint64_t base_bits = address_bits(dst) | address_bits(plan.parts[part]);
  const int unit = widest_access(base_bits | transfer.stride_bits() | transfer.run);
  const int64_t units = transfer.runs() * (transfer.run / unit);
  if (units > kMostListedUnits || (units >= kLeastUnitsAlone && suits_tiles(transfer, base_bits))) {
    return copy_alone(plan, part, queue);
  }
  if (!list.has_room_for(transfer)) flush(list, queue);
  list.add(dst, plan.parts[part], transfer, unit);
}

template <class List>
void copy_each_part(const CatPlan& plan, Queue queue) {
  List list;
  const bool may_batch = allows_batches(plan);
  for (int64_t part = 0; part < plan.count;) {
    const int64_t end = std::max(may_batch ? end_of_short_runs(plan, part) : 0, part + 1);
    if (suit_batches(plan, part, end)) {
      copy_in_batches(plan, part, end, queue);
      part = end;
    }
    for (; part < end; ++part) list_or_copy_alone(plan, part, list, queue);
  }
  flush(list, queue);
}

// Launches nothing, and returns false, unless the whole call is an UnevenWeave and gains by it.
bool try_as_weave(const CatPlan& plan, Queue queue) {
  const int64_t bytes = plan.shape.numel() * plan.width;
  if (plan.count > UnevenWeave::kMostParts || bytes < kMinTiledBytes) return false;
  UnevenWeave weave;
  weave.whole = plan.whole;
  for (int64_t part = 0; part < plan.count; ++part) {
    const Transfer transfer = transfer_of(plan, part);
    if (transfer.rank != 1) return false;
    const Axis rows = transfer.axes[0];
    const bool is_next_in_row = start_in_whole(plan, part) == plan.whole + weave.row_bytes &&
                                (part == 0 || rows.size == weave.rows);
    const bool is_dense = rows.src_stride == transfer.run && rows.dst_stride == bytes / rows.size;
    if (!is_next_in_row || !is_dense || rows.dst_stride > UnevenWeave::kLongestRow) return false;
    weave.rows = rows.size;
    weave.add(plan.parts[part], transfer.run);
  }
  return try_weave(weave, queue);
}

}  // namespace

void cat(const CatPlan& plan, Queue queue) {
  if (try_as_weave(plan, queue)) return;
  const bool are_few =
      plan.count <= ShortList::kCopies && plan.count * plan.shape.rank <= ShortList::kLevels;
  are_few ? copy_each_part<ShortList>(plan, queue) : copy_each_part<LongList>(plan, queue);
}

}  // namespace ext::cuda
