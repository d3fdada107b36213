// Converts a tensor's dtype, sizes and strides to Python objects.
#pragma once

#include <c10/util/ArrayRef.h>
#include <pybind11/pybind11.h>
#include <torch/csrc/DynamicTypes.h>

namespace ext::python {

inline pybind11::handle dtype_object(at::ScalarType dtype) {
  return reinterpret_cast<PyObject*>(torch::getTHPDtype(dtype));
}

inline pybind11::tuple as_tuple(c10::IntArrayRef values) {
  pybind11::tuple tuple(values.size());
  for (size_t i = 0; i < values.size(); ++i) tuple[i] = values[i];
  return tuple;
}

}  // namespace ext::python
