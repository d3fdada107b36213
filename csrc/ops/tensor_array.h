// The operators behind a TensorArray of fixed capacity, which is an `array` of slots along dim 0
// and a 0-dim `length`. Each changes both in one call, so an error cannot leave them inconsistent.
#pragma once

#include <ATen/core/Tensor.h>

#include "common/export.h"

namespace ext::ops::tensor_array {

// Writes `value` to slot `index`, and increases `length` if it does not include that slot yet.
void record(at::Tensor& array, at::Tensor& length, const at::Tensor& index,
            const at::Tensor& value);

// The same for an array_scatter along dim 0.
void record_many(at::Tensor& array, at::Tensor& length, const at::Tensor& index,
                 const at::Tensor& values);

// Implements extend and truncate. Keeps at most the first `keep` of the `length` slots in use, puts
// the slices of `values` after them, and zeroes the slots that are left unused as a result.
void splice(at::Tensor& array, at::Tensor& length, const at::Tensor& keep,
            const at::Tensor& values);

// A fast path for array_write along dim 0, without the dispatcher or an index tensor. The caller
// ensures that both tensors pass is_plain, are on the CPU, and have no conjugate or negative bit,
// and that `value` is too small for threads to help. Returns false and writes nothing if
// array_write would raise, or if the call is otherwise unusual.
EXT_EXPORT bool try_write_slot(const at::Tensor& array, int64_t slot, const at::Tensor& value);

}  // namespace ext::ops::tensor_array
