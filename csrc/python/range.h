// The direct entry of torch_ext.range, whose bounds may be Python numbers as well as tensors.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/TracerMode.h>
#include <c10/core/DefaultDtype.h>
#include <torch/csrc/utils/device_lazy_init.h>

#include "ops/support/device.h"
#include "ops/support/range_bounds.h"
#include "python/entry.h"

namespace ext::python {

struct TensorOrNumber {
  HeldTensor given;
  at::Tensor from_number;
  // What the bound counts as in choosing the range's dtype. A Python float is stored as a double,
  // but counts as the default dtype.
  at::ScalarType dtype;

  at::Tensor& get() { return from_number.defined() ? from_number : given.get(); }
};

template <class Number>
at::Tensor scalar_tensor(Number value) {
  at::Tensor tensor = at::detail::empty_cpu({}, c10::CppTypeToScalarType<Number>::value);
  *static_cast<Number*>(tensor.mutable_data_ptr()) = value;
  return tensor;
}

// Allocating a tensor for each int would be much of a short range's time, so three tensors are
// reused whenever nothing else refers to them. The GIL guards them. They are never freed, since
// torch may already be unloaded at exit.
inline at::Tensor integer_tensor(int64_t value) {
  if (at::tracer::impl::is_dispatch_enabled()) return scalar_tensor(value);  // a trace keeps it
  static auto& spares = *new std::array<at::Tensor, 3>;
  for (at::Tensor& spare : spares) {
    if (!spare.defined()) return spare = scalar_tensor(value);
    if (spare.use_count() > 1 || spare.storage().use_count() > 1) continue;
    *static_cast<int64_t*>(spare.mutable_data_ptr()) = value;
    return spare;
  }
  return scalar_tensor(value);
}

inline bool parse(PyObject* object, TensorOrNumber& bound) {
  if (parse(object, bound.given)) {
    bound.dtype = bound.given.get().scalar_type();
  } else if (is_dispatch_mode_on()) {
    return false;  // the mode must see the tensor being made
  } else if (PyFloat_CheckExact(object)) {
    bound.from_number = scalar_tensor(PyFloat_AS_DOUBLE(object));
    bound.dtype = c10::get_default_dtype_as_scalartype();
  } else if (int64_t integer; parse(object, integer)) {
    bound.from_number = integer_tensor(integer);
    bound.dtype = at::kLong;
  } else {
    return false;
  }
  return true;
}

inline bool is_small_integer(PyObject* object) {
  constexpr int64_t kLimit = kMinElementsToReleaseGil / 2;
  int64_t value;
  return parse(object, value) && -kLimit < value && value < kLimit;
}

template <>
inline PyObject* function_entry<ops::range::range>(Objects objects) {
  Arguments<ops::range::range, TensorOrNumber> arguments;
  if (!parse_arguments(objects, arguments)) Py_RETURN_NOTIMPLEMENTED;
  auto& [start, end, step, dtype, device] = arguments;
  if (!dtype) dtype = default_range_dtype({start.dtype, end.dtype, step.dtype});
  // Initialise torch.cuda as PyTorch's factory functions do, or it would not know that it has
  // allocated memory.
  if (kHasCuda && device && device->is_cuda()) torch::utils::device_lazy_init(at::kCUDA);
  // Scalar bounds can ask for a large output, so keep the GIL only if the range is certainly short.
  const bool is_short = is_small_integer(objects[0]) && is_small_integer(objects[1]) &&
                        is_small_integer(objects[2]) && !device;
  return call<ops::range::range>(arguments, /*release_gil=*/!is_short);
}

}  // namespace ext::python
