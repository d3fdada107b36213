// Locates the data of one field of a batch, so that a kernel can copy it without a tensor being
// created for each sample. NumPy arrays and tensors are read in place, and Python numbers are
// converted into one buffer.
#pragma once

#include <algorithm>
#include <memory>

#include "autograd/rules.h"
#include "ops/support/checks.h"
#include "ops/support/memory.h"
#include "plans/stack_padded.h"
#include "python/entry.h"
#include "python/numbers.h"

namespace ext::python::collation {

// Call `read` once. It and the destructor need the GIL.
class Samples {
 public:
  Samples() = default;
  Samples(const Samples&) = delete;
  ~Samples() {
    std::for_each_n(buffers_.get(), buffer_count_, [](auto& x) { PyBuffer_Release(&x); });
  }

  // Returns false unless all samples have the same Python type, dtype and rank. Python's numbers
  // are converted to `cast`, if that is given.
  bool read(Objects samples, std::optional<at::ScalarType> numpy_dtype,
            std::optional<at::ScalarType> cast) {
    const auto is_like_first = [&](PyObject* x) { return Py_TYPE(x) == Py_TYPE(samples[0]); };
    if (samples.empty() || !std::ranges::all_of(samples, is_like_first)) return false;
    count = samples.size();
    if (numpy_dtype) return read_numpy(samples, *numpy_dtype);
    return THPVariable_CheckExact(samples[0]) ? read_tensors(samples) : read_numbers(samples, cast);
  }

  // A sample's address, then its sizes, then its strides in bytes, as a PaddedPart has them. A
  // 0-dim sample is recorded as 1-D.
  int64_t* words(int64_t index) { return words_.data() + index * word_count_; }

  int64_t count = 0, width = 0;
  int rank = 0;
  at::ScalarType dtype = at::ScalarType::Undefined;
  bool are_contiguous = true, are_aligned = true;

 private:
  bool begin(at::ScalarType element_dtype, size_t sample_rank) {
    dtype = element_dtype;
    width = c10::elementSize(dtype);
    rank = sample_rank;
    word_count_ = PaddedPart::count_words(std::max(rank, 1));
    words_.resize_for_overwrite(count * word_count_);
    return rank < kMaxRank;
  }

  // `strides` is in units of `stride_bytes`, or null if the sample is contiguous. Returns false if
  // the sample has another rank, or if the kernel cannot take its layout.
  bool record(int64_t index, const void* data, at::IntArrayRef sizes, const int64_t* strides,
              int64_t stride_bytes) {
    if (std::ssize(sizes) != rank) return false;
    int64_t* const own = words(index);
    own[1] = 1, own[2] = width;
    int64_t dense_stride = width;
    for (int d = rank - 1; d >= 0; --d) {
      const int64_t stride = strides && sizes[d] > 1 ? strides[d] * stride_bytes : dense_stride;
      if (stride < 0 || (stride & (width - 1))) return false;  // no tensor has such a stride
      are_contiguous &= stride == dense_stride;
      own[1 + d] = sizes[d], own[1 + rank + d] = stride;
      if (__builtin_mul_overflow(dense_stride, sizes[d], &dense_stride)) return false;
    }
    own[0] = dense_stride == 0 ? 0 : reinterpret_cast<intptr_t>(data);
    are_aligned &= (own[0] & (width - 1)) == 0;
    return true;
  }

  bool read_numpy(Objects samples, at::ScalarType element_dtype) {
    // The buffer's format string would give the dtype too, but NumPy is slow to build that string.
    static PyObject* const kDtype = PyUnicode_InternFromString("dtype");
    THPObjectPtr first_dtype(PyObject_GetAttr(samples[0], kDtype));
    if (!first_dtype) throw python_error();
    buffers_ = std::make_unique_for_overwrite<Py_buffer[]>(count);
    for (int64_t i = 0; i < count; ++i) {
      THPObjectPtr own_dtype(PyObject_GetAttr(samples[i], kDtype));
      const int is_same = own_dtype ? PyObject_RichCompareBool(own_dtype, first_dtype, Py_EQ) : -1;
      if (is_same == 0) return false;
      Py_buffer& buffer = buffers_[i];
      if (is_same < 0 || PyObject_GetBuffer(samples[i], &buffer, PyBUF_STRIDES) < 0) {
        throw python_error();
      }
      if (buffer_count_++ == 0 && !begin(element_dtype, buffer.ndim)) return false;
      const at::IntArrayRef sizes(buffer.shape, buffer.ndim);
      if (buffer.itemsize != width || !record(i, buffer.buf, sizes, buffer.strides, 1))
        return false;
    }
    return true;
  }

  [[gnu::flatten]] bool read_tensors(Objects samples) {
    if (!tensors_.hold(samples)) return false;
    const at::TensorList tensors = tensors_.get();
    for (int64_t i = 0; i < count; ++i) {
      const at::Tensor& tensor = tensors[i];
      if (!is_plain(tensor) || !tensor.is_cpu() || has_conj_or_neg_bit(tensor)) return false;
      // Tensors with gradients or tangents must go through the operators, which record them.
      if (tensor.requires_grad() || autograd::has_tangent(tensor)) return false;
      if (i == 0 && !begin(tensor.scalar_type(), tensor.dim())) return false;
      if (tensor.scalar_type() != dtype) return false;
      if (tensor.numel() > 0 && !fits_its_storage(*tensor.unsafeGetTensorImpl())) return false;
      if (!record(i, tensor.const_data_ptr(), tensor.sizes(), tensor.strides().data(), width)) {
        return false;
      }
    }
    return true;
  }

  bool read_numbers(Objects samples, std::optional<at::ScalarType> cast) {
    Numbers numbers;
    if (!numbers.read(samples)) return false;
    numbers_ = cast ? numbers.values.to(*cast) : numbers.values;
    begin(numbers_.scalar_type(), numbers.rank);
    const char* next = static_cast<const char*>(numbers_.const_data_ptr());
    for (int64_t i = 0; i < count; ++i) {
      record(i, next, numbers.sizes_of(i), nullptr, 0);
      next += c10::multiply_integers(numbers.sizes_of(i)) * width;
    }
    return true;
  }

  int word_count_ = 0;
  c10::SmallVector<int64_t, 256> words_;

  // One of these three keeps the elements alive.
  std::unique_ptr<Py_buffer[]> buffers_;
  HeldTensors tensors_;
  at::Tensor numbers_;
  int64_t buffer_count_ = 0;
};

}  // namespace ext::python::collation
