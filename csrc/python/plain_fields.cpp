#include "python/plain_fields.h"

#include <algorithm>

#include "python/field.h"

namespace ext::python::collation {
namespace {

namespace py = pybind11;

// Deeper fields are left to Python, which raises for a container that holds itself.
constexpr size_t kMostDepth = 16;

py::object checked(PyObject* result) {
  if (!result) throw python_error();
  return py::reinterpret_steal<py::object>(result);
}

// Each function that returns an object returns a null one for samples that it does not take.
class PlainWalk {
 public:
  explicit PlainWalk(PyObject* collate_other) : collate_other_(collate_other) {}

  py::object collate(PyObject* samples) {
    if (py::object result = collate_alike(samples)) return result;
    py::tuple keys(keys_.size());
    for (size_t i = 0; i < keys_.size(); ++i) keys[i] = keys_[i];
    return checked(PyObject_CallFunctionObjArgs(collate_other_, samples, keys.ptr(), nullptr));
  }

 private:
  py::object collate_alike(PyObject* samples) {
    if (!is_exact_sequence(samples) || Py_SIZE(samples) == 0 || keys_.size() > kMostDepth) {
      return {};
    }
    const Objects items = items_of(samples);
    PyTypeObject* const type = Py_TYPE(items[0]);
    if (reinterpret_cast<PyObject*>(type) == THPVariableClass || type == &PyLong_Type ||
        type == &PyFloat_Type || type == &PyBool_Type) {
      return stack(samples);
    }
    if (type == &PyDict_Type) return collate_dicts(samples);
    if (type == &PyTuple_Type || type == &PyList_Type) return collate_sequences(samples);
    const bool are_strings =
        std::ranges::all_of(items, [](PyObject* x) { return PyUnicode_CheckExact(x); });
    return are_strings ? py::reinterpret_borrow<py::object>(samples) : py::object();
  }

  // It is not inlined, so that a Field does not enlarge the stack frame of each level of the walk.
  [[gnu::noinline]] static py::object stack(PyObject* samples) {
    try {
      Field field;
      if (!field.read(samples, std::nullopt)) return {};
      at::Tensor out = allocate(kOp, field.sizes, field.dtype, at::kCPU);
      field.write(out, {});
      return checked(wrap(std::move(out)));
    } catch (const c10::Error&) {
      return {};  // Python tries again, and names the field in the error
    }
  }

  py::object collate_dicts(PyObject* samples) {
    const auto first = py::reinterpret_borrow<py::object>(items_of(samples)[0]);
    const py::object keys = checked(PySequence_Tuple(first.ptr()));
    PyObject* const arguments[] = {samples, keys.ptr()};
    const py::object columns = checked(dict_columns(arguments));
    if (columns.ptr() == Py_NotImplemented) return {};
    py::dict result;
    for (Py_ssize_t k = 0; k < Py_SIZE(keys.ptr()); ++k) {
      const py::handle key = items_of(keys.ptr())[k];
      result[key] = collate_under(key, items_of(columns.ptr())[k]);
    }
    return result;
  }

  py::object collate_sequences(PyObject* samples) {
    const Py_ssize_t length = Py_SIZE(items_of(samples)[0]);
    THPObjectPtr held = snapshot(samples);
    const Objects rows = items_of(held.get());
    // An allocation can start the garbage collector, whose finalizers may change a list. So the
    // columns are allocated before the rows are checked.
    py::list result(length);
    for (Py_ssize_t k = 0; k < length; ++k) result[k] = py::tuple(rows.size());
    const auto is_like_first = [&](PyObject* row) {
      return is_exact_sequence(row) && Py_SIZE(row) == length;
    };
    if (rows.empty() || !std::ranges::all_of(rows, is_like_first)) return {};
    // The rows may be matrices in lists. An error in one needs Python's advice for the whole field.
    if (length > 0 && is_exact_sequence(items_of(rows[0])[0])) return {};

    const Objects columns = items_of(result.ptr());
    for (size_t i = 0; i < rows.size(); ++i) {
      for (Py_ssize_t k = 0; k < length; ++k) {
        PyTuple_SET_ITEM(columns[k], i, Py_NewRef(items_of(rows[i])[k]));
      }
    }
    for (Py_ssize_t k = 0; k < length; ++k) result[k] = collate_under(py::int_(k), columns[k]);
    return result;
  }

  py::object collate_under(py::handle key, PyObject* samples) {
    keys_.push_back(key);
    py::object result = collate(samples);
    keys_.pop_back();
    return result;
  }

  PyObject* const collate_other_;
  c10::SmallVector<py::handle, kMostDepth> keys_;
};

}  // namespace

PyObject* collate_plain_fields(Objects objects) {
  TORCH_CHECK_TYPE(objects.size() == 2, "collate_plain_fields takes a batch and a function");
  return PlainWalk(objects[1]).collate(objects[0]).release().ptr();
}

}  // namespace ext::python::collation
