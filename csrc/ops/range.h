// Like torch.arange, with a start, an end and a step (its bounds) that are tensors.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

namespace ext::ops::range {

at::Tensor range(const at::Tensor& start, const at::Tensor& end, const at::Tensor& step,
                 std::optional<at::ScalarType> asked_dtype, std::optional<at::Device> asked_device);

}  // namespace ext::ops::range
