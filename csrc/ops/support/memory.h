// Allocates outputs and temporaries, and tells where and how a tensor's elements are stored.
#pragma once

#include <ATen/core/Tensor.h>

#include "common/export.h"
#include "ops/support/checks.h"

namespace ext {

// A contiguous, uninitialised output. A failed allocation is an error naming `op`.
EXT_EXPORT at::Tensor allocate(const char* op, at::IntArrayRef sizes, at::ScalarType dtype,
                               at::Device device);

// The same in any format but Preserve, which must suit the rank.
inline at::Tensor allocate(const char* op, at::IntArrayRef sizes, at::ScalarType dtype,
                           at::Device device, at::MemoryFormat format) {
  at::Tensor tensor = allocate(op, sizes, dtype, device);
  if (format != at::MemoryFormat::Contiguous)
    tensor.unsafeGetTensorImpl()->empty_tensor_restride(format);
  return tensor;
}

// Tensor.resize_, with any new CPU memory from the same source as `allocate`'s.
void resize_output(const at::Tensor& out, at::IntArrayRef sizes, at::MemoryFormat format);

// Whether the system would grant that much host memory in one piece. Many small requests would
// each be granted, and the process killed when it came to use them.
bool has_room_for(double bytes);

// A contiguous copy of a CPU tensor on a GPU, made without waiting.
at::Tensor upload(const char* op, const at::Tensor& source, at::Device device);

// The bytes from the first element to the end of the last. The tensor must have elements, and must
// have passed check_readable.
[[gnu::flatten]] inline int64_t span_bytes(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  return storage_needed(impl) - impl.storage_offset() * impl.dtype().itemsize();
}

// Overlap is judged by addresses and not by storages, since two storages can share NumPy memory.
struct AddressRange {
  uintptr_t begin, end;

  AddressRange(const void* first, int64_t bytes)
      : begin(reinterpret_cast<uintptr_t>(first)), end(begin + bytes) {}
  [[gnu::flatten]] explicit AddressRange(const at::Tensor& tensor)
      : AddressRange(tensor.const_data_ptr(), span_bytes(tensor)) {}

  bool overlaps(const AddressRange& other) const { return begin < other.end && other.begin < end; }
};

// The lazy bits mark a tensor as the conjugate or the negative of what its memory holds.
inline bool has_lazy_bits(const at::Tensor& tensor) {
  return tensor.is_conj() || tensor.is_neg();
}

// Whether raw bytes mean the same in both tensors.
inline bool same_encoding(const at::Tensor& a, const at::Tensor& b) {
  return a.dtype() == b.dtype() && a.is_conj() == b.is_conj() && a.is_neg() == b.is_neg();
}

// Tensor.copy_, but a negative bit is resolved before a cast: after it, an integer 0 would be -0.0.
void copy_values(const at::Tensor& destination, const at::Tensor& source);

// A contiguous copy of `source` with the dtype and the lazy conjugate and negative bits of `model`.
at::Tensor copy_encoded_like(const char* op, const at::Tensor& source, const at::Tensor& model);

// Turns raw bytes copied from `source` into the values that its lazy bits make of them.
void apply_lazy_bits(const at::Tensor& source, const at::Tensor& copied);

}  // namespace ext
