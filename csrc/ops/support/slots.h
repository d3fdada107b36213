// Checks that the operators on an array's slots share.
#pragma once

#include "ops/support/checks.h"

namespace ext {

// The non-negative dim of the slots. `per_row` says that each row of dim 0 has its own index.
inline int64_t wrap_slot_dim(const char* op, int64_t dim, int64_t rank, bool per_row) {
  const int64_t slot_dim = wrap_dim(op, dim, rank);
  TORCH_CHECK_INDEX(!per_row || slot_dim != 0, op, ": dim is ", dim,
                    ", which holds the rows; it must be a later dim");
  return slot_dim;
}

// An index is on the CPU, or with its array.
inline void check_index_readable(const char* op, const at::Tensor& index, ArgName array_arg,
                                 const at::Tensor& array) {
  check_dense(op, "index", index);
  if (!index.is_cpu()) check_same_device(op, "index", index, array_arg, array);
  check_readable(op, "index", index);
}

// All but the shape of what is to be written into `array`.
inline void check_like_array(const char* op, ArgName arg, const at::Tensor& value,
                             const at::Tensor& array) {
  check_dense(op, arg, value);
  check_same_device(op, arg, value, "array", array);
  check_readable(op, arg, value);
  TORCH_CHECK(value.dtype() == array.dtype(), op, ": ", arg, " is ",
              dtype_name(value.scalar_type()), "; it must be ", dtype_name(array.scalar_type()),
              ", like array");
}

}  // namespace ext
