// Direct entry points: from a CPython fastcall to the typed dispatcher call, with no boxing.
// Each takes all of its operator's arguments by position, and returns NotImplemented when the
// call is one for torch.ops.
#include <ATen/EmptyTensor.h>
#include <ATen/PythonTorchFunctionTLS.h>
#include <c10/core/DefaultDtype.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/device_lazy_init.h>

#include <tuple>

#include "cpu/isa.h"
#include "ops/handles.h"
#include "ops/support/device.h"
#include "ops/support/overlap.h"
#include "ops/support/plain.h"
#include "ops/support/range_bounds.h"
#include "python/borrowed_tensors.h"
#include "python/convert.h"

namespace ext::python {
namespace {

using namespace handles;

// Calls that touch fewer elements keep the GIL: handing it over would take longer than they do.
constexpr int64_t kElementsWorthReleasingGil = 16 << 10;

// What holds a parsed argument of each type.
template <class Arg>
using Holder = std::conditional_t<
    std::is_same_v<Arg, at::TensorList>, HeldTensors,
    std::conditional_t<std::is_same_v<std::decay_t<Arg>, Tensor>, HeldTensor, Arg>>;

template <class Return, class... Args>
std::tuple<Holder<Args>...> holders_for(const Handle<Return(Args...)>&);

// Any but a plain tensor may have symbolic sizes, which cannot be asked for.
bool has_at_least(const Tensor& tensor, int64_t elements) {
  return is_plain(tensor) && tensor.numel() >= elements;
}

template <class Held>
bool is_large(Held& held) {
  if constexpr (std::is_same_v<Held, HeldTensor>) {
    return has_at_least(held, kElementsWorthReleasingGil);
  } else if constexpr (std::is_same_v<Held, HeldTensors>) {
    const at::TensorList tensors = held;
    return !tensors.empty() &&
           has_at_least(tensors[0], kElementsWorthReleasingGil / std::ssize(tensors));
  } else {
    return false;
  }
}

template <const auto& kHandle, class... Args>
PyObject* call(bool release_gil, Args&... args) {
  const auto run = [&]() -> decltype(auto) {
    std::optional<pybind11::gil_scoped_release> released;
    if (release_gil) released.emplace();
    return typed<kHandle>().call(args...);
  };
  if constexpr (std::is_void_v<decltype(run())>) {
    run();
    Py_RETURN_NONE;
  } else {
    return wrap(run());
  }
}

template <class... Held>
bool parse_all(PyObject* const* objects, Py_ssize_t count, Held&... held) {
  return count == sizeof...(Held) && !at::impl::torch_function_mode_enabled() &&
         (parse(*objects++, held) && ...);
}

template <const auto& kHandle>
PyObject* entry(PyObject*, PyObject* const* objects, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  decltype(holders_for(kHandle)) holders;
  return std::apply(
      [&](auto&... held) {
        if (!parse_all(objects, count, held...)) Py_RETURN_NOTIMPLEMENTED;
        return call<kHandle>((is_large(held) || ...), held...);
      },
      holders);
  END_HANDLE_TH_ERRORS
}

PyObject* stack_entry(PyObject* module, PyObject* const* objects, Py_ssize_t count) {
  if (int64_t dim;
      count == 2 && BorrowedTensors::is_long(objects[0]) && parse_all(objects + 1, 1, dim)) {
    HANDLE_TH_ERRORS
    BorrowedTensors tensors;
    if (tensors.borrow(objects[0], kElementsWorthReleasingGil)) {
      return call<kStack>(/*release_gil=*/false, tensors, dim);
    }
    END_HANDLE_TH_ERRORS
  }
  return entry<kStack>(module, objects, count);
}

// A bound of range or ranges, which may also be a Python number.
struct BoundArg {
  HeldTensor given;
  Tensor made;               // from a number
  at::ScalarType counts_as;  // in choosing the range's dtype

