// The direct entries of the operators that take a list of tensors. For a long list of small
// tensors, they skip the reference counting where that is safe.
#pragma once

#include <torch/csrc/autograd/forward_grad.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/object_ptr.h>

#include "ops/support/memory.h"
#include "ops/support/plain.h"
#include "python/entry.h"

namespace ext::python {

// A list of tensors that, unlike HeldTensors, takes no C++ references, whose atomic updates are a
// large part of a small input's cost. That is safe only if the GIL is held and no Python code can
// run until the call ends: see held_tensors.h.
class BorrowedTensors {
 public:
  BorrowedTensors() {}  // not `= default`, as for HeldTensors
  BorrowedTensors(const BorrowedTensors&) = delete;
  ~BorrowedTensors() {
    for (at::Tensor& tensor : tensors_) tensor.unsafeReleaseTensorImpl();
  }

  static bool is_long(PyObject* object) {
    return is_exact_sequence(object) && Py_SIZE(object) >= kMinLength;
  }

  // `sequence` must have passed is_long. Returns false unless its tensors are small and will go
  // straight to the CPU kernel, since autograd, dispatch modes and casts can all run Python code.
  [[gnu::flatten]] bool borrow(PyObject* sequence) {
    PyObject* first_item = PySequence_Fast_GET_ITEM(sequence, 0);
    if (!is_plain_on_cpu(first_item) || !is_kernel_reached_directly()) return false;
    const at::Tensor& first = THPVariable_Unpack(first_item);
    // Return early if tensors of the first one's size would be too many elements in total.
    if (first.numel() >= kMinElementsToReleaseGil / Py_SIZE(sequence)) return false;
    const c10::DispatchKeySet keys = first.key_set();
    const caffe2::TypeMeta dtype = first.dtype();
    const auto is_like_first = [&](PyObject* item) {
      if (!THPVariable_CheckExact(item)) return false;
      const c10::TensorImpl& impl = *THPVariable_Unpack(item).unsafeGetTensorImpl();
      return impl.key_set() == keys && impl.dtype() == dtype && !needs_grad(impl);
    };
    // A mixed list often differs in its last item, and finding that out first saves the loop below.
    if (!is_like_first(PySequence_Fast_GET_ITEM(sequence, Py_SIZE(sequence) - 1))) return false;

    owners_ = PySequence_Tuple(sequence);
    if (!owners_) throw python_error();
    const Py_ssize_t count = PyTuple_GET_SIZE(owners_.get());
    tensors_.reserve(count);
    int64_t elements_left = kMinElementsToReleaseGil;
    for (Py_ssize_t i = 0; i < count; ++i) {
      PyObject* item = PyTuple_GET_ITEM(owners_.get(), i);
      if (!is_like_first(item)) return false;
      c10::TensorImpl* const impl = THPVariable_Unpack(item).unsafeGetTensorImpl();
      if ((elements_left -= impl->numel()) <= 0) return false;
      using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
      tensors_.emplace_back(Pointer::reclaim(impl));
    }
    return true;
  }

  at::TensorList get() const { return tensors_; }

 private:
  // For a shorter list, the checks in `borrow` cost more than the references that they save.
  static constexpr Py_ssize_t kMinLength = 16;

  // Whether no dispatch mode, transform or forward-mode differentiation is on.
  static bool is_kernel_reached_directly() {
    return !has_added_dispatch_keys() && !torch::autograd::ForwardADLevel::try_get_by_idx(0);
  }

  static bool is_plain_on_cpu(PyObject* object) {
    if (!THPVariable_CheckExact(object)) return false;
    const at::Tensor& tensor = THPVariable_Unpack(object);
    return is_plain(tensor) && tensor.is_cpu() && !has_conj_or_neg_bit(tensor) &&
           !needs_grad(*tensor.unsafeGetTensorImpl());
  }

  static bool needs_grad(const c10::TensorImpl& impl) {
    return impl.autograd_meta() && impl.requires_grad() && c10::GradMode::is_enabled();
  }

  THPObjectPtr owners_;
  c10::SmallVector<at::Tensor, 32> tensors_;
};

inline bool parse(PyObject* object, BorrowedTensors& tensors) {
  return tensors.borrow(object);
}

template <class... Others>
std::tuple<BorrowedTensors, Others...> with_borrowed_list(std::tuple<HeldTensors, Others...>&&);

// The operator's first argument must be the list, and no other may be a tensor. Its kernel must
// call no other operator when given plain CPU tensors of one dtype.
template <auto kFunction>
PyObject* borrow_and_call(Objects objects) {
  if (!objects.empty() && BorrowedTensors::is_long(objects[0])) {
    decltype(with_borrowed_list(std::declval<Arguments<kFunction>>())) arguments;
    if (parse_arguments(objects, arguments)) {
      return call<kFunction>(arguments, /*release_gil=*/false);
    }
  }
  return parse_and_call<kFunction>(objects);
}

template <>
inline PyObject* entry<ops::cat::cat>(Objects objects) {
  return borrow_and_call<ops::cat::cat>(objects);
}

template <>
inline PyObject* entry<ops::stack::stack>(Objects objects) {
  return borrow_and_call<ops::stack::stack>(objects);
}

template <>
inline PyObject* entry<ops::padding::stack_padded>(Objects objects) {
  return borrow_and_call<ops::padding::stack_padded>(objects);
}

}  // namespace ext::python
