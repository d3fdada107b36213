// Reads and writes many slots of an array: those that a 1-D index names, or a 2-D one in each row.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

namespace ext::ops::gather {

at::Tensor gather(const at::Tensor& array, const at::Tensor& index, int64_t dim,
                  std::string_view out_of_range, bool assume_unique);
void scatter(at::Tensor& array, const at::Tensor& index, const at::Tensor& values, int64_t dim,
             std::string_view out_of_range, bool assume_unique);

// The gradient of a gather from `slots` slots: each gets the sum of the places that name it.
at::Tensor backward(const at::Tensor& grad, const at::Tensor& index, c10::SymInt slots, int64_t dim,
                    bool assume_unique);

}  // namespace ext::ops::gather
