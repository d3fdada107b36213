#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace ext {

// unbind as a stock view operator, for tracers and tensors that are not plain. Only ATen's own
// views can be replayed, which is how a write through one reaches its base in compiled code.
std::vector<at::Tensor> unbind_decomposed(const at::Tensor& self, int64_t dim);

}  // namespace ext
