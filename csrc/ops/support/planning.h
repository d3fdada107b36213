// Builds the kernels' plans from tensors that have passed their checks. The CPU and CUDA kernels
// take the same plans.
#pragma once

#include <ATen/core/DimVector.h>
#include <ATen/core/Tensor.h>

#include <array>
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

// The pointer is non-const only because SlicePlan is used for copies in both directions. No kernel
// writes through it.
[[gnu::flatten]] inline char* input_bytes(const at::Tensor& tensor) {
  return static_cast<char*>(const_cast<void*>(tensor.const_data_ptr()));
}

// Unlike input_bytes, this materializes a copy-on-write storage.
[[gnu::flatten]] inline char* output_bytes(const at::Tensor& tensor) {
  return static_cast<char*>(tensor.mutable_data_ptr());
}

// Plans a copy between two strided layouts. The strides are in elements, as tensors give them.
void plan_copy(CopyPlan& plan, at::IntArrayRef sizes, int64_t width, char* dst,
               at::IntArrayRef dst_strides, const char* src, at::IntArrayRef src_strides);

// The ElementType of a dtype that the kernels can cast, or nullopt. It is a table lookup because a
// list of mixed dtypes calls it for each input.
inline std::optional<ElementType> element_type(at::ScalarType dtype) {
  static constexpr auto kByDtype = [] {
    constexpr at::ScalarType kInOrder[] = {
        at::kBool, at::kByte,     at::kChar,  at::kShort,  at::kInt,          at::kLong,
        at::kHalf, at::kBFloat16, at::kFloat, at::kDouble, at::kComplexFloat, at::kComplexDouble};
    std::array<std::optional<ElementType>, c10::NumScalarTypes> types = {};
    for (size_t i = 0; i < std::size(kInOrder); ++i) {
      types[static_cast<int>(kInOrder[i])] = std::optional(static_cast<ElementType>(i));
    }
    return types;
  }();
  return kByDtype[static_cast<int>(dtype)];
}

enum class Direction { kPartsToWhole, kWholeToParts };

// Builds a SlicePlan, and owns the arrays that it points into. The plan copies between the slices
// of one tensor along `dim` (the "whole") and a list of tensors (the "parts").
//
// The parts either lack `dim`, or all have the same size along it. If a part's dtype differs from
// the whole's, both dtypes must have an element_type.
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