  Tensor& tensor() { return made.defined() ? made : static_cast<Tensor&>(given); }
};

template <class Number>
Tensor scalar_tensor(Number value) {
  Tensor tensor = at::detail::empty_cpu({}, c10::CppTypeToScalarType<Number>::value);
  *static_cast<Number*>(tensor.mutable_data_ptr()) = value;
  return tensor;
}

bool parse(PyObject* object, BoundArg& bound) {
  if (python::parse(object, bound.given)) {
    bound.counts_as = bound.tensor().scalar_type();
  } else if (is_dispatch_mode_on()) {
    return false;  // the mode must see the tensor being made
  } else if (PyFloat_CheckExact(object)) {
    bound.made = scalar_tensor(PyFloat_AS_DOUBLE(object));
    bound.counts_as = c10::get_default_dtype_as_scalartype();
  } else if (int64_t integer; python::parse(object, integer)) {
    bound.made = scalar_tensor(integer);
    bound.counts_as = at::kLong;
  } else {
    return false;
  }
  return true;
}

bool parse(PyObject* object, std::optional<BoundArg>& bound) {
  return object == Py_None || parse(object, bound.emplace());
}

PyObject* range_entry(PyObject*, PyObject* const* objects, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  BoundArg start, end, step;
  std::optional<at::ScalarType> dtype;
  std::optional<at::Device> device;
  if (!parse_all(objects, count, start, end, step, dtype, device)) Py_RETURN_NOTIMPLEMENTED;
  if (!dtype) dtype = default_range_dtype({start.counts_as, end.counts_as, step.counts_as});
  // As stock factories do. Otherwise torch.cuda would not know that it holds memory.
  if (kHasCuda && device && device->is_cuda()) torch::utils::device_lazy_init(at::kCUDA);
  return call<kRange>(/*release_gil=*/true, start.tensor(), end.tensor(), step.tensor(), dtype,
                      device);
  END_HANDLE_TH_ERRORS
}

PyObject* ranges_entry(PyObject*, PyObject* const* objects, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  BoundArg starts, ends;
  std::optional<BoundArg> steps;
  std::optional<int64_t> size;
  at::Scalar fill;
  std::optional<at::ScalarType> dtype;
  std::string_view on_overflow;
  if (!parse_all(objects, count, starts, ends, steps, size, fill, dtype, on_overflow)) {
    Py_RETURN_NOTIMPLEMENTED;
  }
  if (!dtype) {
    dtype = default_range_dtype(
        {starts.counts_as, ends.counts_as, steps ? steps->counts_as : at::kLong});
  }
  const auto step_tensor = steps ? std::optional(steps->tensor()) : std::nullopt;
  const std::optional<c10::SymInt> output_size = size;
  return call<kRanges>(/*release_gil=*/true, starts.tensor(), ends.tensor(), step_tensor,
                       output_size, fill, dtype, on_overflow);
  END_HANDLE_TH_ERRORS
}

// For the meta kernels, so that the search and its words are written once.
PyObject* overlap_refusal_entry(PyObject*, PyObject* const* objects, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  at::DimVector sizes, strides;
  TORCH_CHECK_TYPE(count == 2 && python::parse(objects[0], sizes) &&
                       python::parse(objects[1], strides) && sizes.size() == strides.size(),
                   "overlap_refusal takes sizes and strides, as two tuples of as many ints");
  const std::optional<std::string> refusal = overlap_refusal(sizes, strides);
  if (!refusal) Py_RETURN_NONE;
  return PyUnicode_FromString(refusal->c_str());
  END_HANDLE_TH_ERRORS
}

PyObject* cpu_isa(PyObject*, PyObject*) {
  return PyUnicode_FromString(cpu::loops().isa);
}

PyMethodDef fastcall(const char* name,
                     PyObject* (*function)(PyObject*, PyObject* const*, Py_ssize_t)) {
  return {name, reinterpret_cast<PyCFunction>(function), METH_FASTCALL, nullptr};
}

PyMethodDef methods[] = {
    fastcall("stack", stack_entry),
    fastcall("stack_out", entry<kStackOut>),
    fastcall("unbind", entry<kUnbind>),
    fastcall("unbind_copy", entry<kUnbindCopy>),
    fastcall("range", range_entry),
    fastcall("ranges", ranges_entry),
    fastcall("shard_index", entry<kShardIndex>),
    fastcall("shard_range", entry<kShardRange>),
    fastcall("array_write", entry<kArrayWrite>),
    fastcall("array_read", entry<kArrayRead>),
    fastcall("array_write_rows", entry<kArrayWriteRows>),
    fastcall("array_read_rows", entry<kArrayReadRows>),
    fastcall("array_record", entry<kArrayRecord>),
    fastcall("overlap_refusal", overlap_refusal_entry),
    {"cpu_isa", cpu_isa, METH_NOARGS, "The instruction set of the CPU kernels in use."},
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "torch_ext._C", nullptr, -1, methods};

}  // namespace
}  // namespace ext::python

PyMODINIT_FUNC PyInit__C() {
  return PyModule_Create(&ext::python::definition);
}
