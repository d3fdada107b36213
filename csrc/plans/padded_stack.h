// The plan and the kernels of stack_padded.
#pragma once

#include <cstdint>

#include "common/export.h"
#include "plans/padding.h"

namespace ext {

// One input. Its words are its address, its sizes and its strides.
struct PaddedPart {
  const int64_t* words;
  int rank;

  EXT_PORTABLE static constexpr int count_words(int rank) { return 1 + 2 * rank; }

  // Null if it has no elements, whatever its sizes say.
  EXT_PORTABLE char* data() const { return reinterpret_cast<char*>(words[0]); }
  EXT_PORTABLE const int64_t* sizes() const { return words + 1; }
  EXT_PORTABLE const int64_t* strides() const { return words + 1 + rank; }
};

// Puts each part in the first or last corner of its slice of `whole`, and fills the rest.
struct PaddedStackPlan {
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

// The mask is a padded stack too, whose parts all repeat this one element, with a fill of zeros.
inline constexpr bool kMarked = true;

namespace cpu {
EXT_EXPORT void stack_padded(const PaddedStackPlan& plan);
void mark_parts(const PaddedStackPlan& plan);
}  // namespace cpu

namespace cuda {
void stack_padded(const PaddedStackPlan& plan, Queue queue);
void mark_parts(const PaddedStackPlan& plan, Queue queue);
}  // namespace cuda

}  // namespace ext
