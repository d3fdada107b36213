// Keeps the tensors of a call alive.
//
// Holding their Python objects is not enough. Whenever the GIL is released or Python runs, as in a
// dispatch mode or a hook, torch.utils.swap_tensors can give an object another tensor and free the
// old one. So each argument has a C++ reference, as in a stock call, and the swap is refused.
#pragma once

#include <torch/csrc/autograd/python_variable.h>
#include <torch/headeronly/version.h>

#include <span>

// When a tensor's C++ reference count goes from 1 to 2, torch increments its Python object's too,
// and undoes that on the way back. It acquires the GIL for each, which is most of what a small
// input costs. An entry has the GIL already, so it updates both counts itself, on the torch
// versions that are known to count this way.
#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR <= 16

namespace ext::python {
struct WithGil;
}

template <>  // the count is private, and this template is its friend
struct c10::ExclusivelyOwnedTensorTraits<ext::python::WithGil> {
  static at::Tensor take(const at::Tensor& tensor) {
    TensorImpl* impl = tensor.unsafeGetTensorImpl();
    const uint64_t count = detail::atomic_combined_refcount_increment(impl->combined_refcount_, 1);
    if (detail::refcount(count) == 2 && detail::has_pyobject(count)) {
      Py_INCREF(impl->pyobj_slot()->load_pyobj());
    }
    return at::Tensor(intrusive_ptr<TensorImpl, UndefinedTensorImpl>::reclaim(impl));
  }

  // This is never the last reference, since the Python object has one.
  static void drop(at::Tensor& tensor) {
    TensorImpl* impl = tensor.unsafeReleaseTensorImpl();
    const uint64_t count = detail::atomic_combined_refcount_decrement(impl->combined_refcount_, 1);
    if (detail::refcount(count) == 1 && detail::has_pyobject(count)) {
      Py_DECREF(impl->pyobj_slot()->load_pyobj());
    }
  }
};

namespace ext::python {
using References = c10::ExclusivelyOwnedTensorTraits<WithGil>;
}

#else

namespace ext::python {
struct References {
  static at::Tensor take(const at::Tensor& tensor) { return tensor; }
  static void drop(at::Tensor& tensor) { tensor.reset(); }
};
}  // namespace ext::python

#endif

namespace ext::python {

// Both holders are filled once, and need the GIL then and when they are destroyed. `hold` takes
// only Tensor and Parameter objects, and returns false for any other.
class HeldTensor {
 public:
  HeldTensor() = default;
  HeldTensor(const HeldTensor&) = delete;
  ~HeldTensor() {
    if (tensor_.defined()) References::drop(tensor_);
  }

  bool hold(PyObject* object) {
    if (!THPVariable_CheckExact(object)) return false;
    tensor_ = References::take(THPVariable_Unpack(object));
    return true;
  }

  at::Tensor& get() { return tensor_; }

 private:
  at::Tensor tensor_;
};

class HeldTensors {
 public:
  HeldTensors() {}  // with `= default`, a std::tuple would zero the whole inline buffer
  HeldTensors(const HeldTensors&) = delete;
  ~HeldTensors() {
    for (at::Tensor& tensor : tensors_) References::drop(tensor);
  }

  // No Python runs here, so the list cannot change meanwhile.
  bool hold(std::span<PyObject* const> objects) {
    tensors_.reserve(objects.size());
    for (PyObject* object : objects) {
      if (!THPVariable_CheckExact(object)) return false;
      tensors_.emplace_back(References::take(THPVariable_Unpack(object)));
    }
    return true;
  }

  at::TensorList get() const { return tensors_; }

 private:
  c10::SmallVector<at::Tensor, 32> tensors_;
};

}  // namespace ext::python
