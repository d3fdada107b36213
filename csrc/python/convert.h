// Converts Python objects to operator arguments, and results back to Python objects.
//
// A "holder" owns one argument during a call. `parse` fills a holder from a Python object, and
// `unpack` returns the argument that it holds. `parse` accepts only the common forms of an
// argument. For anything else it returns false without setting an error, and the call falls back to
// PyTorch's own argument parser.
#pragma once

#include <torch/csrc/Device.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/MemoryFormat.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/object_ptr.h>

#include <optional>
#include <span>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "python/held_tensors.h"

namespace ext::python {

using Objects = std::span<PyObject* const>;

// Whether it is a list or a tuple, and not of a subclass.
inline bool is_exact_sequence(PyObject* object) {
  return PyList_CheckExact(object) || PyTuple_CheckExact(object);
}

// The items of a list or a tuple.
inline Objects items_of(PyObject* sequence) {
  return {PySequence_Fast_ITEMS(sequence), static_cast<size_t>(Py_SIZE(sequence))};
}

// The holder of a `SymInt[]?`.
struct OptionalSizes {
  std::optional<c10::SymDimVector> sizes;

  at::OptionalSymIntArrayRef get() const {
    if (!sizes) return std::nullopt;
    return at::OptionalSymIntArrayRef(std::in_place, sizes->data(), sizes->size());
  }
};

// Chooses the holder for a parameter's type. By default a value is its own holder.
template <class Value, class TensorHolder>
struct HolderChoice : std::type_identity<Value> {};
template <class TensorHolder>
struct HolderChoice<at::Tensor, TensorHolder> : std::type_identity<TensorHolder> {};
template <class TensorHolder>
struct HolderChoice<std::optional<at::Tensor>, TensorHolder>
    : std::type_identity<std::optional<TensorHolder>> {};
template <class TensorHolder>
struct HolderChoice<at::TensorList, TensorHolder> : std::type_identity<HeldTensors> {};
template <class TensorHolder>
struct HolderChoice<at::IntArrayRef, TensorHolder> : std::type_identity<at::DimVector> {};
template <class TensorHolder>
struct HolderChoice<at::OptionalSymIntArrayRef, TensorHolder> : std::type_identity<OptionalSizes> {
};

template <class Parameter, class TensorHolder>
using HolderOf = typename HolderChoice<std::remove_cvref_t<Parameter>, TensorHolder>::type;

template <class Holder>
decltype(auto) unpack(Holder& holder) {
  if constexpr (requires { holder.get(); }) {
    return holder.get();
  } else if constexpr (requires { holder.value().get(); }) {
    return holder ? std::optional<at::Tensor>(holder->get()) : std::nullopt;
  } else {
    return holder;
  }
}

inline bool parse(PyObject* object, HeldTensor& tensor) {
  return tensor.hold(object);
}

inline bool parse(PyObject* object, HeldTensors& tensors) {
  return is_exact_sequence(object) && tensors.hold(items_of(object));
}

inline bool parse(PyObject* object, bool& flag) {
  flag = object == Py_True;
  return PyBool_Check(object);
}

inline bool parse(PyObject* object, int64_t& integer) {
  if (!PyLong_CheckExact(object)) return false;
  int overflow;
  integer = PyLong_AsLongLongAndOverflow(object, &overflow);
  return overflow == 0;
}

inline bool parse(PyObject* object, c10::SymInt& size) {
  int64_t integer;
  if (!parse(object, integer)) return false;
  size = integer;
  return true;
}

template <class Integer, unsigned kInline>
bool parse(PyObject* object, c10::SmallVector<Integer, kInline>& integers) {
  if (!PyTuple_Check(object) && !PyList_CheckExact(object)) return false;
  for (Py_ssize_t i = 0; i < Py_SIZE(object); ++i) {
    if (!parse(PySequence_Fast_GET_ITEM(object, i), integers.emplace_back())) return false;
  }
  return true;
}

inline bool parse(PyObject* object, OptionalSizes& holder) {
  return object == Py_None || parse(object, holder.sizes.emplace());
}

inline bool parse(PyObject* object, at::Scalar& scalar) {
  if (int64_t integer; parse(object, integer)) {
    scalar = integer;
    return true;
  }
  if (bool flag; parse(object, flag)) {
    scalar = flag;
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

inline bool parse(PyObject* object, std::optional<at::MemoryFormat>& format) {
  if (THPMemoryFormat_Check(object)) {
    format = reinterpret_cast<THPMemoryFormat*>(object)->memory_format;
  }
  return format || object == Py_None;
}

template <class Holder>
bool parse(PyObject* object, std::optional<Holder>& holder) {
  return object == Py_None || parse(object, holder.emplace());
}

inline PyObject* wrap(at::Tensor tensor) {
  return THPVariable_Wrap(std::move(tensor));
}

template <class... Tensors>
PyObject* wrap(std::tuple<Tensors...> tensors) {
  const auto pack = [](const auto&... items) {
    return (items && ...) ? PyTuple_Pack(sizeof...(items), items.get()...) : nullptr;
  };
  return std::apply([&](Tensors&... each) { return pack(THPObjectPtr(wrap(std::move(each)))...); },
                    tensors);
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
