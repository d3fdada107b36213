#include "python/collation.h"

#include "python/field.h"
#include "python/metadata.h"

namespace ext::python::collation {
namespace {

bool fits(const at::Tensor& out, at::ScalarType dtype, at::IntArrayRef sizes) {
  return is_plain(out) && out.is_cpu() && out.scalar_type() == dtype && out.sizes() == sizes &&
         out.is_contiguous();
}

// Returns a tuple of the dtype and the shape.
pybind11::tuple describe_output(at::ScalarType dtype, at::IntArrayRef sizes) {
  return pybind11::make_tuple(dtype_object(dtype), as_tuple(sizes));
}

}  // namespace

PyObject* one_of_each_type(Objects objects) {
  constexpr size_t kMostTypes = 8;  // with more, a hash table beats this search
  TORCH_CHECK_TYPE(objects.size() == 1, "one_of_each_type takes the items");
  if (!is_exact_sequence(objects[0])) Py_RETURN_NOTIMPLEMENTED;
  THPObjectPtr examples(PyList_New(0));
  if (!examples) return nullptr;
  for (PyObject* item : items_of(objects[0])) {
    const Objects seen = items_of(examples.get());
    const auto is_like_item = [&](PyObject* x) { return Py_TYPE(x) == Py_TYPE(item); };
    if (std::ranges::any_of(seen, is_like_item)) continue;
    if (seen.size() == kMostTypes) Py_RETURN_NOTIMPLEMENTED;
    if (PyList_Append(examples.get(), item) < 0) return nullptr;
  }
  return examples.release();
}

PyObject* dict_columns(Objects objects) {
  TORCH_CHECK_TYPE(objects.size() == 2 && PyTuple_CheckExact(objects[1]),
                   "dict_columns takes a batch and a tuple of keys");
  THPObjectPtr batch = snapshot(objects[0]);
  const Objects samples = items_of(batch.get()), keys = items_of(objects[1]);
  THPObjectPtr columns(PyTuple_New(keys.size()));
  if (!columns) return nullptr;
  for (size_t k = 0; k < keys.size(); ++k) {
    PyObject* column = PyList_New(samples.size());
    if (!column) return nullptr;
    PyTuple_SET_ITEM(columns.get(), k, column);
  }
  for (size_t i = 0; i < samples.size(); ++i) {
    if (!PyDict_CheckExact(samples[i]) || PyDict_GET_SIZE(samples[i]) != std::ssize(keys)) {
      Py_RETURN_NOTIMPLEMENTED;
    }
    Py_ssize_t position = 0;
    for (size_t k = 0; k < keys.size(); ++k) {
      // Most samples have the same key objects in the same order, and need no look-up.
      PyObject *key, *value;
      if (!PyDict_Next(samples[i], &position, &key, &value) || key != keys[k]) {
        value = PyDict_GetItemWithError(samples[i], keys[k]);
        if (!value) return PyErr_Occurred() ? nullptr : Py_NewRef(Py_NotImplemented);
      }
      PyList_SET_ITEM(PyTuple_GET_ITEM(columns.get(), k), i, Py_NewRef(value));
    }
  }
  return columns.release();
}

PyObject* measure_samples(Objects objects) {
  TORCH_CHECK_TYPE(objects.size() == 3, "measure_samples takes 3 arguments");
  Field field;
  if (!field.read(objects)) Py_RETURN_NOTIMPLEMENTED;
  const pybind11::tuple out = describe_output(field.dtype, field.sizes);
  if (!field.extra_sizes) return PyTuple_Pack(1, out.ptr());
  return PyTuple_Pack(2, out.ptr(), describe_output(field.extra_dtype(), *field.extra_sizes).ptr());
}

PyObject* join_samples(Objects objects) {
  std::optional<HeldTensors> given;
  TORCH_CHECK_TYPE(objects.size() == 4 && parse(objects[3], given),
                   "join_samples takes 4 arguments, and the last is a list of tensors or None");
  Field field;
  if (!field.read(objects)) Py_RETURN_NOTIMPLEMENTED;
  std::vector<at::Tensor> outputs;
  const auto add_output = [&](at::ScalarType dtype, at::IntArrayRef sizes) {
    outputs.push_back(given ? given->get().at(outputs.size())
                            : allocate(kOp, sizes, dtype, at::kCPU));
    return !given || fits(outputs.back(), dtype, sizes);
  };
  if (!add_output(field.dtype, field.sizes) ||
      (field.extra_sizes && !add_output(field.extra_dtype(), *field.extra_sizes))) {
    Py_RETURN_NOTIMPLEMENTED;
  }
  field.write(outputs[0], field.extra_sizes ? outputs[1] : at::Tensor());
  return wrap(std::move(outputs));
}

}  // namespace ext::python::collation
