// to_padded, to_packed and row_ids.
//
// The copies are segment copies (see plans/segments.h), which stay in bounds whatever the offsets
// hold. Separate kernels prepare the offsets, with one block for each chunk of rows:
//
//   measure_offsets   validates given offsets, and finds the length of each chunk's longest row
//   sum_chunks        validates given lengths, and sums them within each chunk
//   scan_lengths      turns the lengths into offsets, starting from the earlier chunks' totals
//
// to_packed and row_ids must find the row of each output element. See block_rows.cuh for how.
#include "cuda/block_rows.cuh"
#include "cuda/copy/segments.cuh"
#include "cuda/fail.cuh"
#include "cuda/scan.cuh"
#include "plans/padding.h"

namespace ext::cuda {
namespace {

static_assert(kScannedAtOnce == kBlockItems, "one block scans the totals of all chunks");

// The rows [begin, end) that this block handles.
struct Chunk {
  int64_t begin, end;

  __device__ __forceinline__ Chunk(int64_t rows, int shift)
      : begin(int64_t{blockIdx.x} << shift), end(lesser(begin + (int64_t{1} << shift), rows)) {}
};

// Reduces one value from each thread of the block. The result is kBadRows if any value is, and is
// valid only in thread 0.
template <class Combine>
__device__ __forceinline__ int64_t reduce_block(int64_t own, const Combine& combine) {
  __shared__ int64_t values[kThreads];
  values[threadIdx.x] = own;
  for (unsigned half = kThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x >= half) continue;
    const int64_t other = values[threadIdx.x + half];
    own = own == kBadRows || other == kBadRows ? kBadRows : combine(own, other);
    values[threadIdx.x] = own;
  }
  return own;
}

__device__ __forceinline__ void fail_at_offset(const OffsetsCheck& check, int64_t index,
                                               bool is_for_ids) {
  const int64_t before = check.before(index), offset = check.rows.offsets[index];
  switch (check.fault(before, offset)) {
    case OffsetFault::kNegative:
      return fail(is_for_ids ? "ext::row_ids: offsets[$0] is $1; it must not be negative"
                             : "ext::to_padded: offsets[$0] is $1; it must not be negative",
                  index, offset, 0);
    case OffsetFault::kPastTheEnd:
      return fail("ext::to_padded: offsets[$0] is $1; it must be at most $2, the length of values",
                  index, offset, check.rows.size);
    case OffsetFault::kDecreasing:
      return fail(
          is_for_ids
              ? "ext::row_ids: offsets[$0] is $1; it must be at least $2, the offset before it"
              : "ext::to_padded: offsets[$0] is $1; it must be at least $2, the offset before it",
          index, offset, before);
    default:
      return fail("ext::to_padded: length is $0, but row $1 has $2 elements", check.max_length,
                  index - 1, offset - before);
  }
}

__global__ void __launch_bounds__(kThreads)
    measure_offsets(const __grid_constant__ OffsetsCheck check, int shift, int64_t* summary,
                    bool is_for_ids) {
  const Chunk chunk(check.rows.count, shift);
  int64_t longest = 0, bad_index = -1;
  // Each block checks the end offset of each of its rows. The first block also checks offsets[0].
  for (int64_t i = chunk.begin + (blockIdx.x > 0) + threadIdx.x; i <= chunk.end; i += kThreads) {
    const int64_t before = check.before(i), offset = check.rows.offsets[i];
    if (check.fault(before, offset) != OffsetFault::kNone) {
      bad_index = i;
    } else if (before >= 0 && offset - before > longest) {
      longest = offset - before;
    }
  }
  if (summary == nullptr) {
    if (bad_index >= 0) fail_at_offset(check, bad_index, is_for_ids);
    return;
  }
  longest = reduce_block(bad_index >= 0 ? kBadRows : longest,
                         [](int64_t a, int64_t b) { return a < b ? b : a; });
  if (threadIdx.x > 0) return;
  summary[blockIdx.x] = longest;
  if (blockIdx.x == 0) summary[gridDim.x] = check.rows.offsets[check.rows.count];
}

__global__ void __launch_bounds__(kThreads)
    sum_chunks(const __grid_constant__ LengthsPlan plan, int shift, int64_t* totals, bool asserts) {
  const Chunk chunk(plan.rows, shift);
  int64_t total = 0, bad_row = -1;
  for (int64_t row = chunk.begin + threadIdx.x; row < chunk.end; row += kThreads) {
    const int64_t length = plan.lengths[row];
    if (plan.is_valid(length)) {
      total += length;
    } else {
      bad_row = row;
    }
  }
  total = reduce_block(bad_row >= 0 ? kBadRows : total, [](int64_t a, int64_t b) { return a + b; });
  if (threadIdx.x == 0) totals[blockIdx.x] = total;
  if (asserts && bad_row >= 0) {
    fail("ext::to_packed: lengths[$0] is $1, outside [0, $2]", bad_row, plan.lengths[bad_row],
         plan.max_length);
  }
}

__device__ __forceinline__ void store_integer(char* vector, bool is_int32, int64_t index,
                                              int64_t value) {
  if (is_int32) {
    store(vector + index * sizeof(int32_t), static_cast<int32_t>(value));
  } else {
    store(vector + index * sizeof(int64_t), value);
  }
}

// Each block adds up the totals of the earlier chunks, and then scans its own rows. The last block
// also writes the final offset, and checks it.
__global__ void __launch_bounds__(kThreads)
    scan_lengths(const __grid_constant__ LengthsPlan plan, int shift, const int64_t* totals) {
  const Chunk chunk(plan.rows, shift);
  uint64_t sums[kItems];
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    const unsigned earlier = threadIdx.x * kItems + k;
    sums[k] = earlier < blockIdx.x && totals[earlier] != kBadRows ? totals[earlier] : 0;
  }
  int64_t total = scan_block(sums);
  for (int64_t round = chunk.begin; round < chunk.end; round += kBlockItems) {
    const int64_t first = round + threadIdx.x * kItems;
#pragma unroll
    for (int k = 0; k < kItems; ++k) {
      const int64_t length = first + k < chunk.end ? plan.lengths[first + k] : 0;
      sums[k] = plan.is_valid(length) ? length : 0;
    }
    const int64_t added = scan_block(sums);
#pragma unroll
    for (int k = 0; k < kItems; ++k) {
      if (first + k >= chunk.end) continue;
      store_integer(plan.offsets, plan.lengths.is_int32, first + k, total + sums[k]);
    }
    total += added;
  }
  if (threadIdx.x > 0 || blockIdx.x + 1 < gridDim.x) return;
  store_integer(plan.offsets, plan.lengths.is_int32, plan.rows, total);
  if (plan.lengths.is_int32 && total > INT32_MAX) {
    fail("ext::to_packed: lengths sum to $0, which does not fit int32; they must be int64", total,
         0, 0);
  } else if (total > plan.output_size) {
    fail("ext::to_packed: output_size is $0; it must be at least $1", plan.output_size, total, 0);
  }
}

