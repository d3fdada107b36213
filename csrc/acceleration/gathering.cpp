// Serves `index_select`, and a `gather` that amounts to one, by array_gather.
#include "acceleration/kernels.h"
#include "ops/gather.h"

namespace ext::acceleration {
namespace {

// Stock gathers single elements as fast as we do. From this many in a row, we copy them together.
constexpr int64_t kMinGatheredRow = 4;

// For a smaller result, making the index a vector costs more than our kernel saves.
constexpr int64_t kMinGatheredElements = 512;

// For any other input, stock first makes it contiguous, which can beat gathering in place by far.
bool has_contiguous_rows(const at::Tensor& self) {
  return self.is_contiguous() || (self.strides().back() == 1 && self.sizes().back() > 1);
}

}  // namespace

at::Tensor index_select(const at::Tensor& self, int64_t dim, const at::Tensor& index) {
  if (!is_ordinary(self) || !is_index(index)) return {};
  if (self.dim() == 0 || index.dim() != 1 || !has_contiguous_rows(self)) return {};
  return ops::gather::gather(self, index, dim, "error", /*assume_unique=*/false);
}

// The gradient of `scatter_add` is such a call: its index is a vector that is expanded along rows.
at::Tensor gather(const at::Tensor& self, int64_t dim, const at::Tensor& index, bool) {
  if (!is_ordinary(self) || !is_index(index) || index.scalar_type() != at::kLong) return {};
  // Stock passes 16-bit floats through float32, which changes a NaN's payload.
  if (self.scalar_type() == at::kHalf || self.scalar_type() == at::kBFloat16) return {};
  if (dim < 0) dim += self.dim();
  if (dim < 0 || dim >= self.dim() || index.dim() != self.dim()) return {};
  if (!self.is_contiguous() || self.stride(dim) < kMinGatheredRow) return {};
  if (index.numel() < kMinGatheredElements) return {};
  if (!is_expanded_vector(index, dim, self.sizes())) return {};
  const at::Tensor vector = index.as_strided({index.size(dim)}, {index.stride(dim)});
  return ops::gather::gather(self, vector, dim, "error", /*assume_unique=*/false);
}

}  // namespace ext::acceleration
