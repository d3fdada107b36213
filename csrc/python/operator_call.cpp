#include "python/operator_call.h"

#include <structmember.h>
#include <torch/csrc/Exceptions.h>

#include <algorithm>

#include "python/lists.h"

namespace ext::python {
namespace {

constexpr int kMostArguments = 8, kMostOverloads = 4;

struct Overload {
  PyObject* (*entry)(Objects);  // null if the operator has none
  Py_ssize_t positional;
  Objects keywords, defaults;

  // Writes the call's arguments to `bound` in schema order. Returns false if there are too many, or
  // if a keyword is unknown or repeated. A missing argument stays `...`, which no entry accepts.
  bool bind(Objects given, Objects named, PyObject** bound) const {
    const Py_ssize_t by_position = given.size() - named.size();
    if (by_position > positional) return false;
    std::copy(defaults.begin(), defaults.end(), bound);
    std::copy_n(given.begin(), by_position, bound);
    for (size_t i = 0; i < named.size(); ++i) {
      const auto found = std::find(keywords.begin() + by_position, keywords.end(), named[i]);
      if (found == keywords.end()) return false;
      bound[found - keywords.begin()] = given[by_position + i];
    }
    return true;
  }
};

struct OperatorCall {
  PyObject ob_base;
  vectorcallfunc vectorcall;
  PyObject* boxed;
  PyObject* descriptions;  // owns what the overloads refer to
  int overload_count;
  Overload overloads[kMostOverloads];
};

OperatorCall& as_call(PyObject* self) {
  return *reinterpret_cast<OperatorCall*>(self);
}

PyObject* try_direct_entry(const OperatorCall& call, Objects given, Objects named) {
  HANDLE_TH_ERRORS
  PyObject* bound[kMostArguments];
  for (const Overload& overload : std::span(call.overloads, call.overload_count)) {
    if (!overload.bind(given, named, bound)) continue;
    if (overload.entry == nullptr) break;
    return overload.entry({bound, overload.keywords.size()});
  }
  Py_RETURN_NOTIMPLEMENTED;
  END_HANDLE_TH_ERRORS
}

PyObject* call_operator(PyObject* self, PyObject* const* values, size_t flags, PyObject* names) {
  const Objects named = names ? items_of(names) : Objects();
  const Objects given(values, PyVectorcall_NARGS(flags) + named.size());
  PyObject* const result = try_direct_entry(as_call(self), given, named);
  if (result != Py_NotImplemented) return result;
  Py_DECREF(result);
  return PyObject_Vectorcall(as_call(self).boxed, values, flags, names);
}

PyObject* get_attribute(PyObject* self, PyObject* name) {
  return PyObject_GetAttr(as_call(self).boxed, name);
}

int set_attribute(PyObject* self, PyObject* name, PyObject* value) {
  return PyObject_SetAttr(as_call(self).boxed, name, value);
}

// An operator hashes as its callable does. It is already a key in dicts when this object replaces
// that callable, so the hash must not change.
Py_hash_t hash_call(PyObject* self) {
  return PyObject_Hash(as_call(self).boxed);
}

void destroy_call(PyObject* self) {
  PyTypeObject* const type = Py_TYPE(self);
  Py_XDECREF(as_call(self).boxed);
  Py_XDECREF(as_call(self).descriptions);
  type->tp_free(self);
  Py_DECREF(type);
}

PyTypeObject* make_call_type() {
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(OperatorCall, vectorcall), READONLY}, {}};
  PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                         {Py_tp_getattro, reinterpret_cast<void*>(get_attribute)},
                         {Py_tp_setattro, reinterpret_cast<void*>(set_attribute)},
                         {Py_tp_hash, reinterpret_cast<void*>(hash_call)},
                         {Py_tp_dealloc, reinterpret_cast<void*>(destroy_call)},
                         {Py_tp_members, members},
                         {}};
  PyType_Spec spec = {
      "torch_ext._C.OperatorCall", sizeof(OperatorCall), 0,
      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  PyObject* const type = PyType_FromSpec(&spec);
  if (type == nullptr) throw python_error();
  return reinterpret_cast<PyTypeObject*>(type);
}

Overload parse_overload(PyObject* description) {
  Overload overload{};
  const char* name;
  PyObject *keywords, *defaults;
  if (!PyArg_ParseTuple(description, "snO!O!", &name, &overload.positional, &PyTuple_Type,
                        &keywords, &PyTuple_Type, &defaults)) {
    throw python_error();
  }
  overload.keywords = items_of(keywords);
  overload.defaults = items_of(defaults);
  const size_t count = overload.keywords.size();
  TORCH_INTERNAL_ASSERT(count <= kMostArguments && count == overload.defaults.size() &&
                        static_cast<size_t>(overload.positional) <= count);
  ops::for_each_operator([&]<auto kFunction>(const ops::Operator<kFunction>& row) {
    if constexpr (ops::kOperator<kFunction>.has_direct_entry) {
      if (std::string_view(row.name) == name) overload.entry = entry<kFunction>;
    }
  });
  return overload;
}

}  // namespace

PyObject* make_operator_call(Objects objects) {
  TORCH_INTERNAL_ASSERT(objects.size() == 2 && PyTuple_Check(objects[1]) &&
                        PyTuple_GET_SIZE(objects[1]) <= kMostOverloads);
  static PyTypeObject* const type = make_call_type();
  THPObjectPtr self(type->tp_alloc(type, 0));
  if (!self) return nullptr;
  OperatorCall& call = as_call(self.get());
  call.vectorcall = call_operator;
  call.boxed = Py_NewRef(objects[0]);
  call.descriptions = Py_NewRef(objects[1]);
  for (PyObject* description : items_of(objects[1])) {
    call.overloads[call.overload_count++] = parse_overload(description);
  }
  return self.release();
}

}  // namespace ext::python
