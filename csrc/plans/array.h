// The plan and the kernels of the array operators.
#pragma once

#include <cstdint>

#include "plans/copy.h"
#include "plans/queue.h"

namespace ext {

// Which slot to use: a value that the host has read, or the address of one index for each row.
struct SlotIndex {
  int64_t value;
  const char* address;  // null if `value` holds the index
  int64_t stride;       // from one row's index to the next
  bool is_int32;

  EXT_PORTABLE int64_t load(int64_t row) const {
    if (address == nullptr) return value;
    const char* element = address + row * stride;
    return is_int32 ? load_element<int32_t>(element) : load_element<int64_t>(element);
  }
};

// Copies into or out of one slot in each row of an array. The indices do not overlap what is
// written.
struct SlotPlan {
  CopyPlan copy;  // of slot 0 in row 0
  Axis rows;
  SlotIndex index;
  int64_t slots;  // in each row
  int64_t slot_stride;
  bool per_row;  // false if the operator has one index, and so one row
  bool drop;     // an index outside [0, slots) is no error
};

namespace cpu {
// For an index outside the array, a write does nothing and a read gives zeros.
void array_write(const SlotPlan& plan);
void array_read(const SlotPlan& plan);
}  // namespace cpu

namespace cuda {
// A slot may have no elements: its index is checked all the same.
void array_write(const SlotPlan& plan, Queue queue);
void array_read(const SlotPlan& plan, Queue queue);
}  // namespace cuda

}  // namespace ext
