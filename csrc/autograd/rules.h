// Helpers that all autograd kernels share.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <type_traits>
#include <utility>
#include <vector>

#include "ops/support/checks.h"
#include "ops/table.h"

namespace ext::autograd {

// A `Tensor&` parameter is one that the operator writes to.
template <class Parameter>
inline constexpr bool kIsWritten = std::is_same_v<Parameter, at::Tensor&>;

template <class Result, class... Parameters>
constexpr bool has_written_parameter(Result (*)(Parameters...)) {
  return (kIsWritten<Parameters> || ...);
}

// Redispatches from an Autograd kernel. "Tracking" means the next dispatch key, ADInplaceOrView,
// which bumps version counters and links views to their base. An operator that neither writes nor
// returns views skips that key, and so do the operators that its kernel calls.
template <auto kFunction, bool kNeedsTracking = has_written_parameter(kFunction), class... Args>
decltype(auto) below_autograd(c10::DispatchKeySet keys, Args&&... args) {
  const std::conditional_t<kNeedsTracking, at::AutoDispatchBelowAutograd,
                           at::AutoDispatchBelowADInplaceOrView>
      guard;
  return ops::handle<kFunction>().redispatch(keys & c10::after_autograd_keyset,
                                             std::forward<Args>(args)...);
}

// Redispatches from an ADInplaceOrView kernel.
template <auto kFunction, class... Args>
decltype(auto) below_tracking(c10::DispatchKeySet keys, Args&&... args) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  return ops::handle<kFunction>().redispatch(keys & c10::after_ADInplaceOrView_keyset,
                                             std::forward<Args>(args)...);
}

// Most tensors have no autograd state, and then can neither need a gradient nor have a tangent.
inline bool has_autograd_state(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->autograd_meta() != nullptr;
}

inline bool any_has_autograd_state(at::TensorList tensors) {
  // A lambda is inlined, whereas a function pointer would be called for each tensor.
  return std::ranges::any_of(tensors, [](const at::Tensor& x) { return has_autograd_state(x); });
}

inline bool needs_grad(const at::Tensor& tensor) {
  return tensor.requires_grad() && c10::GradMode::is_enabled();
}

// torch has one level of forward-mode differentiation.
inline constexpr uint64_t kForwardLevel = 0;

inline bool has_tangent(const at::Tensor& tensor) {
  return has_autograd_state(tensor) && tensor._fw_grad(kForwardLevel).defined();
}

inline std::vector<at::Tensor> tangents_or_zeros(at::TensorList tensors) {
  std::vector<at::Tensor> tangents;
  for (const at::Tensor& x : tensors) {
    tangents.push_back(has_tangent(x) ? x._fw_grad(kForwardLevel) : at::zeros_like(x));
  }
  return tangents;
}

inline void set_tangent(const at::Tensor& result, const at::Tensor& tangent) {
  result._set_fw_grad(tangent, kForwardLevel, /*is_inplace_op=*/false);
}

// Raises if `tensor` needs a gradient or has a tangent. The message says that `subject` is not
// differentiable.
inline void check_no_gradient(const char* op, ArgName arg, const at::Tensor& tensor,
                              const char* subject = "the operator") {
  TORCH_CHECK(!needs_grad(tensor), op, ": ", arg, " requires grad, but ", subject,
              " is not differentiable; detach it or use torch.no_grad()");
  TORCH_CHECK(!has_tangent(tensor), op, ": ", arg, " has a forward-mode tangent, but ", subject,
              " is not differentiable; detach it");
}

// Call before a write, so that bump_version cannot fail once the data has changed.
inline void check_can_bump_version(const char* op, ArgName arg, const at::Tensor& tensor) {
  check_dense(op, arg, tensor);
  TORCH_CHECK(!tensor.is_inference() || c10::InferenceMode::is_enabled(), op, ": ", arg,
              " is an inference tensor; it can be written only in inference mode");
}

// Makes a write visible to autograd. Call it after the write, so that a call that raises leaves the
// version unchanged.
inline void bump_version(const at::Tensor& tensor) {
  tensor.unsafeGetTensorImpl()->bump_version();
}

}  // namespace ext::autograd
