// The slots that an array operator names: the checks that reads and writes share, and their plan.
#pragma once

#include <ATen/core/DimVector.h>
#include <ATen/core/Tensor.h>

#include <string_view>

#include "ops/support/memory.h"
#include "plans/array.h"

namespace ext {

// One index for the whole array, or one for each row of dim 0.
enum class Indexing { kSingle, kPerRow };

class Slots {
 public:
  // Checks all but the values of `index`. `array` has passed its own checks.
  Slots(const char* op, Indexing indexing, const at::Tensor& array, const at::Tensor& index,
        int64_t dim, std::string_view out_of_range);

  // The shape of a value.
  at::IntArrayRef sizes() const { return sizes_; }

  // Refuses a bad index that is on the CPU. One on the GPU is left to the kernel.
  void check_indices() const;

  // Whether a kernel has anything to copy or to check.
  bool need_kernel(bool writes) const;

  // All that a write can reach. Needs an array with elements.
  Extent reach() const;

  // `other` is the value to write, or the output of a read. The plan may point into this object.
  void plan(SlotPlan& plan, const at::Tensor& other, bool writes);

  // Puts +0 where a read found no slot, whatever a lazy bit has made of the kernel's zeros.
  void zero_missing(const at::Tensor& out) const;

 private:
  const at::Tensor& index() const { return index_copy_.defined() ? index_copy_ : index_; }
  bool is_by_value() const { return !per_row_ && index_.is_cpu(); }
  bool holds(int64_t slot) const { return 0 <= slot && slot < slots_; }
  SlotIndex locate_index() const;

  const char* op_;
  const at::Tensor& array_;
  const at::Tensor& index_;
  at::Tensor index_copy_;
  bool per_row_, drop_;
  at::DimVector sizes_, strides_;
  int64_t slots_, slot_stride_;
  int64_t value_ = 0;  // if is_by_value()
};

}  // namespace ext
