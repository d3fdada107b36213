// The Python module torch_ext._C: a direct entry (see entry.h) for the operators in ops/table.h,
// and a few helpers.
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>

#include <algorithm>
#include <string>
#include <vector>

#include "acceleration/switch.h"
#include "cpu/isa.h"
#include "cpu/parallel.h"
#include "memory/allocator.h"
#include "ops/support/overlap.h"
#include "python/array.h"
#include "python/collation.h"
#include "python/entry.h"
#include "python/lists.h"
#include "python/operator_call.h"
#include "python/plain_fields.h"
#include "python/range.h"
#include "python/ranges.h"
#include "python/transport.h"

namespace ext::python {
namespace {

// The meta kernels call this, so that the overlap search and its error text exist only once.
PyObject* overlap_error_entry(Objects objects) {
  at::DimVector sizes, strides;
  TORCH_CHECK_TYPE(objects.size() == 2 && parse(objects[0], sizes) && parse(objects[1], strides) &&
                       sizes.size() == strides.size(),
                   "overlap_error takes sizes and strides, as two tuples of as many ints");
  const std::optional<std::string> reason = overlap_error(sizes, strides);
  if (!reason) Py_RETURN_NONE;
  return PyUnicode_FromString(reason->c_str());
}

PyObject* cpu_isa(PyObject*, PyObject*) {
  return PyUnicode_FromString(cpu::isa_name());
}

PyObject* set_cache_bound(Objects objects) {
  TORCH_CHECK_TYPE(objects.size() == 1, "set_cache_bound takes a number of bytes, or None");
  memory::set_bound(pybind11::handle(objects[0]).cast<std::optional<size_t>>());
  Py_RETURN_NONE;
}

PyObject* cache_bound_from_environment(Objects) {
  return pybind11::cast(memory::bound_from_environment()).release().ptr();
}

PyObject* empty_cache(PyObject*, PyObject*) {
  return PyBool_FromLong(memory::empty_cache());
}

PyObject* arena_usage(Objects) {
  const auto [live, kept, mapped, allocated, reused] = memory::usage();
  return pybind11::make_tuple(live, kept, mapped, allocated, reused).release().ptr();
}

PyObject* set_always_parallel(PyObject*, PyObject* always) {
  cpu::set_always_parallel(always == Py_True);
  Py_RETURN_NONE;
}

PyObject* set_accelerated(Objects objects) {
  bool enabled;
  TORCH_CHECK_TYPE(objects.size() == 1 && parse(objects[0], enabled),
                   "set_accelerated takes a bool");
  return PyBool_FromLong(acceleration::set_enabled(enabled));
}

PyObject* acceleration_counts(Objects) {
  pybind11::list rows;
  for (const acceleration::Counts& each : acceleration::counts()) {
    rows.append(pybind11::make_tuple(each.name, each.served_calls, each.served_bytes,
                                     each.declined_calls, each.declined_bytes));
  }
  return rows.release().ptr();
}

// Turns C++ errors and warnings into Python's.
template <PyObject* (*kEntry)(Objects)>
PyObject* translate_errors(PyObject*, PyObject* const* objects, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  return kEntry(Objects(objects, count));
  END_HANDLE_TH_ERRORS
}

template <PyObject* (*kEntry)(Objects)>
PyMethodDef fastcall(const char* name) {
  return {name, reinterpret_cast<PyCFunction>(&translate_errors<kEntry>), METH_FASTCALL, nullptr};
}

// "ext::stack.out" gives "stack_out", and "ext::_array_record" gives "array_record".
std::string entry_name(std::string name) {
  name.erase(0, name.find_first_not_of(":_", name.find(':')));
  std::replace(name.begin(), name.end(), '.', '_');
  return name;
}

template <auto kFunction>
void add_entry(std::vector<PyMethodDef>& methods, const ops::Operator<kFunction>& row) {
  if constexpr (ops::kOperator<kFunction>.has_direct_entry) {
    static const std::string name = entry_name(row.name);
    methods.push_back(fastcall<function_entry<kFunction>>(name.c_str()));
  }
}

std::vector<PyMethodDef> list_methods() {
  std::vector<PyMethodDef> methods = {
      fastcall<overlap_error_entry>("overlap_error"),
      fastcall<make_operator_call>("operator_call"),
      fastcall<set_accelerated>("set_accelerated"),
      fastcall<acceleration_counts>("acceleration_counts"),
      fastcall<collation::one_of_each_type>("one_of_each_type"),
      fastcall<collation::dict_columns>("dict_columns"),
      fastcall<collation::collate_plain_fields>("collate_plain_fields"),
      fastcall<collation::measure_samples>("measure_samples"),
      fastcall<collation::join_samples>("join_samples"),
      fastcall<set_cache_bound>("set_cache_bound"),
      fastcall<cache_bound_from_environment>("cache_bound_from_environment"),
      fastcall<arena_usage>("arena_usage"),
      {"empty_cache", empty_cache, METH_NOARGS, "Returns kept memory; true if there was any."},
      {"set_always_parallel", set_always_parallel, METH_O, "Uses threads on busy cores too."},
      fastcall<try_array_write>("try_array_write"),
      fastcall<try_array_read>("try_array_read"),
      fastcall<try_snapshot>("try_snapshot"),
      {"cpu_isa", cpu_isa, METH_NOARGS, "The instruction set of the CPU kernels in use."},
  };
  ops::for_each_operator([&](const auto& row) { add_entry(methods, row); });
  methods.push_back({});  // marks the end
  return methods;
}

}  // namespace
}  // namespace ext::python

PyMODINIT_FUNC PyInit__C() {
  static std::vector<PyMethodDef> methods = ext::python::list_methods();
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "torch_ext._C", nullptr, -1,
                                   methods.data()};
  HANDLE_TH_ERRORS
  THPObjectPtr module(PyModule_Create(&definition));
  if (module) ext::python::collation::bind_transport(module.get());
  return module.release();
  END_HANDLE_TH_ERRORS
}
