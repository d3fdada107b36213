// Reads and writes one slot of an array. A slot is one position along a dim, and a tensor holds its
// index. These are the gather and scatter of a single slot, with that dim left out of the value.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

namespace ext::ops::array {

// `index` has one element, which applies to the whole array.
void write(at::Tensor& array, const at::Tensor& index, const at::Tensor& value, int64_t dim,
           std::string_view out_of_range);
at::Tensor read(const at::Tensor& array, const at::Tensor& index, int64_t dim,
                std::string_view out_of_range);

// `index` has one element for each row, that is, for each position along dim 0.
decltype(write) write_rows;
decltype(read) read_rows;

}  // namespace ext::ops::array
