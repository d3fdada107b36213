// Batches the parts' pointers into kernel arguments, and launches a direct or a tiled copy for each
// batch.
#include "cuda/copy/direct_copy.cuh"
#include "cuda/copy/few_parts.cuh"
#include "cuda/copy/slices.cuh"
#include "cuda/copy/tiled_copy.cuh"

namespace ext::cuda {
namespace {

// The two sizes of PartTable. A launch takes longer with more bytes of arguments, used or not.
constexpr int kShortTable = 64, kLongTable = 1024;

// Parts of this size that differ in layout repay a launch each, with the best kernel for each.
constexpr int64_t kOwnLaunchBytes = 1 << 20;

// The Ends of parts that share one layout.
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

// The Ends of small parts of stack, each with strides of its own. `place.src` is the offset that a
// contiguous part would have, which resolve() splits into coordinates.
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

  // The first part after `first` that has other strides.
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
