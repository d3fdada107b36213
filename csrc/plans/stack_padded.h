// The plan and the kernels of stack_padded.
#pragma once

#include <cstdint>

#include "common/export.h"
#include "plans/padding.h"

namespace ext {

// Describes one input. `words` holds its address, then its `rank` sizes, then its `rank` strides.
struct PaddedPart {
  const int64_t* words;
  int rank;

  EXT_PORTABLE static constexpr int count_words(int rank) { return 1 + 2 * rank; }

  // Null if the input has no elements. Its sizes in `words` need not show that.
  EXT_PORTABLE char* data() const { return reinterpret_cast<char*>(words[0]); }
  EXT_PORTABLE const int64_t* sizes() const { return words + 1; }
  EXT_PORTABLE const int64_t* strides() const { return words + 1 + rank; }
};

// Copies each input (a part) into its slice of the output (`whole`), and writes `fill` to the rest
// of the slice. The padding follows the data in every dim, or precedes it if `pads_left`.
struct StackPaddedPlan {
  Shape shape;  // of a slice, which has elements and a rank of at least 1
  int64_t width, count;
  char* whole;                // contiguous
  const int64_t* part_words;  // in host memory
  // As in a SlicePlan: only on the CPU, and null if no part needs a cast.
  const ElementType* part_types;
  ElementType type;
  Fill fill;
  bool pads_left;

  PaddedPart part(int64_t index) const {
    return {part_words + index * PaddedPart::count_words(shape.rank), shape.rank};
  }
};

// The mask is planned as a padded stack too: every part broadcasts this one element, and the fill
// is false.
inline constexpr bool kMarked = true;

namespace cpu {
EXT_EXPORT void stack_padded(const StackPaddedPlan& plan);
EXT_EXPORT void mark_parts(const StackPaddedPlan& plan);
}  // namespace cpu

namespace cuda {
void stack_padded(const StackPaddedPlan& plan, Queue queue);
void mark_parts(const StackPaddedPlan& plan, Queue queue);
}  // namespace cuda

}  // namespace ext
