// A batched arange: one range for each row, packed end to end, with the offset of each.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>
#include <tuple>

namespace ext::ops::ranges {

std::tuple<at::Tensor, at::Tensor> ranges(const at::Tensor& starts, const at::Tensor& ends,
                                          const std::optional<at::Tensor>& steps,
                                          std::optional<c10::SymInt> asked_size,
                                          const at::Scalar& fill,
                                          std::optional<at::ScalarType> asked_dtype,
                                          std::string_view on_overflow);

}  // namespace ext::ops::ranges
