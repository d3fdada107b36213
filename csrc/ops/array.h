// Reads and writes a slot of an array: one position along a dim, named by an index tensor.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

#include "common/export.h"

namespace ext::ops::array {

// With one index for the whole array.
void write(at::Tensor& array, const at::Tensor& index, const at::Tensor& value, int64_t dim,
           std::string_view out_of_range);
at::Tensor read(const at::Tensor& array, const at::Tensor& index, int64_t dim,
                std::string_view out_of_range);

// With one index for each row of dim 0.
decltype(write) write_rows;
decltype(read) read_rows;

// A TensorArray's write and the update of its length, so that no error can come between the two.
void record(at::Tensor& array, at::Tensor& length, const at::Tensor& index,
            const at::Tensor& value);

// A TensorArray's extend and truncate, likewise: keeps at most the first `keep` of its `length`
// slots, puts the slices of `values` after them, and zeroes the slots that this frees.
void splice(at::Tensor& array, at::Tensor& length, const at::Tensor& keep,
            const at::Tensor& values);

// `write` along dim 0 for the commonest call, which needs no dispatcher and no index tensor. Both
// tensors are plain, on the CPU and without lazy bits. For all else that is unusual, and for any
// call that `write` would refuse, it does nothing and returns false.
EXT_EXPORT bool write_if_ordinary(const at::Tensor& array, int64_t slot, const at::Tensor& value);

}  // namespace ext::ops::array
