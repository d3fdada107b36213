// Copies between the slices of one tensor (the whole) and separate tensors (the parts).
//
// The parts' pointers are passed as kernel arguments, because a table copied from the host would
// not survive CUDA graph capture. Consecutive parts with the same strides form a batch of up to
// 1,024, which takes one launch. plan_tiles chooses the strategy for each batch:
//
//   few_parts.cuh     2 to 8 aligned parts with short runs, interleaved in registers
//   tiled_copy.cuh    other interleavings, transpositions and misaligned runs, in shared memory
//   direct_copy.cuh   long aligned runs, small copies, and any other layout
//
// A stack of small parts with differing strides would take many launches that way. It is a direct
// copy instead, whose arguments also hold each part's strides.
#include "cuda/copy/direct_copy.cuh"
#include "cuda/copy/few_parts.cuh"
#include "cuda/copy/slices.cuh"
#include "cuda/copy/tiled_copy.cuh"

namespace ext::cuda {
namespace {

// The two capacities of PartTable. A launch passes the entire table, used or not, so a few parts
// get a short one.
constexpr int kShortTable = 64, kLongTable = 1024;

// Parts of at least this size are batched only with parts of the same strides. That takes more
// launches, but lets each use the strategy that suits its layout.
constexpr int64_t kOwnLaunchBytes = 1 << 20;

// The Ends (see copy_units) of a batch of parts that have the same strides. The tiled kernels take
// their pointers from it too.
template <int kParts>
struct PartTable {
  char* whole;
  bool to_whole;
  char* parts[kParts];

  __device__ __forceinline__ char* dst(int part) const { return to_whole ? whole : parts[part]; }
  __device__ __forceinline__ char* src(int part) const { return to_whole ? parts[part] : whole; }

  template <class Index>
  __device__ __forceinline__ Addresses resolve(const Place<Index>& place) const {
    const int part = static_cast<int>(place.selected);
    return {dst(part) + place.dst, src(part) + place.src};
  }
};

// The Ends of a stack of small parts that each have their own strides. `place.src` is the offset
// that the unit would have in a contiguous part. resolve() splits it into coordinates, and applies
// the part's actual strides.
struct StridedPartTable {
  static constexpr int kRank = 20;
  static_assert(kOwnLaunchBytes <= 1 << kRank);

  char* whole;
  int rank;
  Divisor<uint32_t> width, sizes[kRank];
  int64_t words[kLongTable];  // for each part, its address and then its strides

  template <class Index>
  __device__ __forceinline__ Addresses resolve(const Place<Index>& place) const {
    const int first = static_cast<int>(place.selected) * (1 + rank);
    uint32_t rest = static_cast<uint32_t>(place.src);
    int64_t address = words[first] + width.split(rest);
#pragma unroll 1
    for (int d = rank - 1; d >= 0; --d) address += sizes[d].split(rest) * words[first + 1 + d];
    return {whole + place.dst, reinterpret_cast<const char*>(address)};
  }
};

class SliceCopier {
 public:
  SliceCopier(const SlicePlan& plan, bool to_whole, Queue queue)
      : plan_(plan), to_whole_(to_whole), queue_(queue), part_bytes_(plan.width) {
    for (int d = plan.shape.rank - 1; d >= 0; --d) {
      contiguous_strides_[d] = part_bytes_;
      part_bytes_ *= plan.shape.sizes[d];
    }
  }

  void copy() const {
    if (to_whole_ && part_bytes_ < kOwnLaunchBytes && end_of_layout(0) < plan_.count) {
      const int64_t batch = kLongTable / (1 + plan_.shape.rank);
      for (int64_t first = 0; first < plan_.count; first += batch) {
        stack_mixed_layouts(first, lesser(batch, plan_.count - first));
      }
      return;
    }
    for (int64_t first = 0; first < plan_.count;) {
      for (const int64_t end = end_of_layout(first); first < end;) {
        const int64_t count = lesser<int64_t>(kLongTable, end - first);
        if (count <= kShortTable && plan_.shape.rank < kUsualRank) {
          copy_one_layout<kShortTable, kUsualRank>(first, count);
        } else {
          copy_one_layout<kLongTable, kAnyRank>(first, count);
        }
        first += count;
      }
    }
  }

 private:
  const int64_t* strides_of(int64_t part) const {
    return plan_.part_strides ? plan_.part_strides + part * plan_.shape.rank : contiguous_strides_;
  }

  // The first part after `first` whose strides differ from those of `first`, or `count` if there is
  // none.
  int64_t end_of_layout(int64_t first) const {
    if (!plan_.part_strides) return plan_.count;
    const int64_t* strides = strides_of(first);
    int64_t end = first + 1;
    while (end < plan_.count && std::equal(strides, strides + plan_.shape.rank, strides_of(end))) {
      ++end;
    }
    return end;
  }

  Transfer transfer_for(int64_t count, const int64_t* part_strides) const {
    Transfer transfer(plan_.shape, plan_.width, to_whole_ ? plan_.whole_strides : part_strides,
                      to_whole_ ? part_strides : plan_.whole_strides);
    if (to_whole_) {
      transfer.add_selector({count, plan_.slice_stride, 0}, &Axis::dst_stride);
    } else {
      transfer.add_selector({count, 0, plan_.slice_stride}, &Axis::src_stride);
    }
    return transfer;
  }

  template <int kParts, int kRank>
  void copy_one_layout(int64_t first, int64_t count) const {
    PartTable<kParts> table;
    table.whole = plan_.whole + first * plan_.slice_stride;
    table.to_whole = to_whole_;
    uint64_t base_bits = address_bits(table.whole);
    for (int64_t i = 0; i < count; ++i) {
      table.parts[i] = plan_.parts[first + i];
      base_bits |= address_bits(table.parts[i]);
    }
    Transfer transfer = transfer_for(count, strides_of(first));
    constexpr bool kIsShort = kParts == kShortTable;
    const std::optional<Tiling> tiling = plan_tiles(transfer, base_bits, kIsShort);
    if (!tiling) return copy_directly(transfer, table, base_bits, queue_);
    if constexpr (kIsShort) {
      if (tiling->has_few_parts) return copy_few_parts(*tiling, transfer, table, queue_);
    }
    copy_in_tiles<kRank>(*tiling, transfer, table, queue_);
  }

  void stack_mixed_layouts(int64_t first, int64_t count) const {
    StridedPartTable table;
    table.whole = plan_.whole + first * plan_.slice_stride;
    table.rank = plan_.shape.rank;
    table.width = Divisor<uint32_t>(plan_.width);
    for (int d = 0; d < table.rank; ++d) table.sizes[d] = Divisor<uint32_t>(plan_.shape.sizes[d]);
    int64_t* word = table.words;
    uint64_t base_bits = address_bits(table.whole) | plan_.width;
    for (int64_t i = first; i < first + count; ++i) {
      *word++ = address_bits(plan_.parts[i]);
      base_bits |= address_bits(plan_.parts[i]);
      word = std::copy_n(strides_of(i), table.rank, word);
    }
    copy_directly(transfer_for(count, contiguous_strides_), table, base_bits, queue_);
  }

  const SlicePlan& plan_;
  bool to_whole_;
  Queue queue_;
  int64_t part_bytes_;
  Strides contiguous_strides_;
};

}  // namespace

void copy_slices(const SlicePlan& plan, bool to_whole, Queue queue) {
  SliceCopier(plan, to_whole, queue).copy();
}

}  // namespace ext::cuda
