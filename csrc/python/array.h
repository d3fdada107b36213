// TensorArray's fast paths for storing and reading a small element on the CPU, where the
// dispatcher, an index tensor or an autograd node would cost several times what the copy does.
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

// Above this size a full buffer is left to `cat`, which uses threads and releases the GIL.
constexpr size_t kMostBytesToGrow = 512 << 10;

// Whether a buffer's slots are plain runs of bytes, and not empty.
inline bool is_dense_buffer(const at::Tensor& array) {
  return array.dim() > 0 && array.is_contiguous() && array.numel() > 0 &&
         fits_its_storage(*array.unsafeGetTensorImpl());
}

// Returns a copy of a full buffer with twice the slots, and `value` in slot `index`, the first new
// one. Returns an undefined tensor if the fast path does not apply.
inline at::Tensor try_grow(PyObject* array_object, PyObject* index, PyObject* value_object) {
  const at::Tensor *array = borrow_to_write(array_object), *value = borrow_small(value_object);
  int64_t slot;
  if (!array || !value || autograd::needs_grad(*value) || !is_unobserved() || array->dim() == 0 ||
      !parse(index, slot) || slot != array->size(0) || (slot > 0 && !is_dense_buffer(*array)) ||
      array->nbytes() > kMostBytesToGrow || array->sizes().slice(1) != value->sizes() ||
      array->is_inference() != c10::InferenceMode::is_enabled()) {
    return {};
  }
  at::DimVector sizes(array->sizes());
  sizes[0] = std::max<int64_t>(2 * slot, 1);
  at::Tensor grown = allocate("TensorArray", sizes, array->scalar_type(), at::kCPU);
  if (!ops::tensor_array::try_write_slot(grown, slot, *value)) return {};
  char* const data = static_cast<char*>(grown.mutable_data_ptr());
  const size_t used = array->nbytes() + value->nbytes();
  if (slot > 0) std::memcpy(data, array->const_data_ptr(), array->nbytes());
  std::memset(data + used, 0, grown.nbytes() - used);
  return grown;
}

// Returns a copy of `array[:length][index]`, or an undefined tensor if the fast path does not
// apply.
inline at::Tensor try_read(PyObject* array_object, PyObject* length_object, PyObject* index) {
  const at::Tensor* array = borrow(array_object);
  int64_t length, slot;
  if (!array || autograd::needs_grad(*array) || !is_unobserved() || !is_dense_buffer(*array) ||
      !parse(index, slot)) {
    return {};
  }
  if (const at::Tensor* held = borrow(length_object); held && is_length(*held)) {
    length = *held->const_data_ptr<int64_t>();
  } else if (!parse(length_object, length)) {
    return {};
  }
  const int64_t slots = array->size(0), elements = array->numel() / slots;
  if (length < 0 || length > slots || slot < -length || slot >= length ||
      elements >= kMinElementsToReleaseGil) {
    return {};
  }
  at::Tensor copy =
      allocate("TensorArray", array->sizes().slice(1), array->scalar_type(), at::kCPU);
  const int64_t bytes = copy.nbytes(), start = (slot < 0 ? slot + length : slot) * bytes;
  std::memcpy(copy.mutable_data_ptr(), static_cast<const char*>(array->const_data_ptr()) + start,
              bytes);
  return copy;
}

inline PyObject* wrap_or_none(at::Tensor tensor) {
  if (!tensor.defined()) Py_RETURN_NONE;
  return wrap(std::move(tensor));
}

}  // namespace array

// Takes (array, length, index, value) as _array_record does, but `index` is an int or `length`
// itself, and `length` is None for an array that grows. Returns the buffer that holds the value:
// `array`, or a larger copy if such an array was full. Returns None and changes nothing if the fast
// path does not apply. The caller then calls the operator, which also raises any error.
inline PyObject* try_array_write(Objects objects) {
  if (objects.size() != 4) Py_RETURN_NONE;
  if (array::try_write(objects[0], objects[1], objects[2], objects[3]))
    return Py_NewRef(objects[0]);
  if (objects[1] != Py_None) Py_RETURN_NONE;
  return array::wrap_or_none(array::try_grow(objects[0], objects[2], objects[3]));
}

// Takes (array, length, index). Returns a copy of that slot, or None if the fast path does not
// apply.
inline PyObject* try_array_read(Objects objects) {
  if (objects.size() != 3) Py_RETURN_NONE;
  return array::wrap_or_none(array::try_read(objects[0], objects[1], objects[2]));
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
