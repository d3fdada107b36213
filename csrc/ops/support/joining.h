// The code that stack and cat share: input checks, type promotion, the `out=` argument, and casts
// of the inputs that the kernels cannot convert themselves.
//
// A "part" is an input that has elements. A tensor's "encoding" is its dtype together with its
// conjugate and negative bits.
#pragma once

#include <ATen/core/DimVector.h>
#include <ATen/core/Tensor.h>

#include "ops/support/checks.h"

namespace ext {

// A call of stack or cat, as its input checks describe it.
struct Join {
  const char* op;
  // Copies `parts` into `out`. Each has the encoding of `out`, or a dtype that the kernel can cast.
  void (*run_kernel)(at::TensorList parts, int64_t dim, const at::Tensor& out);
  int64_t dim;  // of the result, and not negative
  at::ScalarType dtype;
  at::DimVector sizes = {};
  at::MemoryFormat format = at::MemoryFormat::Contiguous;  // in which an empty `out` is resized
  bool inputs_have_one_encoding = true;                    // false if unknown
  bool has_empty_input = false;  // in a result that may have elements, which only cat allows
};

// Raises if the list is empty, or if its first tensor fails check_readable.
void check_first_input(const char* op, at::TensorList tensors);

// Raises if a later tensor fails check_readable, or is on another device than the first.
void check_later_input(const char* op, at::TensorList tensors, int64_t position);

// A fast path: if this is true, every input would pass check_later_input.
bool are_plainly_readable(at::TensorList tensors);

// Promotes `so_far` with the dtype of the input `arg`. If that fails, the error names the input.
at::ScalarType promote(const char* op, at::ScalarType so_far, ArgName arg, at::ScalarType next);

// Sets `join.dtype` to the inputs' promoted dtype, and sets `join.inputs_have_one_encoding`.
void promote_inputs(Join& join, at::TensorList tensors);

// The memory format of torch.cat's result: a channels-last one if every input suggests it.
at::MemoryFormat common_memory_format(at::TensorList tensors);

// Writes the result into a newly allocated tensor of shape `join.sizes`.
void join_into_new(const Join& join, at::TensorList tensors, const at::Tensor& result);

// Checks the caller's `out`, resizes it if it is empty, and writes the result into it. It may
// overlap the inputs.
void join_into_out(Join& join, at::TensorList tensors, const at::Tensor& out);

}  // namespace ext
