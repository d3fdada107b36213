// Python objects to operator arguments, and results back.
//
// A parse takes only the ordinary form of an argument. It returns false for anything else, sets
// no error, and leaves the call to torch.ops.
#pragma once

#include <torch/csrc/Device.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/object_ptr.h>

#include <optional>
#include <string_view>
#include <tuple>
#include <vector>

#include "python/held_tensors.h"

namespace ext::python {

inline bool parse(PyObject* object, HeldTensor& tensor) {
  return tensor.hold(object);
}

inline bool parse(PyObject* object, HeldTensors& tensors) {
  return (PyList_CheckExact(object) || PyTuple_CheckExact(object)) &&
         tensors.hold({PySequence_Fast_ITEMS(object), static_cast<size_t>(Py_SIZE(object))});
}

inline bool parse(PyObject* object, int64_t& integer) {
  if (!PyLong_CheckExact(object)) return false;
  int overflow;
  integer = PyLong_AsLongLongAndOverflow(object, &overflow);
  return overflow == 0;
}

inline bool parse(PyObject* object, std::optional<int64_t>& integer) {
  return object == Py_None || parse(object, integer.emplace());
}

inline bool parse(PyObject* object, at::DimVector& integers) {
  if (!PyTuple_Check(object)) return false;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(object); ++i) {
    if (!parse(PyTuple_GET_ITEM(object, i), integers.emplace_back())) return false;
  }
  return true;
}

inline bool parse(PyObject* object, at::Scalar& scalar) {
  if (int64_t integer; parse(object, integer)) {
    scalar = integer;
    return true;
  }
  if (!PyFloat_CheckExact(object)) return false;
  scalar = PyFloat_AS_DOUBLE(object);
  return true;
}

inline bool parse(PyObject* object, std::string_view& text) {
  if (!PyUnicode_CheckExact(object) || !PyUnicode_IS_ASCII(object)) return false;
  text = {static_cast<const char*>(PyUnicode_DATA(object)),
          static_cast<size_t>(PyUnicode_GET_LENGTH(object))};
  return true;
}

inline bool parse(PyObject* object, std::optional<at::ScalarType>& dtype) {
  if (THPDtype_Check(object)) dtype = reinterpret_cast<THPDtype*>(object)->scalar_type;
  return dtype || object == Py_None;
}

inline bool parse(PyObject* object, std::optional<at::Device>& device) {
  if (THPDevice_Check(object)) device = reinterpret_cast<THPDevice*>(object)->device;
  return device || object == Py_None;
}

inline PyObject* wrap(at::Tensor tensor) {
  return THPVariable_Wrap(std::move(tensor));
}

inline PyObject* wrap(std::tuple<at::Tensor, at::Tensor> pair) {
  const THPObjectPtr first(wrap(std::move(std::get<0>(pair))));
  const THPObjectPtr second(wrap(std::move(std::get<1>(pair))));
  return first && second ? PyTuple_Pack(2, first.get(), second.get()) : nullptr;
}

inline PyObject* wrap(std::vector<at::Tensor> tensors) {
  THPObjectPtr list(PyList_New(tensors.size()));
  if (!list) return nullptr;
  for (size_t i = 0; i < tensors.size(); ++i) {
    PyObject* item = wrap(std::move(tensors[i]));
    if (item == nullptr) return nullptr;
    PyList_SET_ITEM(list.get(), i, item);
  }
  return list.release();
}

}  // namespace ext::python
