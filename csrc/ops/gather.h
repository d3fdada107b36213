// Reads and writes many slots of an array, a slot being one position along a dim. A 1-D index
// applies to the whole array, and a 2-D index has a row for each position along dim 0. A gather
// along dim 0 takes an index of any rank, whose dims replace dim 0 in the result.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

namespace ext::ops::gather {

at::Tensor gather(const at::Tensor& array, const at::Tensor& index, int64_t dim,
                  std::string_view out_of_range, bool assume_unique);
void scatter(at::Tensor& array, const at::Tensor& index, const at::Tensor& values, int64_t dim,
             std::string_view out_of_range, bool assume_unique);

// The gradient of a gather from an array with `slots` slots. Each slot gets the sum of the slices
// of `grad` that were read from it. Only a `dim` of 0, and no negative one, allows any rank of
// index.
at::Tensor backward(const at::Tensor& grad, const at::Tensor& index, c10::SymInt slots, int64_t dim,
                    bool assume_unique);

}  // namespace ext::ops::gather
