// Allocates outputs and temporaries, and tells where and how a tensor's elements are stored.
#pragma once

#include <ATen/core/Tensor.h>

#include "common/export.h"
#include "ops/support/checks.h"

namespace ext {

// Allocates a contiguous, uninitialised output. If that fails, the error names `op`.
EXT_EXPORT at::Tensor allocate(const char* op, at::IntArrayRef sizes, at::ScalarType dtype,
                               at::Device device);

// The same in a given memory format, which must suit the rank and must not be Preserve.
inline at::Tensor allocate(const char* op, at::IntArrayRef sizes, at::ScalarType dtype,
                           at::Device device, at::MemoryFormat format) {
  at::Tensor tensor = allocate(op, sizes, dtype, device);
  if (format != at::MemoryFormat::Contiguous)
    tensor.unsafeGetTensorImpl()->empty_tensor_restride(format);
  return tensor;
}

// Like Tensor.resize_, but new CPU memory comes from the output pool, as in `allocate`.
void resize_output(const at::Tensor& out, at::IntArrayRef sizes, at::MemoryFormat format);

// Whether the system would grant this much host memory as one allocation. Check it before making
// many small allocations: Linux would grant each of those, and kill the process once it used them.
bool has_room_for(double bytes);

// Copies a CPU tensor to a contiguous one on a GPU, without synchronizing.
at::Tensor upload(const char* op, const at::Tensor& source, at::Device device);

// The bytes from the first element to the end of the last. The tensor must have elements, and must
// have passed check_readable.
[[gnu::flatten]] inline int64_t span_bytes(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  return storage_needed(impl) - impl.storage_offset() * impl.dtype().itemsize();
}

// The addresses that a tensor spans. Overlap is tested by address and not by storage, since two
// storages can share memory, as they do when they come from one NumPy array.
struct AddressRange {
  uintptr_t begin, end;

  AddressRange(const void* first, int64_t bytes)
      : begin(reinterpret_cast<uintptr_t>(first)), end(begin + bytes) {}
  [[gnu::flatten]] explicit AddressRange(const at::Tensor& tensor)
      : AddressRange(tensor.const_data_ptr(), span_bytes(tensor)) {}

  bool overlaps(const AddressRange& other) const { return begin < other.end && other.begin < end; }
};

// Whether the conjugate or the negative bit is set. The tensor's values are then the conjugates or
// the negatives of what its memory holds.
inline bool has_conj_or_neg_bit(const at::Tensor& tensor) {
  return tensor.is_conj() || tensor.is_neg();
}

// Whether the tensors have the same dtype and the same conjugate and negative bits, so that a copy
// of raw bytes preserves the values.
inline bool same_encoding(const at::Tensor& a, const at::Tensor& b) {
  return a.dtype() == b.dtype() && a.is_conj() == b.is_conj() && a.is_neg() == b.is_neg();
}

// Like Tensor.copy_, but resolves the source's negative bit before a cast. Negating after the cast
// would turn an integer 0 into -0.0.
void copy_values(const at::Tensor& destination, const at::Tensor& source);

// A contiguous copy of `source`, with the dtype and the conjugate and negative bits of `model`.
at::Tensor copy_encoded_like(const char* op, const at::Tensor& source, const at::Tensor& model);

// Conjugates or negates `copied` in place, as the bits of `source` say. Call it after a copy of raw
// bytes from `source`.
void apply_conj_and_neg_bits(const at::Tensor& source, const at::Tensor& copied);

}  // namespace ext
