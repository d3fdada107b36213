// A "direct entry" is a CPython fastcall function that calls an operator through its typed
// dispatcher handle, without boxing the arguments into IValues. It takes all of the operator's
// arguments by position. It returns NotImplemented for a call that needs PyTorch's boxed path, such
// as one with a tensor subclass.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>

#include <optional>
#include <tuple>
#include <type_traits>

#include "ops/support/plain.h"
#include "ops/table.h"
#include "python/convert.h"

namespace ext::python {

// Calls that touch fewer elements keep the GIL, since releasing it would take longer than the call.
inline constexpr int64_t kMinElementsToReleaseGil = 16 << 10;

// Calls numel() only on a plain tensor, since any other may have symbolic sizes.
inline bool has_at_least(const at::Tensor& tensor, int64_t elements) {
  return is_plain(tensor) && tensor.numel() >= elements;
}

// The same for the total of a list. Each tensor counts as one extra element, since even an empty
// one takes time.
[[gnu::flatten]] inline bool have_at_least(at::TensorList tensors, int64_t elements) {
  elements -= tensors.size();
  for (const at::Tensor& tensor : tensors) {
    if (!is_plain(tensor)) return false;
    if (tensor.numel() >= elements) return true;
    elements -= tensor.numel();
  }
  return false;
}

// Whether a parsed argument makes the call worth releasing the GIL for.
template <class Holder>
bool is_large(Holder& holder) {
  using Value = std::remove_cvref_t<decltype(unpack(holder))>;
  if constexpr (std::is_same_v<Value, at::Tensor>) {
    return has_at_least(unpack(holder), kMinElementsToReleaseGil);
  } else if constexpr (std::is_same_v<Value, std::optional<at::Tensor>>) {
    return holder && is_large(*holder);
  } else if constexpr (std::is_same_v<Value, at::TensorList>) {
    return have_at_least(unpack(holder), kMinElementsToReleaseGil);
  } else {
    return false;
  }
}

template <class TensorHolder, class Result, class... Parameters>
std::tuple<HolderOf<Parameters, TensorHolder>...> holders_of(Result (*)(Parameters...));

// A tuple with a holder for each of the operator's arguments.
template <auto kFunction, class TensorHolder = HeldTensor>
using Arguments = decltype(holders_of<TensorHolder>(kFunction));

// Returns false if the call needs the boxed path.
template <class... Holders>
bool parse_arguments(Objects objects, std::tuple<Holders...>& arguments) {
  if (objects.size() != sizeof...(Holders) || at::impl::torch_function_mode_enabled()) return false;
  PyObject* const* next = objects.data();
  return std::apply([&](auto&... holders) { return (parse(*next++, holders) && ...); }, arguments);
}

// Calls the operator through the dispatcher, and returns its result as a Python object.
template <auto kFunction, class... Holders>
PyObject* call(std::tuple<Holders...>& arguments, bool release_gil) {
  const auto run = [&](Holders&... holders) -> decltype(auto) {
    std::optional<pybind11::gil_scoped_release> released;
    if (release_gil) released.emplace();
    return ops::handle<kFunction>().call(unpack(holders)...);
  };
  if constexpr (std::is_void_v<decltype(std::apply(run, arguments))>) {
    std::apply(run, arguments);
    Py_RETURN_NONE;
  } else {
    return wrap(std::apply(run, arguments));
  }
}

template <auto kFunction>
PyObject* parse_and_call(Objects objects) {
  Arguments<kFunction> arguments;
  if (!parse_arguments(objects, arguments)) Py_RETURN_NOTIMPLEMENTED;
  const auto any_is_large = [](auto&... holders) { return (is_large(holders) || ...); };
  const bool always = ops::kOperator<kFunction>.always_releases_gil;
  return call<kFunction>(arguments, /*release_gil=*/always || std::apply(any_is_large, arguments));
}

// The direct entry that torch.ops uses, which must therefore accept nothing that the boxed call
// rejects. lists.h specialises it.
template <auto kFunction>
PyObject* entry(Objects objects) {
  return parse_and_call<kFunction>(objects);
}

// The direct entry that the function `torch_ext.<name>` uses. A function that accepts more than its
// operator, such as numbers for tensors, specialises this in python/<family>.h, which module.cpp
// includes.
template <auto kFunction>
PyObject* function_entry(Objects objects) {
  return entry<kFunction>(objects);
}

}  // namespace ext::python
