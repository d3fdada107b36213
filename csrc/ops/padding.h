// Converts rows of unequal length between three forms: a list of tensors, one padded tensor, and
// "packed" values, which lie end to end and come with the offset of each row.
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

// `lengths` may also be a boolean mask of the places to keep.
TensorPair to_packed(const at::Tensor& padded, const at::Tensor& lengths,
                     std::optional<c10::SymInt> output_size, std::string_view side);

at::Tensor row_ids(const at::Tensor& offsets, std::optional<c10::SymInt> output_size,
                   c10::SymInt fill);

// The backward of to_padded. Returns `size` values, with each row back at its offset and zeros
// elsewhere. The offsets' values are not checked again: bad ones give wrong results, but no
// out-of-bounds access.
at::Tensor from_padded(const at::Tensor& padded, const at::Tensor& offsets, c10::SymInt size,
                       std::string_view side);

// Parses `side`, and raises unless it is "left" or "right".
bool pads_left(const char* op, std::string_view side);

}  // namespace ext::ops::padding
