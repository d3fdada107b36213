// Locates the data of one field of a batch, so that the stack_padded kernel can copy it without a
// tensor being created for each sample. NumPy arrays and tensors are read in place, and Python
// numbers are converted into one buffer.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "ops/support/checks.h"
#include "ops/support/memory.h"
#include "plans/stack_padded.h"
#include "python/entry.h"

namespace ext::python::collation {

// Call `read` once. It and the destructor need the GIL.
class Samples {
 public:
  Samples() = default;
  Samples(const Samples&) = delete;
  ~Samples() {
    std::for_each_n(buffers_.get(), buffer_count_, [](auto& x) { PyBuffer_Release(&x); });
  }

  // Returns false unless all samples have the same Python type, dtype and shape. If `are_ragged` is
  // set, their first dim may vary.
  bool read(Objects samples, std::optional<at::ScalarType> numpy_dtype, bool are_ragged) {
    const auto is_like_first = [&](PyObject* x) { return Py_TYPE(x) == Py_TYPE(samples[0]); };
    if (samples.empty() || !std::ranges::all_of(samples, is_like_first)) return false;
    are_ragged_ = are_ragged;
    count = samples.size();
    if (numpy_dtype) return read_numpy(samples, *numpy_dtype);
    if (THPVariable_CheckExact(samples[0])) return read_tensors(samples);
    return PyList_CheckExact(samples[0]) ? read_lists(samples) : read_numbers(samples);
  }

  // Plans the copy into a contiguous, non-empty batch, in which one sample has `slice_sizes`.
  void plan_parts(StackPaddedPlan& plan, at::IntArrayRef slice_sizes) {
    plan.width = width_;
    plan.count = count;
    plan.part_words = words_.data();
    if (!are_contiguous_) {
      plan.shape.rank = slice_sizes.size();
      std::ranges::copy(slice_sizes, plan.shape.sizes);
      return;
    }
    // Contiguous samples are copied as 1-D, so each one's address, sizes and strides in `words_`
    // are rewritten in place as those of a 1-D part.
    plan.shape.rank = 1;
    plan.shape.sizes[0] = c10::multiply_integers(slice_sizes);
    if (sizes.size() <= 1) return;
    const int64_t inner = c10::multiply_integers(slice_sizes.slice(1));
    const int64_t* from = words_.data();
    for (int64_t* to = words_.data(); to < words_.data() + count * 3; to += 3) {
      to[0] = from[0], to[1] = from[1] * inner, to[2] = width_;
      from += PaddedPart::count_words(sizes.size());
    }
  }

  int64_t count = 0;
  at::ScalarType dtype = at::ScalarType::Undefined;
  at::DimVector sizes;  // the largest of any sample

 private:
  void begin(at::ScalarType element_dtype, at::IntArrayRef first_sizes) {
    dtype = element_dtype;
    width_ = c10::elementSize(dtype);
    sizes.assign(first_sizes.begin(), first_sizes.end());
    words_.reserve(count * PaddedPart::count_words(std::max<int>(sizes.size(), 1)));
  }

  // Appends a sample's address, sizes and strides to `words_`, in the layout of a PaddedPart. A
  // 0-dim sample is recorded as 1-D. `strides` is in units of `stride_bytes`. Returns false if the
  // sample's shape differs from the others', or if the kernel cannot take its layout.
  bool add(const void* data, at::IntArrayRef own_sizes, const int64_t* strides,
           int64_t stride_bytes) {
    const int rank = own_sizes.size();
    if (own_sizes.size() != sizes.size() || rank >= kMaxRank) return false;
    const size_t first = words_.size();
    words_.resize_for_overwrite(first + PaddedPart::count_words(std::max(rank, 1)));
    int64_t* const words = words_.data() + first;
    words[1] = 1, words[2] = width_;
    int64_t dense_stride = width_;
    for (int d = rank - 1; d >= 0; --d) {
      const int64_t size = own_sizes[d];
      if (size != sizes[d] && !(d == 0 && are_ragged_)) return false;
      const int64_t stride = size > 1 ? strides[d] * stride_bytes : dense_stride;
      if (stride < 0 || (stride & (width_ - 1))) return false;  // no tensor has such a stride
      sizes[d] = std::max(sizes[d], size);
      are_contiguous_ &= stride == dense_stride;
      words[1 + d] = size, words[1 + rank + d] = stride;
      if (__builtin_mul_overflow(dense_stride, size, &dense_stride)) return false;
    }
    words[0] = dense_stride == 0 ? 0 : reinterpret_cast<intptr_t>(data);
    return true;
  }

