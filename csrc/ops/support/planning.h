// Turns tensors that have passed their checks into plans, the same way for every device.
#pragma once

#include <ATen/core/DimVector.h>
#include <ATen/core/Tensor.h>

#include <optional>

#include "plans/copy.h"

namespace ext {

inline at::DimVector without_dim(at::IntArrayRef values, int64_t dim) {
  at::DimVector rest;
  for (int64_t d = 0; d < std::ssize(values); ++d) {
    if (d != dim) rest.push_back(values[d]);
  }
  return rest;
}

// Plans never write through the pointer of an input, but one SlicePlan serves both directions.
inline char* input_bytes(const at::Tensor& tensor) {
  return static_cast<char*>(const_cast<void*>(tensor.const_data_ptr()));
}

// Unlike input_bytes, this ends any copy-on-write sharing.
inline char* output_bytes(const at::Tensor& tensor) {
  return static_cast<char*>(tensor.mutable_data_ptr());
}

// Strides here are in elements, as tensors give them.
void plan_copy(CopyPlan& plan, at::IntArrayRef sizes, int64_t width, char* dst,
               at::IntArrayRef dst_strides, const char* src, at::IntArrayRef src_strides);

// The kernels' name for a dtype that they can convert.
std::optional<ElementType> element_type(at::ScalarType dtype);

enum class Direction { kPartsToWhole, kWholeToParts };

// A SlicePlan, and the tables that it points into. A part that has not the whole's dtype must be
// one that the plan can describe.
class PlannedSlices {
 public:
  PlannedSlices(const at::Tensor& whole, int64_t dim, at::TensorList parts, Direction direction);
  PlannedSlices(const PlannedSlices&) = delete;

  const SlicePlan& plan() const { return plan_; }

 private:
  SlicePlan plan_;
  c10::SmallVector<char*, 32> parts_;
  c10::SmallVector<int64_t, 32> part_strides_;
  c10::SmallVector<ElementType, 32> part_types_;
};

}  // namespace ext
