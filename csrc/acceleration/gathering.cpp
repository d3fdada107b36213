// Serves `index_select` and `gather`, which are array_gather with one row of indices, or with many.
#include <c10/util/accumulate.h>

#include "acceleration/kernels.h"
#include "ops/gather.h"
#include "ops/support/dim_merger.h"
#include "plans/gather.h"

namespace ext::acceleration {
namespace {

// Each row of `gather`'s index starts our loop again, which needs this many indices to pay.
constexpr int64_t kMinPlacesPerRow = 16;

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

// The dims along which the index is expanded make up an item, which one index selects. The others,
// apart from `dim`, must merge into one dim of rows.
at::Tensor gather(const at::Tensor& self, int64_t dim, const at::Tensor& index, bool) {
  if (!is_ordinary(self) || !is_index(index) || index.scalar_type() != at::kLong) return {};
  // Stock passes 16-bit floats through float32, which changes a NaN's payload.
  if (self.scalar_type() == at::kHalf || self.scalar_type() == at::kBFloat16) return {};
  if (dim < 0) dim += self.dim();
  if (dim < 0 || dim >= self.dim() || index.dim() != self.dim()) return {};
  if (index.size(dim) < kMinPlacesPerRow || !self.is_contiguous()) return {};
  at::DimVector item(self.dim(), 1), rows(self.dim(), 1);
  for (int64_t d = 0; d < self.dim(); ++d) {
    if (d == dim) continue;
    const bool is_expanded = index.stride(d) == 0 || index.size(d) == 1;
    // With rows after `dim`, neighbouring indices would select elements that lie far apart.
    if (index.size(d) > self.size(d) || (d > dim && !is_expanded)) return {};
    (is_expanded ? item : rows)[d] = index.size(d);
  }
  at::Tensor out = allocate("gather", index.sizes(), self.scalar_type(), at::kCPU);
  const auto index_stride = merged_stride(rows, index.strides());
  const auto self_stride = merged_stride(rows, self.strides());
  const auto out_stride = merged_stride(rows, out.strides());
  if (!index_stride || !self_stride || !out_stride) return {};

  const int64_t width = self.element_size(), index_width = sizeof(int64_t);
  GatherPlan plan{};
  plan.map = {.index = {{input_bytes(index), index.stride(dim) * index_width, false},
                        *index_stride * index_width},
              .array = input_bytes(self),
              .row_stride = *self_stride * width,
              .slots = {self.size(dim), self.stride(dim) * width}};
  plan.copy.rows = {c10::multiply_integers(rows), *out_stride * width};
  plan.copy.places = {index.size(dim), out.stride(dim) * width};
  plan.copy.to_grid = true;
  plan_copy(plan.copy.item, item, width, output_bytes(out), out.strides(), plan.map.array,
            self.strides());
  return cpu::array_gather(plan) ? out : at::Tensor();
}

}  // namespace ext::acceleration