__global__ void __launch_bounds__(kThreads) write_row_ids(const __grid_constant__ RowIdsPlan plan) {
  const int64_t first = int64_t{blockIdx.x} * kBlockItems;
  const int64_t last = lesser(first + kBlockItems, plan.rows.size) - 1;
  const int64_t first_offset = plan.rows.offsets[0];
  const BlockRows rows(plan.rows, first, last);
  for (int64_t at = first + threadIdx.x; at <= last; at += kThreads) {
    int64_t row = rows.guess(at);
    if (!rows.is_exact()) plan.rows.find(at, row);
    const bool is_in_row = at >= first_offset && row < plan.rows.count;
    store_integer(plan.ids, plan.rows.offsets.is_int32, at, is_in_row ? row : plan.fill);
  }
}

// The segment map of to_packed, which tells a PackingMap the row of each position as its hint.
struct PackingByBlock {
  PackingMap map;

  struct InBlock {
    const PackingMap& map;
    BlockRows rows;

    __device__ __forceinline__ Segment segment_at(int64_t, int64_t position, int64_t& hint) const {
      hint = rows.guess(position);
      return map.segment_at(0, position, hint);
    }
  };

  // The grid is contiguous and has one row, so a block's units lie in consecutive places.
  template <class Index, int kRank>
  __device__ __forceinline__ InBlock for_block(const Walk<Index, kRank>& walk) const {
    const Index unit = Index{blockIdx.x} * kBlockItems;
    Place<Index> first[1], last[1];
    walk.locate(unit, first);
    walk.locate(lesser<Index, Index>(unit + kBlockItems, walk.items) - 1, last);
    return {map, BlockRows(map.rows, first[0].second_selected, last[0].second_selected)};
  }
};

}  // namespace

void check_offsets(const OffsetsCheck& check, int64_t* summary, bool is_for_ids, Queue queue) {
  const int64_t rows = check.rows.count;
  launch(queue, measure_offsets, count_row_chunks(rows), check, chunk_shift(rows), summary,
         is_for_ids);
}

void sum_lengths(const LengthsPlan& plan, int64_t* totals, bool asserts, Queue queue) {
  launch(queue, sum_chunks, count_row_chunks(plan.rows), plan, chunk_shift(plan.rows), totals,
         asserts);
}

void write_offsets(const LengthsPlan& plan, const int64_t* totals, Queue queue) {
  launch(queue, scan_lengths, count_row_chunks(plan.rows), plan, chunk_shift(plan.rows), totals);
}

void pad_rows(const PadPlan& plan, Queue queue) {
  copy_segments(plan.copy, plan.map, address_bits(plan.map.values) | plan.map.stride, queue);
}

void pack_rows(const PackPlan& plan, Queue queue) {
  const PackingMap& map = plan.map;
  const uint64_t partner_bits = address_bits(map.padded) | map.row_stride | map.stride;
  copy_segments(plan.copy, PackingByBlock{map}, partner_bits, queue);
}

void mark_rows(const MarkPlan& plan, Queue queue) {
  mark_segments(plan.mask, plan.rows.count, plan.padding.length, plan.map(), queue);
}

void row_ids(const RowIdsPlan& plan, Queue queue) {
  launch(queue, write_row_ids, divide_up(plan.rows.size, kBlockItems), plan);
}

}  // namespace ext::cuda
