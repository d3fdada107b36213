// TensorArray's fast paths for storing a small element on the CPU, where the dispatcher, an index
// tensor or an autograd node would cost several times what the copy does.
#pragma once

#include <ATen/record_function.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/edge.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>
#include <cstring>

#include "autograd/rules.h"
#include "ops/support/checks.h"
#include "ops/support/memory.h"
#include "python/entry.h"

namespace ext::python {
namespace array {

// True unless a mode, tracer, transform or profiler is active, which must see the operator's call.
inline bool is_unobserved() {
  return !has_added_dispatch_keys() && !at::impl::torch_function_mode_enabled() &&
         !at::hasCallbacks();
}

// Returns the tensor if it is an ordinary one on the CPU, which may require grad, or else null.
// No C++ reference is needed, because the GIL stays held and no Python runs: see held_tensors.h.
inline const at::Tensor* borrow(PyObject* object) {
  if (!THPVariable_CheckExact(object)) return nullptr;
  const at::Tensor& tensor = THPVariable_Unpack(object);
  const bool is_ordinary = is_plain(tensor) && tensor.is_cpu() && !has_conj_or_neg_bit(tensor) &&
                           !autograd::has_tangent(tensor);
  return is_ordinary ? &tensor : nullptr;
}

inline const at::Tensor* borrow_to_write(PyObject* object) {
  const at::Tensor* tensor = borrow(object);
  if (!tensor || autograd::needs_grad(*tensor)) return nullptr;
  return !tensor->is_inference() || c10::InferenceMode::is_enabled() ? tensor : nullptr;
}

inline const at::Tensor* borrow_small(PyObject* object) {
  const at::Tensor* tensor = borrow(object);
  return tensor && tensor->numel() < kMinElementsToReleaseGil ? tensor : nullptr;
}

inline bool is_length(const at::Tensor& tensor) {
  return tensor.dim() == 0 && tensor.scalar_type() == at::kLong &&
         fits_its_storage(*tensor.unsafeGetTensorImpl());
}

inline bool try_write(PyObject* array_object, PyObject* length_object, PyObject* index,
                      PyObject* value_object) {
  const at::Tensor *array = borrow_to_write(array_object), *value = borrow_small(value_object);
  if (!array || !value || autograd::needs_grad(*value) || !is_unobserved()) return false;
  const at::Tensor* length = borrow_to_write(length_object);
  if (length ? !is_length(*length) : length_object != Py_None) return false;
  int64_t* const count = length ? length->mutable_data_ptr<int64_t>() : nullptr;
  int64_t slot;
  if (count && index == length_object) {
    slot = *count;
  } else if (!parse(index, slot)) {
    return false;
  }

  if (!ops::tensor_array::try_write_slot(*array, slot, *value)) return false;
  autograd::bump_version(*array);
  if (count) {
    *count = std::max(*count, slot + 1);
    autograd::bump_version(*length);
  }
  return true;
}

}  // namespace array

// Takes (array, length, index, value) as _array_record does, but `index` is an int or `length`
// itself, and `length` may be None. Returns False and changes nothing if the fast path does not
// apply. The caller then calls the operator, which also raises any error.
inline PyObject* try_array_write(Objects objects) {
  return PyBool_FromLong(objects.size() == 4 &&
                         array::try_write(objects[0], objects[1], objects[2], objects[3]));
}

// Returns a contiguous copy of a tensor, or None if the caller must use `clone` instead.
//
// The copy gets no autograd node of its own, but shares the tensor's gradient edge. Gradients thus
// flow as if the tensor itself had been stored, even if it is later modified in place. A hook on
// the copy would also be a hook on the tensor, so the copy must never be returned to the user.
inline PyObject* try_snapshot(Objects objects) {
  constexpr const char* kName = "ext::snapshot";  // TensorArray replaces this name in errors
  if (objects.size() != 1 || !THPVariable_CheckExact(objects[0])) Py_RETURN_NONE;
  // Raise here if the tensor's storage was freed or shrunk, because `clone` would crash on it.
  if (const at::Tensor& given = THPVariable_Unpack(objects[0]);
      is_plain(given) && !fits_its_storage(*given.unsafeGetTensorImpl())) {
    check_readable(kName, "value", given);
  }
  const at::Tensor* value = array::borrow_small(objects[0]);
  if (!value || value->numel() == 0 || !value->is_contiguous() || !array::is_unobserved()) {
    Py_RETURN_NONE;
  }
  // A leaf has no grad_fn to share, and computing a view's grad_fn can run Python.
  const bool needs_grad = autograd::needs_grad(*value);
  if (needs_grad && (value->is_view() || !value->grad_fn())) Py_RETURN_NONE;

  at::Tensor copy = allocate(kName, value->sizes(), value->scalar_type(), at::kCPU);
  std::memcpy(copy.mutable_data_ptr(), value->const_data_ptr(), value->nbytes());
  if (needs_grad) {
    torch::autograd::impl::set_gradient_edge(copy, torch::autograd::impl::gradient_edge(*value));
  }
  return wrap(std::move(copy));
}

}  // namespace ext::python
