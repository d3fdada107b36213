#include "python/collation.h"

#include <sys/mman.h>
#include <torch/csrc/DynamicTypes.h>

#include "ops/support/fills.h"
#include "ops/support/planning.h"
#include "python/samples.h"

namespace ext::python::collation {
namespace {

constexpr const char* kOp = "ext::collate";

// A tuple keeps the samples alive, whatever another thread or a key's __eq__ does to their list.
THPObjectPtr snapshot(PyObject* sequence) {
  THPObjectPtr tuple(PySequence_Tuple(sequence));
  if (!tuple) throw python_error();
  return tuple;
}

// One field of a batch, parsed from the five arguments that measure_samples and join_samples share.
struct Batch {
  THPObjectPtr held;
  Samples samples;
  at::DimVector sizes;
  Fill fill = {};
  bool pads_left = false;

  bool read(Objects objects) {
    std::optional<at::ScalarType> numpy_dtype;
    std::optional<at::Scalar> number;
    int64_t multiple;
    // A mode or a tracer must see the operators that compute the result, and this code calls none.
    if (at::impl::torch_function_mode_enabled() || is_dispatch_mode_on() ||
        c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Tracer) ||
        !parse(objects[1], numpy_dtype) || !parse(objects[2], number) ||
        !parse(objects[3], multiple) || multiple < 1 || !parse(objects[4], pads_left)) {
      return false;
    }
    held = snapshot(objects[0]);
    if (!samples.read(items_of(held), numpy_dtype, number.has_value())) return false;
    sizes.push_back(samples.count);
    sizes.append(samples.sizes);
    if (!number || samples.sizes.empty()) return true;
    fill = plan_fill(kOp, *number, samples.dtype);
    const int64_t rest = sizes[1] % multiple;
    return !__builtin_add_overflow(sizes[1], rest ? multiple - rest : 0, &sizes[1]);
  }

  bool fits(const at::Tensor& out) const {
    return is_plain(out) && out.is_cpu() && out.scalar_type() == samples.dtype &&
           out.sizes() == at::IntArrayRef(sizes) && out.is_contiguous();
  }

  void write(const at::Tensor& out) {
    StackPaddedPlan plan;
    samples.plan_parts(plan, out.sizes().slice(1));
    plan.whole = output_bytes(out);
    plan.part_types = nullptr;
    plan.fill = fill;
    plan.pads_left = pads_left;
    std::optional<pybind11::gil_scoped_release> released;
    if (out.numel() >= kMinElementsToReleaseGil) released.emplace();
    cpu::stack_padded(plan);
  }
};

}  // namespace

PyObject* one_of_each_type(Objects objects) {
  constexpr size_t kMostTypes = 8;  // with more, a hash table beats this search
  TORCH_CHECK_TYPE(objects.size() == 1, "one_of_each_type takes the items");
  if (!PyList_CheckExact(objects[0]) && !PyTuple_CheckExact(objects[0])) Py_RETURN_NOTIMPLEMENTED;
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
  TORCH_CHECK_TYPE(objects.size() == 5, "measure_samples takes 5 arguments");
  Batch batch;
  if (!batch.read(objects)) Py_RETURN_NOTIMPLEMENTED;
  THPObjectPtr shape(PyTuple_New(batch.sizes.size()));
  if (!shape) return nullptr;
  for (size_t d = 0; d < batch.sizes.size(); ++d) {
    PyObject* size = PyLong_FromLongLong(batch.sizes[d]);
    if (!size) return nullptr;
    PyTuple_SET_ITEM(shape.get(), d, size);
  }
  return PyTuple_Pack(2, torch::getTHPDtype(batch.samples.dtype), shape.get());
}

PyObject* join_samples(Objects objects) {
  std::optional<HeldTensor> given;
  TORCH_CHECK_TYPE(objects.size() == 6 && parse(objects[5], given),
                   "join_samples takes 6 arguments, and the last is a tensor or None");
  Batch batch;
  if (!batch.read(objects) || (given && !batch.fits(given->get()))) Py_RETURN_NOTIMPLEMENTED;
  at::Tensor out = given ? given->get() : allocate(kOp, batch.sizes, batch.samples.dtype, at::kCPU);
  if (out.numel() > 0) batch.write(out);
  return wrap(std::move(out));
}

PyObject* map_pages(Objects objects) {
  TORCH_CHECK_TYPE(objects.size() == 1 && torch::isStorage(objects[0]),
                   "map_pages takes a storage");
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, which older headers lack
  const at::Storage storage = torch::createStorage(objects[0]);
  {
    const pybind11::gil_scoped_release released;
    // Before Linux 5.14 this fails, and the pages are mapped as they are written.
    madvise(storage.mutable_data(), storage.nbytes(), kPopulateWrite);
  }
  Py_RETURN_NONE;
}

}  // namespace ext::python::collation
