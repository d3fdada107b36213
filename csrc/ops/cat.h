// Joins tensors along a dim that they have.
#pragma once

#include <ATen/core/Tensor.h>

namespace ext::ops::cat {

at::Tensor cat(at::TensorList tensors, int64_t dim);
at::Tensor& cat_out(at::TensorList tensors, int64_t dim, at::Tensor& out);

// What cat.out becomes in compiled code, which cannot keep an operator that returns an alias.
void cat_into(at::TensorList tensors, int64_t dim, at::Tensor& out);

}  // namespace ext::ops::cat
