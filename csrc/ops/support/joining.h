// What stack and cat share: promotion, the result's layout, `out`, and the inputs that their
// kernels cannot take as they are.
#pragma once

#include <ATen/core/DimVector.h>
#include <ATen/core/Tensor.h>

#include "ops/support/checks.h"

namespace ext {

// What the checks of the inputs find out about a call.
struct Join {
  const char* op;
  // Copies parts that have elements, and the encoding of `out` or one that it can cast.
  void (*run_kernel)(at::TensorList parts, int64_t dim, const at::Tensor& out);
  int64_t dim;  // of the result, and not negative
  at::ScalarType dtype;
  at::DimVector sizes = {};
  bool inputs_have_one_encoding = true;  // one dtype and the same lazy bits; false if unknown
};

// Refuses an empty list, and a first input that cannot be read.
void check_first_input(const char* op, at::TensorList tensors);

// Refuses a later input that cannot be read, or is on another device.
void check_later_input(const char* op, at::TensorList tensors, int64_t position);

// True only if every input would pass check_later_input.
bool are_plainly_readable(at::TensorList tensors);

// The common dtype of the inputs so far and the input `arg`, or an error that names that input.
at::ScalarType promote(const char* op, at::ScalarType so_far, ArgName arg, at::ScalarType next);

// Sets the `dtype` of `join` to the common one, and its `inputs_have_one_encoding`.
void promote_inputs(Join& join, at::TensorList tensors);

// The memory format of torch.cat's result: a channels-last one if every input suggests it.
at::MemoryFormat common_memory_format(at::TensorList tensors);

// Refuses an `out` that cannot take the result, and resizes an empty one in that `format`.
void prepare_out(const Join& join, const at::Tensor& first_input, const at::Tensor& out,
                 at::MemoryFormat format = at::MemoryFormat::Contiguous);

// For both of these, `out` and each of `parts` must have elements.
void join_into_new(const Join& join, at::TensorList parts, const at::Tensor& out);
void join_into_given(Join& join, at::TensorList parts, const at::Tensor& out);

}  // namespace ext
