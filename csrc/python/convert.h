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
#include <vector>

namespace ext::python {

// Holds its own references: another thread may change the list once the GIL is released.
using OwnedTensors = c10::SmallVector<at::Tensor, 8>;

inline bool parse(PyObject* object, at::Tensor& tensor) {
  if (!THPVariable_CheckExact(object)) return false;
  tensor = THPVariable_Unpack(object);
  return true;
}

inline bool parse(PyObject* object, OwnedTensors& tensors) {
  if (!PyList_CheckExact(object) && !PyTuple_CheckExact(object)) return false;
  const Py_ssize_t count = PySequence_Fast_GET_SIZE(object);
  tensors.reserve(count);
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (!parse(PySequence_Fast_GET_ITEM(object, i), tensors.emplace_back())) return false;
  }
  return true;
}

inline bool parse(PyObject* object, int64_t& integer) {
  if (!PyLong_CheckExact(object)) return false;
  int overflow;
  integer = PyLong_AsLongLongAndOverflow(object, &overflow);
  return overflow == 0;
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
