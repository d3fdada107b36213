// What the autograd kernels share.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include "ops/handles.h"
#include "ops/support/checks.h"

namespace ext::autograd {

// Runs the rest of an operator, from an Autograd kernel. An operator that neither writes nor
// returns views needs no tracking in the calls that its kernel makes either.
template <const auto& kHandle, class Guard = at::AutoDispatchBelowADInplaceOrView, class... Args>
decltype(auto) below_autograd(c10::DispatchKeySet keys, Args&&... args) {
  const Guard guard;
  return handles::typed<kHandle>().redispatch(keys & c10::after_autograd_keyset,
                                              std::forward<Args>(args)...);
}

// The same, from an ADInplaceOrView kernel.
template <const auto& kHandle, class... Args>
decltype(auto) below_tracking(c10::DispatchKeySet keys, Args&&... args) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  return handles::typed<kHandle>().redispatch(keys & c10::after_ADInplaceOrView_keyset,
                                              std::forward<Args>(args)...);
}

// Most tensors have none, and then can neither need a gradient nor have a tangent.
inline bool has_autograd_state(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->autograd_meta() != nullptr;
}

inline bool needs_grad(const at::Tensor& tensor) {
  return tensor.requires_grad() && c10::GradMode::is_enabled();
}

// torch has one level of forward-mode differentiation.
inline constexpr uint64_t kForwardLevel = 0;

inline bool has_tangent(const at::Tensor& tensor) {
  return has_autograd_state(tensor) && tensor._fw_grad(kForwardLevel).defined();
}

// `form` names what has no derivative, if that is less than the whole operator.
inline void refuse_gradient(const char* op, Arg arg, const at::Tensor& tensor,
                            const char* form = "the operator") {
  TORCH_CHECK(!needs_grad(tensor), op, ": ", arg, " requires grad, but ", form,
              " is not differentiable; detach it or use torch.no_grad()");
  TORCH_CHECK(!has_tangent(tensor), op, ": ", arg, " has a forward-mode tangent, but ", form,
              " is not differentiable; detach it");
}

// Makes a write visible to autograd. A refused call leaves the version as it was.
template <class Write>
void write_and_bump_version(const char* op, Arg arg, const at::Tensor& tensor, const Write& write) {
  check_dense(op, arg, tensor);
  TORCH_CHECK(!tensor.is_inference() || c10::InferenceMode::is_enabled(), op, ": ", arg,
              " is an inference tensor; it can be written only in inference mode");
  write();
  tensor.unsafeGetTensorImpl()->bump_version();
}

}  // namespace ext::autograd
