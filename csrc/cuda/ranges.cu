// ranges, a batched arange, in two launches and with no atomics. The rows are split into at most
// 1,024 chunks.
//
//   scan_chunks   One block per chunk computes the rows' lengths. It stores each row's offset
//                 within the chunk, and the chunk's total.
//   fill_rows     Each block scans the chunks' totals for itself, which saves a third launch, and
//                 then fills an equal span of the output.
//
// A thread of fill_rows finds the row of each element by searching the offsets. With lengths 2, 0
// and 3 the offsets are 0, 2, 2 and 5, so output element 3 is element 1 of row 2. The fill is split
// by elements and not by rows, so one long row is spread over as many threads as many short ones.
#include "common/range_rows.h"
#include "cuda/copy/vector.cuh"
#include "cuda/fail.cuh"
#include "cuda/launch.cuh"
#include "cuda/scan.cuh"
#include "plans/ranges.h"

namespace ext::cuda {
namespace {

// Every block of fill_rows repeats the scan of the totals and a first search, so fewer blocks do
// less redundant work. This limit is meant to leave enough blocks to keep a GPU busy to the end.
constexpr int64_t kMaxFillBlocks = 2048;

// The layout of the scratch buffer: each chunk's total length, then each row's offset within its
// chunk.
struct Chunks {
  int shift, count;
  uint64_t* totals;
  uint64_t* inner_offsets;

  Chunks(int64_t rows, uint64_t* scratch)
      : shift(chunk_shift(rows)),
        count(static_cast<int>(count_chunks(rows))),
        totals(scratch),
        inner_offsets(scratch + count) {}
};

static_assert(kScannedAtOnce == kBlockItems);
static_assert(kImpossibleLength <= UINT64_MAX / (kBlockItems + 1), "a block's scan must not wrap");

__device__ __forceinline__ const char* describe(RowFault fault) {
  switch (fault) {
    case RowFault::kBadBound:
      return "ext::ranges: row $0 has a bound that is not finite, or does not fit int64";
    case RowFault::kZeroStep:
      return "ext::ranges: row $0 has a step of 0; it must be positive or negative";
    case RowFault::kFraction:
      return "ext::ranges: row $0 has a fractional bound; an integer dtype needs whole numbers";
    case RowFault::kTooLong:
      return "ext::ranges: row $0 has more than the $1 elements allowed";
    default:
      return "ext::ranges: row $0 has an element that does not fit the dtype";
  }
}

template <bool kIntegral>
__global__ void __launch_bounds__(kThreads)
    scan_chunks(const __grid_constant__ RangesPlan plan, Chunks chunks, bool asserts) {
  const int64_t begin = int64_t{blockIdx.x} << chunks.shift;
  const int64_t end = lesser(begin + (int64_t{1} << chunks.shift), plan.rows);
  uint64_t total = 0;
  int64_t bad_row = 0;
  RowFault fault = RowFault::kNone;
  for (int64_t round = begin; round < end; round += kBlockItems) {
    const int64_t first = round + threadIdx.x * kItems;
    uint64_t lengths[kItems] = {};
#pragma unroll
    for (int k = 0; k < kItems; ++k) {
      if (first + k >= end) continue;
      const RowLength row = row_length<kIntegral>(plan, first + k);
      lengths[k] = row.length;
      if (row.fault != RowFault::kNone) fault = row.fault, bad_row = first + k;
    }
    const uint64_t added = scan_block(lengths);
#pragma unroll
    for (int k = 0; k < kItems; ++k) {
      if (first + k < end) chunks.inner_offsets[first + k] = total + lengths[k];
    }
    total = clamp_length(total + added);
  }
  if (threadIdx.x == 0) chunks.totals[blockIdx.x] = total;
  if (asserts && fault != RowFault::kNone) fail(describe(fault), bad_row, kMaxRangeLength, 0);
}

// Finds the row that holds an output element. A thread visits its elements in increasing order, so
// each search is an exponential search forward from the previous row. After seek(), `row` holds the
// output elements [begin, end).
class RowFinder {
 public:
  __device__ __forceinline__ RowFinder(const Chunks& chunks, const uint64_t* chunk_offsets,
                                       int64_t rows, int64_t total)
      : chunks_(chunks), chunk_offsets_(chunk_offsets), rows_(rows), total_(total) {}

  __device__ __forceinline__ int64_t offset(int64_t row) const {
    if (row >= rows_) return total_;
    const int64_t chunk = row >> chunks_.shift;
    const bool opens_chunk = row == chunk << chunks_.shift;
    return chunk_offsets_[chunk] + (opens_chunk ? 0 : chunks_.inner_offsets[row]);
  }

