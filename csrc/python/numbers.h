// Converts samples that are Python numbers, or nested lists and tuples of them, into one tensor.
#pragma once

#include <algorithm>

#include "ops/support/memory.h"
#include "plans/copy.h"
#include "python/collation.h"

namespace ext::python::collation {

// It runs no Python code, so the lists cannot change while it reads them.
class Numbers {
 public:
  // Returns false unless the samples are equally deep, each is rectangular, and they hold only
  // bools, or only ints and floats.
  bool read(Objects samples) {
    const auto has_items = [](PyObject* x) { return !is_exact_sequence(x) || Py_SIZE(x) > 0; };
    const auto model = std::ranges::find_if(samples, has_items);
    if (model == samples.end()) return false;
    PyObject* first = *model;
    for (; is_exact_sequence(first); first = items_of(first)[0]) {
      if (Py_SIZE(first) == 0 || ++rank == kMaxRank) return false;
    }
    const std::optional<int64_t> total = measure(samples, *model);
    if (!total) return false;
    if (PyBool_Check(first)) return convert<bool>(samples, *total);
    return (PyLong_CheckExact(first) && convert<int64_t>(samples, *total)) ||
           convert<double>(samples, *total);
  }

  at::IntArrayRef sizes_of(int64_t index) const {
    return {sizes_.data() + index * rank, static_cast<size_t>(rank)};
  }

  int rank = 0;
  at::Tensor values;  // of all samples, end to end

 private:
  // Finds each sample's sizes from its first items, and returns the number of elements. An empty
  // list takes its later dims from `model`.
  std::optional<int64_t> measure(Objects samples, PyObject* model) {
    int64_t total = 0;
    for (PyObject* level : samples) {
      int64_t elements = 1;
      for (int d = 0; d < rank; ++d) {
        if (!is_exact_sequence(level)) return std::nullopt;
        sizes_.push_back(Py_SIZE(level));
        if (__builtin_mul_overflow(elements, Py_SIZE(level), &elements)) return std::nullopt;
        if (Py_SIZE(level) == 0 && d > 0) return std::nullopt;
        level = items_of(Py_SIZE(level) > 0 ? level : model)[0];
      }
      if (__builtin_add_overflow(total, elements, &total)) return std::nullopt;
    }
    return total;
  }

  template <class Element>
  bool convert(Objects samples, int64_t total) {
    values = allocate(kOp, total, c10::CppTypeToScalarType<Element>(), at::kCPU);
    Element* next = static_cast<Element*>(values.mutable_data_ptr());
    if (rank == 0) return convert_items(samples, next);
    for (size_t i = 0; i < samples.size(); ++i) {
      if (!convert_list(samples[i], sizes_of(i), next)) return false;
    }
    return true;
  }

  template <class Element>
  static bool convert_list(PyObject* list, at::IntArrayRef sizes, Element*& next) {
    if (!is_exact_sequence(list) || Py_SIZE(list) != sizes[0]) return false;
    if (sizes.size() == 1) return convert_items(items_of(list), next);
    return std::ranges::all_of(items_of(list),
                               [&](PyObject* x) { return convert_list(x, sizes.slice(1), next); });
  }

  template <class Element>
  static bool convert_items(Objects items, Element*& next) {
    Element* out = std::exchange(next, next + items.size());
    return std::ranges::all_of(items, [&](PyObject* x) { return convert_number(x, *out++); });
  }

  static bool convert_number(PyObject* number, bool& flag) { return parse(number, flag); }

  // Token ids fit one of CPython's digits, which is read here without a call into the interpreter.
  static bool convert_number(PyObject* number, int64_t& integer) {
    if (!PyLong_CheckExact(number)) return false;
    const auto* const object = reinterpret_cast<PyLongObject*>(number);
#if PY_VERSION_HEX >= 0x030C0000
    if (!PyUnstable_Long_IsCompact(object)) return parse(number, integer);
    integer = PyUnstable_Long_CompactValue(object);
#else
    if (std::abs(Py_SIZE(number)) > 1) return parse(number, integer);
    integer = Py_SIZE(number) == 0 ? 0 : Py_SIZE(number) * object->ob_digit[0];
#endif
    return true;
  }

  // An int among floats is taken only if it is exact, since a cast may follow.
  static bool convert_number(PyObject* number, double& value) {
    constexpr int64_t kMostExact = int64_t{1} << 53;
    if (PyFloat_CheckExact(number)) {
      value = PyFloat_AS_DOUBLE(number);
      return true;
    }
    int64_t integer;
    if (!convert_number(number, integer)) return false;
    value = integer;
    return -kMostExact <= integer && integer <= kMostExact;
  }

  c10::SmallVector<int64_t, 256> sizes_;
};

}  // namespace ext::python::collation
