// Serves `stack` and `cat` by our operators of those names.
#include <algorithm>

#include "acceleration/kernels.h"
#include "ops/cat.h"
#include "ops/stack.h"

namespace ext::acceleration {
namespace {

// Mixed dtypes are left out, since what a cast makes of a NaN varies with the loop.
[[gnu::flatten]] bool are_ordinary_and_alike(at::TensorList tensors) {
  if (tensors.empty() || !is_ordinary(tensors[0])) return false;
  const c10::TensorImpl& first = *tensors[0].unsafeGetTensorImpl();
  return std::ranges::all_of(tensors.slice(1), [&](const at::Tensor& tensor) {
    const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
    const bool has_plain_keys = impl.key_set() == first.key_set() || is_ordinary(tensor);
    return has_plain_keys && impl.dtype() == first.dtype() && impl.numel() > 0;
  });
}

}  // namespace

at::Tensor stack(at::TensorList tensors, int64_t dim) {
  if (!are_ordinary_and_alike(tensors)) return {};
  return ops::stack::stack_as(tensors, dim, std::nullopt, at::MemoryFormat::Preserve);
}

at::Tensor cat(const at::ITensorListRef& list, int64_t dim) {
  std::vector<at::Tensor> unboxed;
  if (!list.isUnboxed()) unboxed.assign(list.begin(), list.end());
  const at::TensorList tensors = list.isUnboxed() ? list.toUnboxed() : unboxed;
  return are_ordinary_and_alike(tensors) ? ops::cat::cat(tensors, dim) : at::Tensor();
}

}  // namespace ext::acceleration
