// Concatenates tensors along an existing dim.
#pragma once

#include <ATen/core/Tensor.h>

namespace ext::ops::cat {

at::Tensor cat(at::TensorList tensors, int64_t dim);
at::Tensor& cat_out(at::TensorList tensors, int64_t dim, at::Tensor& out);

// Compiled code calls this in place of cat.out, since it cannot keep an operator that returns an
// alias.
void cat_into(at::TensorList tensors, int64_t dim, at::Tensor& out);

}  // namespace ext::ops::cat
