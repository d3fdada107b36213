// Our kernels for ATen's operators, a file for each group. table.cpp says which serves what.
//
// Each takes the operator's arguments. It *declines* a call unless it would give stock's bits and
// strides, at least as fast: it returns an undefined tensor or false, and has changed nothing.
// Stock's kernel then runs, so every error and warning is stock's own. A kernel that returns a new
// tensor may also decline by raising.
#pragma once

#include <ATen/core/IListRef.h>
#include <ATen/core/List.h>
#include <ATen/core/Tensor.h>

#include "ops/support/checks.h"
#include "ops/support/memory.h"
#include "ops/support/overlap.h"
#include "ops/support/planning.h"

namespace ext::acceleration {

using Indices = c10::List<std::optional<at::Tensor>>;

// joining.cpp
at::Tensor stack(at::TensorList tensors, int64_t dim);
at::Tensor cat(const at::ITensorListRef& tensors, int64_t dim);

// gathering.cpp
at::Tensor index_select(const at::Tensor& self, int64_t dim, const at::Tensor& index);
at::Tensor gather(const at::Tensor& self, int64_t dim, const at::Tensor& index, bool sparse_grad);

// indexing.cpp
at::Tensor index(const at::Tensor& self, const Indices& indices);
bool index_put_(at::Tensor& self, const Indices& indices, const at::Tensor& values, bool accumulate,
                bool unsafe);

// sums.cpp
at::Tensor index_add(const at::Tensor& self, int64_t dim, const at::Tensor& index,
                     const at::Tensor& source, const at::Scalar& alpha);
bool index_add_(at::Tensor& self, int64_t dim, const at::Tensor& index, const at::Tensor& source,
                const at::Scalar& alpha);
at::Tensor scatter_add(const at::Tensor& self, int64_t dim, const at::Tensor& index,
                       const at::Tensor& source);
bool scatter_add_(at::Tensor& self, int64_t dim, const at::Tensor& index, const at::Tensor& source);

// layouts.cpp
at::Tensor clone(const at::Tensor& self, std::optional<at::MemoryFormat> format);
bool copy_(at::Tensor& self, const at::Tensor& source, bool non_blocking);
at::Tensor pixel_shuffle(const at::Tensor& self, int64_t factor);
at::Tensor pixel_unshuffle(const at::Tensor& self, int64_t factor);

// masks.cpp
at::Tensor nonzero(const at::Tensor& self);
bool masked_fill_(at::Tensor& self, const at::Tensor& mask, const at::Scalar& value);
bool masked_fill_with_tensor_(at::Tensor& self, const at::Tensor& mask, const at::Tensor& value);

// Stock has limits of its own at higher ranks, which must stay errors.
inline constexpr int64_t kMaxDims = 16;

// Whether it is a plain CPU tensor whose elements can be read. Stock has special rules for empty
// tensors, and no kernel for some rare dtypes.
[[gnu::flatten]] inline bool is_readable(const at::Tensor& tensor) {
  return is_plain(tensor) && tensor.is_cpu() && !has_conj_or_neg_bit(tensor) &&
         tensor.numel() > 0 && tensor.dim() <= kMaxDims && element_type(tensor.scalar_type()) &&
         fits_its_storage(*tensor.unsafeGetTensorImpl());
}

// Whether copying its bytes gives stock's result. Some of stock's loops turn a bool's byte into 0
// or 1, and some do not.
inline bool is_ordinary(const at::Tensor& tensor) {
  return is_readable(tensor) && tensor.scalar_type() != at::kBool;
}

inline bool is_mask(const at::Tensor& tensor) {
  return is_readable(tensor) && tensor.scalar_type() == at::kBool;
}

inline bool is_index(const at::Tensor& tensor) {
  return is_readable(tensor) &&
         (tensor.scalar_type() == at::kLong || tensor.scalar_type() == at::kInt);
}

// Whether `index` varies only along `dim`, and is expanded to `sizes` along the other dims.
inline bool is_expanded_vector(const at::Tensor& index, int64_t dim, at::IntArrayRef sizes) {
  for (int64_t d = 0; d < index.dim(); ++d) {
    const bool is_expanded = index.size(d) == sizes[d] && (sizes[d] == 1 || index.stride(d) == 0);
    if (d != dim && !is_expanded) return false;
  }
  return true;
}

inline bool overlaps(const at::Tensor& a, const at::Tensor& b) {
  return AddressRange(a).overlaps(AddressRange(b));
}

// Whether `destination` is ordinary, and overlaps neither itself nor the readable `source`.
inline bool is_writable_from(const at::Tensor& destination, const at::Tensor& source) {
  return is_ordinary(destination) && !overlaps(destination, source) &&
         (destination.is_non_overlapping_and_dense() ||
          !overlap_error(destination.sizes(), destination.strides()));
}

}  // namespace ext::acceleration
