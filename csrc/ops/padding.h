// Moves rows of unequal length between a list, a padded tensor, and packed values with offsets.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>
#include <tuple>

namespace ext::ops::padding {

using TensorPair = std::tuple<at::Tensor, at::Tensor>;

TensorPair stack_padded(at::TensorList tensors, const at::Scalar& fill, at::IntArrayRef dims,
                        at::OptionalSymIntArrayRef length, c10::SymInt multiple_of,
                        std::string_view side);

TensorPair to_padded(const at::Tensor& values, const at::Tensor& offsets, const at::Scalar& fill,
                     std::optional<c10::SymInt> length, std::string_view side,
                     std::string_view on_overflow);

TensorPair to_packed(const at::Tensor& padded, const at::Tensor& lengths,
                     std::optional<c10::SymInt> output_size, std::string_view side);

at::Tensor row_ids(const at::Tensor& offsets, std::optional<c10::SymInt> output_size,
                   c10::SymInt fill);

// The gradient of to_padded: `size` values, with each row back at its offset and zeros elsewhere.
// The offsets' values are not checked again. Bad ones give wrong values, but touch no other memory.
at::Tensor from_padded(const at::Tensor& padded, const at::Tensor& offsets, c10::SymInt size,
                       std::string_view side);

// Refuses any but "left" and "right".
bool pads_left(const char* op, std::string_view side);

}  // namespace ext::ops::padding
