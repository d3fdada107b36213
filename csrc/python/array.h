// TensorArray's shortcut for writing a small element on the CPU, where the dispatcher and an index
// tensor would cost several times what the copy does.
#pragma once

#include <ATen/record_function.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <algorithm>

#include "autograd/rules.h"
#include "ops/support/checks.h"
#include "ops/support/memory.h"
#include "python/entry.h"

namespace ext::python {
namespace array {

// Whether no mode, tracer, transform or profiler would have seen the call.
inline bool is_unobserved() {
  const c10::DispatchKeySet added = c10::impl::tls_local_dispatch_key_set().included_;
  return c10::default_included_set.isSupersetOf(added) &&
         !at::impl::torch_function_mode_enabled() && !at::hasCallbacks();
}

// The tensor, or null unless the dispatcher would hand it straight to a CPU kernel. It needs no
// reference of its own, since the GIL is kept and no Python runs: see held_tensors.h.
inline const at::Tensor* borrow(PyObject* object) {
  if (!THPVariable_CheckExact(object)) return nullptr;
  const at::Tensor& tensor = THPVariable_Unpack(object);
  const bool is_ordinary = is_plain(tensor) && tensor.is_cpu() && !has_lazy_bits(tensor) &&
                           !autograd::needs_grad(tensor) && !autograd::has_tangent(tensor);
  return is_ordinary ? &tensor : nullptr;
}

inline const at::Tensor* borrow_to_write(PyObject* object) {
  const at::Tensor* tensor = borrow(object);
  return tensor && (!tensor->is_inference() || c10::InferenceMode::is_enabled()) ? tensor : nullptr;
}

inline bool is_length(const at::Tensor& tensor) {
  return tensor.dim() == 0 && tensor.scalar_type() == at::kLong &&
         fits_its_storage(*tensor.unsafeGetTensorImpl());
}

inline bool try_write(PyObject* array_object, PyObject* length_object, PyObject* index,
                      PyObject* value_object) {
  const at::Tensor *array = borrow_to_write(array_object), *value = borrow(value_object);
  if (!array || !value || value->numel() >= kMinElementsToReleaseGil || !is_unobserved()) {
    return false;
  }
  const at::Tensor* length = borrow_to_write(length_object);
  if (length ? !is_length(*length) : length_object != Py_None) return false;
  int64_t* const count = length ? length->mutable_data_ptr<int64_t>() : nullptr;
  int64_t slot;
  if (count && index == length_object) {
    slot = *count;
  } else if (!parse(index, slot)) {
    return false;
  }

  if (!ops::array::write_if_ordinary(*array, slot, *value)) return false;
  autograd::bump_version(*array);
  if (count) {
    *count = std::max(*count, slot + 1);
    autograd::bump_version(*length);
  }
  return true;
}

}  // namespace array

// Takes (array, length, index, value) as _array_record does, but `index` is an int or `length`
// itself, and `length` may be None. Returns False, with nothing done, for a call that the operator
// must make or refuse.
inline PyObject* try_array_write(Objects objects) {
  return PyBool_FromLong(objects.size() == 4 &&
                         array::try_write(objects[0], objects[1], objects[2], objects[3]));
}

}  // namespace ext::python
