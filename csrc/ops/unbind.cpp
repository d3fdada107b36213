#include "ops/unbind.h"

#include "ops/support/checks.h"
#include "ops/support/memory.h"
#include "ops/support/plain.h"
#include "ops/support/planning.h"
#include "ops/support/registration.h"
#include "plans/unbind.h"

namespace ext::ops::unbind {
namespace {

constexpr const char* kUnbindOp = kOperator<unbind>.name;
constexpr const char* kCopyOp = kOperator<unbind_copy>.name;

// A round upper bound on what a slice costs beside its data: the tensor, its autograd state and its
// Python object. A higher one rejects more calls that would fit, and a lower one lets more calls
// run out of memory halfway.
constexpr double kMaxBytesPerSlice = 1024;

// An expanded or empty tensor can have any number of slices. Linux would grant each of their small
// allocations until it had to kill the process, so this asks for the total before any work.
void check_slices_fit(const char* op, const at::Tensor& self, int64_t dim, double data_bytes = 0) {
  const int64_t count = self.sym_size(dim).maybe_as_int().value_or(0);
  const double overhead = count * kMaxBytesPerSlice;
  if (has_room_for(overhead + data_bytes)) return;
  if (data_bytes == 0 || !has_room_for(overhead)) raise_too_many_slices(op, self, dim);
  TORCH_CHECK(false, op, ": cannot allocate ", count, " outputs of ", data_bytes / count,
              " bytes each");
}

}  // namespace

void raise_too_many_slices(const char* op, const at::Tensor& self, int64_t dim) {
  TORCH_CHECK(false, op, ": dim ", dim < 0 ? dim + self.dim() : dim, " has ", self.sym_size(dim),
              " slices, more than memory can list");
}

// Builds each view directly, since calling select would go through the dispatcher twice per view.
// The key set carries the conjugate and negative bits. autograd/unbind.cpp then gives each view its
// base and its version counter.
std::vector<at::Tensor> unbind(const at::Tensor& self, int64_t dim) {
  if (!is_plain(self)) return unbind_decomposed(self, dim);
  dim = wrap_dim(kUnbindOp, dim, self.dim());
  const at::DimVector sizes = without_dim(self.sizes(), dim);
  const at::DimVector strides = without_dim(self.strides(), dim);
  const int64_t count = self.size(dim), offset = self.storage_offset();
  // An empty tensor may have any strides, so its views' offsets can overflow. All views then get
  // the same offset.
  int64_t step = self.stride(dim), last_offset;
  if (__builtin_mul_overflow(count, step, &last_offset) ||
      __builtin_add_overflow(last_offset, offset, &last_offset)) {
    step = 0;
  }
  check_slices_fit(kUnbindOp, self, dim);

  return make_slices(kUnbindOp, self, dim, [&] {
    std::vector<at::Tensor> views;
    views.reserve(count);
    for (int64_t i = 0; i < count; ++i) {
      auto view = c10::make_intrusive<c10::TensorImpl>(
          c10::TensorImpl::VIEW, c10::Storage(self.storage()), self.key_set(), self.dtype());
      view->set_sizes_and_strides(sizes, strides, offset + i * step);
      views.emplace_back(std::move(view));
    }
    return views;
  });
}

std::vector<at::Tensor> unbind_copy(const at::Tensor& self, int64_t dim) {
  check_readable(kCopyOp, "self", self);
  dim = wrap_dim(kCopyOp, dim, self.dim());
  const at::DimVector sizes = without_dim(self.sizes(), dim);
  const double data_bytes = static_cast<double>(self.numel()) * self.element_size();
  check_slices_fit(kCopyOp, self, dim, self.is_cpu() ? data_bytes : 0);

  return make_slices(kCopyOp, self, dim, [&] {
    std::vector<at::Tensor> parts;
    parts.reserve(self.size(dim));
    for (int64_t i = self.size(dim); i > 0; --i) {
      parts.push_back(allocate(kCopyOp, sizes, self.scalar_type(), self.device()));
    }
    if (self.numel() == 0) return parts;
    const PlannedSlices slices(self, dim, parts, Direction::kWholeToParts);
    run_kernel<cpu::unbind_copy, cuda::unbind_copy>(kCopyOp, self.device(), slices.plan());
    for (const at::Tensor& part : parts) apply_conj_and_neg_bits(self, part);
    return parts;
  });
}

std::vector<at::Tensor> unbind_decomposed(const at::Tensor& self, int64_t dim) {
  check_dense(kUnbindOp, "self", self);
  dim = wrap_dim(kUnbindOp, dim, self.dim());
  check_slices_fit(kUnbindOp, self, dim);
  return make_slices(kUnbindOp, self, dim, [&] { return self.unbind(dim); });
}

TORCH_LIBRARY_FRAGMENT(ext, library) {
  implement<unbind>(library);
  implement_at<unbind, unbind_decomposed>(library, c10::DispatchKey::Functionalize);
  implement<unbind_copy>(library);
  fall_through_conj_and_neg<unbind, unbind_copy>(library);
}

}  // namespace ext::ops::unbind