  bool read_numpy(Objects samples, at::ScalarType element_dtype) {
    // The buffer's format string would give the dtype too, but NumPy is slow to build that string.
    static PyObject* const kDtype = PyUnicode_InternFromString("dtype");
    THPObjectPtr first_dtype(PyObject_GetAttr(samples[0], kDtype));
    if (!first_dtype) throw python_error();
    buffers_ = std::make_unique_for_overwrite<Py_buffer[]>(count);
    for (PyObject* sample : samples) {
      THPObjectPtr own_dtype(PyObject_GetAttr(sample, kDtype));
      const int is_same = own_dtype ? PyObject_RichCompareBool(own_dtype, first_dtype, Py_EQ) : -1;
      if (is_same == 0) return false;
      Py_buffer& buffer = buffers_[buffer_count_];
      if (is_same < 0 || PyObject_GetBuffer(sample, &buffer, PyBUF_STRIDES) < 0) {
        throw python_error();
      }
      const at::IntArrayRef own_sizes(buffer.shape, buffer.ndim);
      if (buffer_count_++ == 0) begin(element_dtype, own_sizes);
      if (buffer.itemsize != width_ || !add(buffer.buf, own_sizes, buffer.strides, 1)) return false;
    }
    return true;
  }

  [[gnu::flatten]] bool read_tensors(Objects samples) {
    if (!tensors_.hold(samples)) return false;
    for (const at::Tensor& tensor : tensors_.get()) {
      if (!is_plain(tensor) || !tensor.is_cpu() || has_conj_or_neg_bit(tensor)) return false;
      // Tensors with gradients or tangents must go through the operators, which record them.
      if (tensor.requires_grad() || tensor._fw_grad(/*level=*/0).defined()) return false;
      if (words_.empty()) begin(tensor.scalar_type(), tensor.sizes());
      if (tensor.scalar_type() != dtype) return false;
      if (tensor.numel() > 0 && !fits_its_storage(*tensor.unsafeGetTensorImpl())) return false;
      if (!add(tensor.const_data_ptr(), tensor.sizes(), tensor.strides().data(), width_))
        return false;
    }
    return true;
  }

  bool read_numbers(Objects samples) {
    if (!begin_numbers(samples[0], {}, count) || !convert(samples, numbers_.get())) return false;
    for (int64_t i = 0; i < count; ++i) add(numbers_.get() + i * width_, {}, nullptr, 0);
    return true;
  }

  bool read_lists(Objects samples) {
    int64_t total = 0;
    for (PyObject* list : samples) total += PyList_GET_SIZE(list);
    if (total == 0) return false;
    const Objects model =
        items_of(*std::ranges::find_if(samples, [](auto x) { return Py_SIZE(x) > 0; }));
    if (!begin_numbers(model[0], {std::ssize(model)}, total)) return false;
    char* next = numbers_.get();
    for (PyObject* list : samples) {
      const int64_t length = PyList_GET_SIZE(list);
      if (!convert(items_of(list), next) || !add(next, length, &width_, 1)) return false;
      next += length * width_;
    }
    return true;
  }

  bool begin_numbers(PyObject* model, at::IntArrayRef first_sizes, int64_t total) {
    const bool is_float = PyFloat_CheckExact(model), is_bool = PyBool_Check(model);
    if (!is_float && !is_bool && !PyLong_CheckExact(model)) return false;
    begin(is_float ? at::kDouble : (is_bool ? at::kBool : at::kLong), first_sizes);
    numbers_ = std::make_unique_for_overwrite<char[]>(total * width_);
    return true;
  }

  bool convert(Objects numbers, char* bytes) const {
    if (dtype == at::kLong) return convert_to<int64_t>(numbers, bytes);
    return dtype == at::kBool ? convert_to<bool>(numbers, bytes)
                              : convert_to<double>(numbers, bytes);
  }

  template <class Element>
  static bool convert_to(Objects numbers, char* bytes) {
    for (PyObject* number : numbers) {
      Element element;
      if constexpr (std::is_same_v<Element, double>) {
        if (!PyFloat_CheckExact(number)) return false;
        element = PyFloat_AS_DOUBLE(number);
      } else if (!parse(number, element)) {
        return false;
      }
      std::memcpy(bytes, &element, sizeof(element));
      bytes += sizeof(element);
    }
    return true;
  }

  bool are_ragged_ = false, are_contiguous_ = true;
  int64_t width_ = 0;
  c10::SmallVector<int64_t, 256> words_;

  // One of these three keeps the elements alive.
  std::unique_ptr<Py_buffer[]> buffers_;
  HeldTensors tensors_;
  std::unique_ptr<char[]> numbers_;
  int64_t buffer_count_ = 0;
};

}  // namespace ext::python::collation
