// stack_padded, as a direct copy (see copy/direct_copy.cuh) over the output. Each thread splits its
// offset into the number of an input (a part) and coordinates within that part's slice. If the
// coordinates lie inside the part, the thread copies from there. Otherwise it writes the fill, so
// the output is written only once.
//
// The parts' addresses, sizes and strides are passed as kernel arguments, with one launch for each
// batch of as many parts as fit.
#include "cuda/copy/segments.cuh"
#include "plans/stack_padded.h"

namespace ext::cuda {
namespace {

// A batch of parts. It is both the Ends of the copy (see copy_units) and the segment map of the
// mask.
struct PaddedParts {
  // A larger table needs fewer launches, but each launch has more bytes of arguments to pass. This
  // size holds 341 one-dimensional parts.
  static constexpr int kWords = 1024;

  Fill fill;
  char* whole;
  int rank, width_shift;
  bool pads_left;
  Divisor<uint64_t> sizes[kMaxRank];
  int64_t words[kWords];

  PaddedParts(const StackPaddedPlan& plan, int64_t first, int64_t count)
      : fill(plan.fill),
        whole(plan.whole + first * plan.shape.numel() * plan.width),
        rank(plan.shape.rank),
        width_shift(__builtin_ctzll(plan.width)),
        pads_left(plan.pads_left) {
    for (int d = 0; d < rank; ++d) sizes[d] = Divisor<uint64_t>(plan.shape.sizes[d]);
    std::copy(plan.part(first).words, plan.part(first + count).words, words);
  }

  // The source address for flat index `element` of slice `index`, or null if that element is
  // padding.
  __device__ __forceinline__ char* locate(int index, uint64_t element) const {
    const int first = index * PaddedPart::count_words(rank);
    int64_t address = words[first];
    if (address == 0) return nullptr;
#pragma unroll 1
    for (int d = rank - 1; d >= 0; --d) {
      const int64_t size = words[first + 1 + d];
      const Padding padding{static_cast<int64_t>(sizes[d].value), pads_left};
      const int64_t coordinate = sizes[d].split(element) - padding.lead(size);
      if (coordinate < 0 || coordinate >= size) return nullptr;
      address += coordinate * words[first + 1 + rank + d];
    }
    return reinterpret_cast<char*>(address);
  }

  // `place.src` is the byte offset within the output's slice.
  __device__ __forceinline__ Addresses resolve(const Place<uint64_t>& place) const {
    return {whole + place.dst, locate(static_cast<int>(place.selected), place.src >> width_shift)};
  }

  __device__ __forceinline__ Segment segment_at(int64_t row, int64_t place, int64_t&) const {
    return {locate(static_cast<int>(row), place), 1, 0};
  }
};

// The bytes that a thread moves in one access. This exceeds one element only if no access can then
// cross the end of the last dim, or the boundary between data and padding.
int widest_unit(const StackPaddedPlan& plan, int64_t first, int64_t count) {
  const int last = plan.shape.rank - 1;
  uint64_t bits = address_bits(plan.whole) | plan.shape.sizes[last] * plan.width;
  for (int64_t index = first; index < first + count; ++index) {
    const PaddedPart part = plan.part(index);
    if (!part.data()) continue;
    if (part.strides()[last] != plan.width) return plan.width;
    bits |= address_bits(part.data()) | part.sizes()[last] * plan.width;
    for (int d = 0; d < last; ++d) bits |= part.strides()[d];
  }
  return widest_access(bits);
}

// Calls visit(first, count) for each batch, which is the parts [first, first + count).
template <class Visit>
void for_each_batch(const StackPaddedPlan& plan, const Visit& visit) {
  const int64_t batch_size = PaddedParts::kWords / PaddedPart::count_words(plan.shape.rank);
  for (int64_t first = 0; first < plan.count; first += batch_size) {
    visit(first, lesser(batch_size, plan.count - first));
  }
}

}  // namespace

void stack_padded(const StackPaddedPlan& plan, Queue queue) {
  const int64_t slice_bytes = plan.shape.numel() * plan.width;
  for_each_batch(plan, [&](int64_t first, int64_t count) {
    Transfer slices(Shape{}, slice_bytes, nullptr, nullptr);
    slices.add_selector({count, slice_bytes, 0}, &Axis::dst_stride);
    const int unit = widest_unit(plan, first, count);
    with_access<kVectorBytes>(unit, [&](auto bytes) {
      launch_copy<Word<decltype(bytes)::value>>(Walk<uint64_t, 1>(slices, unit),
                                                PaddedParts(plan, first, count), queue);
    });
  });
}

void mark_parts(const StackPaddedPlan& plan, Queue queue) {
  for_each_batch(plan, [&](int64_t first, int64_t count) {
    const PaddedParts parts(plan, first, count);
    mark_segments(reinterpret_cast<bool*>(parts.whole), count, plan.shape.numel(), parts, queue);
  });
}

}  // namespace ext::cuda