  // `element` must be less than the total length, and at least `end`.
  __device__ __forceinline__ void seek(int64_t element) {
    int64_t stride = 1;
    if (row < 0) {
      stride = int64_t{kBlockItems} << chunks_.shift;
      while (stride >= 2 * rows_) stride /= 2;
    }
    ++row;
    begin = end;
    while ((end = offset(row + stride)) <= element) {
      row += stride;
      begin = end;
      stride *= 2;
    }
    // Now the element is in [begin, end), which are the offsets of `row` and `row + stride`.
    while ((stride /= 2) > 0) {
      const int64_t middle = offset(row + stride);
      if (middle <= element) {
        row += stride;
        begin = middle;
      } else {
        end = middle;
      }
    }
  }

  int64_t row = -1, begin = 0, end = 0;

 private:
  const Chunks& chunks_;
  const uint64_t* chunk_offsets_;
  int64_t rows_, total_;
};

// The elements that a thread of fill_rows stores in one access.
template <class Out>
using StoredVector = Vector<Out, sizeof(Out) == 8 ? 2 : 4>;

template <class Out, bool kIntegral>
__global__ void __launch_bounds__(kThreads)
    fill_rows(const __grid_constant__ RangesPlan plan, const __grid_constant__ Chunks chunks,
              int64_t span) {
  __shared__ uint64_t chunk_offsets[kBlockItems];
  uint64_t totals[kItems];
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    const int chunk = threadIdx.x * kItems + k;
    totals[k] = chunk < chunks.count ? chunks.totals[chunk] : 0;
  }
  const int64_t total = clamp_length(scan_block(totals));
#pragma unroll
  for (int k = 0; k < kItems; ++k) chunk_offsets[threadIdx.x * kItems + k] = totals[k];
  __syncthreads();
  if (total == kImpossibleLength) {
    return fail("ext::ranges: the rows have more than the $0 elements allowed", kMaxRangeLength, 0,
                0);
  }
  if (total > plan.size && !plan.drop) {
    return fail("ext::ranges: output_size is $0; it must be at least $1", plan.size, total, 0);
  }

  RowFinder finder(chunks, chunk_offsets, plan.rows, total);
  for (int64_t row = int64_t{blockIdx.x} * kThreads + threadIdx.x; row <= plan.rows;
       row += int64_t{gridDim.x} * kThreads) {
    plan.offsets[row] = finder.offset(row);
  }

  constexpr int kLanes = StoredVector<Out>::kLanes;
  Out* const out = static_cast<Out*>(plan.values);
  const Out fill = load_element<Out>(plan.fill);
  const int64_t end = lesser((blockIdx.x + 1) * span, plan.size), last = lesser(end, total);
  std::conditional_t<kIntegral, int64_t, double> start = 0, step = 0;
  for (int64_t first = blockIdx.x * span + threadIdx.x * kLanes; first < end;
       first += kThreads * kLanes) {
    StoredVector<Out> vector;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      const int64_t element = first + i;
      vector.lanes[i] = fill;
      if (element >= last) continue;
      if (element >= finder.end) {
        finder.seek(element);
        if constexpr (kIntegral) {
          start = load_integer(plan.starts, finder.row),
          step = load_integer(plan.steps, finder.row);
        } else {
          start = load_float(plan.starts, finder.row), step = load_float(plan.steps, finder.row);
        }
      }
      const int64_t index = element - finder.begin;
      if constexpr (kIntegral) {
        vector.lanes[i] = cast_element<Out>(integer_element(start, step, index));
      } else {
        vector.lanes[i] = cast_element<Out>(float_element(start, step, static_cast<double>(index)));
      }
    }
    if (first + kLanes <= end) {
      store(out + first, vector);
    } else {
#pragma unroll
      for (int i = 0; i < kLanes; ++i) {
        if (first + i < end) store(out + first + i, vector.lanes[i]);
      }
    }
  }
}

}  // namespace

void scan_ranges(const RangesPlan& plan, uint64_t* scratch, bool asserts, Queue queue) {
  const Chunks chunks(plan.rows, scratch);
  if (chunks.count == 0) return;
  launch(queue, plan.integral ? scan_chunks<true> : scan_chunks<false>, chunks.count, plan, chunks,
         asserts);
}

void fill_ranges(const RangesPlan& plan, uint64_t* scratch, Queue queue) {
  visit_range_type(plan.type, [&](auto type) {
    using Out = decltype(type);
    const int64_t round = kThreads * StoredVector<Out>::kLanes;
    const int64_t work =
        std::max(divide_up(plan.size, round), divide_up(plan.rows + 1, kBlockItems));
    const int64_t blocks = lesser(work, kMaxFillBlocks);
    launch(queue, plan.integral ? fill_rows<Out, true> : fill_rows<Out, false>, blocks, plan,
           Chunks(plan.rows, scratch), divide_up(plan.size, blocks * round) * round);
  });
}

}  // namespace ext::cuda
