// Splits a tensor into its slices along a dim, as views or as copies.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace ext::ops::unbind {

std::vector<at::Tensor> unbind(const at::Tensor& self, int64_t dim);
std::vector<at::Tensor> unbind_copy(const at::Tensor& self, int64_t dim);

// unbind by way of aten::unbind, for tracers and tensors that are not plain. Only ATen's own views
// can be replayed, which is how a write through one reaches its base in compiled code.
std::vector<at::Tensor> unbind_decomposed(const at::Tensor& self, int64_t dim);

}  // namespace ext::ops::unbind
