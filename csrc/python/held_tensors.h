// Keeps the tensor arguments of a call alive.
//
// Holding their Python objects is not enough. Whenever the GIL is released or Python code runs, as
// in a dispatch mode or a hook, torch.utils.swap_tensors can put another tensor into an object and
// free the old one. So each argument gets a C++ reference, as in a call of a stock operator, and
// swap_tensors raises when it sees that reference.
#pragma once

#include <torch/csrc/autograd/python_variable.h>
#include <torch/headeronly/version.h>

#include <span>

// When a tensor's C++ reference count goes from 1 to 2, torch also increments the count of its
// Python object, and it undoes that on the way back. It acquires the GIL each time. Our callers
// already hold the GIL, so they update both counts directly, on the torch versions that are known
// to count this way. Other versions copy the at::Tensor, as the #else branch does.
//
// That copy costs about 40 ns more per tensor (torch 2.13, AMD EPYC). It makes stack and cat take
// 1.8 times as long for 1,000 tensors of 64 floats, and stack 1.3 times as long for 8 of them.
// lists.h avoids the references altogether, but only for long lists with few elements in total.
#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR <= 16

namespace ext::python {
struct WithGil;
}

template <>  // the count is private, but this template is a friend of its class
struct c10::ExclusivelyOwnedTensorTraits<ext::python::WithGil> {
  static at::Tensor take(const at::Tensor& tensor) {
    TensorImpl* impl = tensor.unsafeGetTensorImpl();
    const uint64_t count = detail::atomic_combined_refcount_increment(impl->combined_refcount_, 1);
    if (detail::refcount(count) == 2 && detail::has_pyobject(count)) {
      Py_INCREF(impl->pyobj_slot()->load_pyobj());
    }
    return at::Tensor(intrusive_ptr<TensorImpl, UndefinedTensorImpl>::reclaim(impl));
  }

  // This is never the last reference, since the Python object holds another.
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

// For HeldTensor and HeldTensors alike, call `hold` once. It and the destructor need the GIL. It
// accepts only exact Tensor and Parameter objects, and returns false for anything else.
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

  // No Python code runs in this loop, so the list cannot change during it.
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
