// Tells plain tensors, whose memory a kernel can access directly, from those that belong to a
// tracer, a transform, a subclass with __torch_dispatch__ or another backend.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

namespace ext {

// Whether this is a strided CPU or CUDA tensor with no unusual dispatch keys. It may require grad,
// and may have the conjugate or negative bit.
inline bool is_plain(const at::Tensor& tensor) {
  using c10::DispatchKey;
  constexpr c10::DispatchKeySet kPlainKeys(
      {DispatchKey::CPU, DispatchKey::CUDA, DispatchKey::AutogradCPU, DispatchKey::AutogradCUDA,
       DispatchKey::AutocastCPU, DispatchKey::AutocastCUDA, DispatchKey::ADInplaceOrView,
       DispatchKey::Conjugate, DispatchKey::Negative});
  return tensor.defined() && kPlainKeys.isSupersetOf(tensor.key_set());
}

inline bool is_dispatch_mode_on() {
  return c10::impl::TorchDispatchModeTLS::stack_len() > 0;
}

// Whether a dispatch mode, a tracer or a transform has added a dispatch key on this thread.
inline bool has_added_dispatch_keys() {
  return !c10::default_included_set.isSupersetOf(c10::impl::tls_local_dispatch_key_set().included_);
}

}  // namespace ext
