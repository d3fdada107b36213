// Joins tensors of one shape along a new dim.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

namespace ext::ops::stack {

at::Tensor stack(at::TensorList tensors, int64_t dim);
at::Tensor stack_as(at::TensorList tensors, int64_t dim, std::optional<at::ScalarType> dtype,
                    std::optional<at::MemoryFormat> format);
at::Tensor& stack_out(at::TensorList tensors, int64_t dim, at::Tensor& out);

// Compiled code calls this in place of stack.out, since it cannot keep an operator that returns an
// alias.
void stack_into(at::TensorList tensors, int64_t dim, at::Tensor& out);

}  // namespace ext::ops::stack
