// Lends stack a long list of small tensors without counting references, which would make such a
// call a quarter slower. That is safe only if the GIL is kept and no Python can run before the
// call ends: see held_tensors.h.
#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/autograd/forward_grad.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/object_ptr.h>

#include "ops/support/memory.h"
#include "ops/support/plain.h"

namespace ext::python {

class BorrowedTensors {
 public:
  BorrowedTensors() = default;
  BorrowedTensors(const BorrowedTensors&) = delete;
  ~BorrowedTensors() {
    for (at::Tensor& tensor : tensors_) tensor.unsafeReleaseTensorImpl();
  }

  static bool is_long(PyObject* object) {
    return (PyList_CheckExact(object) || PyTuple_CheckExact(object)) &&
           Py_SIZE(object) >= kMinLength;
  }

  // For a long sequence. False unless its tensors go straight to the CPU kernel and
  // have fewer than `most_elements` in all. Gradients, modes and casts can all lead to Python.
  bool borrow(PyObject* sequence, int64_t most_elements) {
    PyObject* leader = PySequence_Fast_GET_ITEM(sequence, 0);
    if (!can_lead(leader, most_elements / Py_SIZE(sequence)) || !is_kernel_reached_directly()) {
      return false;
    }
    const at::Tensor& first = THPVariable_Unpack(leader);
    const c10::DispatchKeySet keys = first.key_set();
    const caffe2::TypeMeta dtype = first.dtype();

    owners_ = PySequence_Tuple(sequence);
    if (!owners_) throw python_error();
    const Py_ssize_t count = PyTuple_GET_SIZE(owners_.get());
    tensors_.reserve(count);
    for (Py_ssize_t i = 0; i < count; ++i) {
      PyObject* item = PyTuple_GET_ITEM(owners_.get(), i);
      if (!THPVariable_CheckExact(item)) return false;
      c10::TensorImpl* impl = THPVariable_Unpack(item).unsafeGetTensorImpl();
      if (impl->key_set() != keys || impl->dtype() != dtype || needs_grad(*impl)) return false;
      using Impl = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
      tensors_.emplace_back(Impl::reclaim(impl));
    }
    return true;
  }

  operator at::TensorList() const { return tensors_; }

 private:
  // A shorter list is quicker held than examined.
  static constexpr Py_ssize_t kMinLength = 16;

  static bool is_kernel_reached_directly() {
    const c10::DispatchKeySet added = c10::impl::tls_local_dispatch_key_set().included_;
    return c10::default_included_set.isSupersetOf(added) &&
           !torch::autograd::ForwardADLevel::try_get_by_idx(0);
  }

  static bool can_lead(PyObject* object, int64_t most_elements) {
    if (!THPVariable_CheckExact(object)) return false;
    const at::Tensor& tensor = THPVariable_Unpack(object);
    return is_plain(tensor) && tensor.is_cpu() && !has_lazy_bits(tensor) &&
           tensor.numel() < most_elements && !needs_grad(*tensor.unsafeGetTensorImpl());
  }

  static bool needs_grad(const c10::TensorImpl& impl) {
    return impl.autograd_meta() && impl.requires_grad() && c10::GradMode::is_enabled();
  }

  THPObjectPtr owners_;
  c10::SmallVector<at::Tensor, 32> tensors_;
};

}  // namespace ext::python
