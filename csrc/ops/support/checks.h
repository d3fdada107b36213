// Argument checks that several operators share. `op` is the operator's qualified name, which starts
// each message. The meta kernels in Python raise the same errors.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <ostream>
#include <string>
#include <string_view>

#include "common/export.h"
#include "ops/support/device.h"
#include "ops/support/plain.h"

namespace ext {

// The name of an argument, or of one element of a list, as in `tensors[3]`. It is formatted only
// when a check fails.
struct ArgName {
  const char* name;
  int64_t position = -1;

  ArgName(const char* name, int64_t position = -1) : name(name), position(position) {}
};

std::ostream& operator<<(std::ostream& stream, ArgName arg);

// The dtype's name in Python, without "torch.".
std::string dtype_name(at::ScalarType dtype);

// Raises for an undefined, sparse, nested or quantized tensor.
inline void check_dense(const char* op, ArgName arg, const at::Tensor& tensor) {
  if (is_plain(tensor)) return;
  TORCH_CHECK(tensor.defined(), op, ": ", arg, " is None; it must be a tensor");
  TORCH_CHECK(tensor.layout() == at::kStrided && !tensor.is_quantized() && !tensor.is_nested(), op,
              ": ", arg, " is ",
              tensor.is_quantized() ? "quantized" : (tensor.is_nested() ? "nested" : "not strided"),
              "; it must be a dense tensor");
}

// Runs check_dense. Also raises if the device has no kernels, or if the tensor's storage is too
// small because it was freed or shrunk, as FSDP does.
EXT_EXPORT void check_readable(const char* op, ArgName arg, const at::Tensor& tensor);

// The bytes from the start of the storage to the end of the last element. The tensor must have
// elements. A failed `set_` can leave any offset and strides behind, so overflow is possible; the
// result is then UINT64_MAX.
inline uint64_t storage_needed(const c10::TensorImpl& impl) {
  uint64_t end = impl.numel();
  bool overflows = false;
  if (!impl.is_contiguous()) {
    const at::IntArrayRef sizes = impl.sizes(), strides = impl.strides();
    end = 1;
    for (size_t d = 0; d < sizes.size(); ++d) {
      uint64_t reach;
      overflows |= __builtin_mul_overflow(sizes[d] - 1, strides[d], &reach);
      overflows |= __builtin_add_overflow(end, reach, &end);
    }
  }
  overflows |= __builtin_add_overflow(end, static_cast<uint64_t>(impl.storage_offset()), &end);
  overflows |= __builtin_mul_overflow(end, impl.dtype().itemsize(), &end);
  return overflows ? UINT64_MAX : end;
}

inline bool fits_its_storage(const c10::TensorImpl& impl) {
  return impl.unsafe_storage() && storage_needed(impl) <= impl.unsafe_storage().nbytes();
}

// Runs check_readable. Also raises if two of the tensor's elements share memory.
void check_writable(const char* op, ArgName arg, const at::Tensor& tensor);

inline void check_same_device(const char* op, ArgName arg, const at::Tensor& tensor,
                              ArgName model_arg, const at::Tensor& model) {
  TORCH_CHECK(tensor.device() == model.device(), op, ": ", arg, " is on ", tensor.device(),
              "; it must be on ", model.device(), ", like ", model_arg);
}

inline void check_has_kernel(const char* op, at::Device device) {
  TORCH_CHECK(has_kernels(device), op, ": there is no kernel for device ", device,
              device.is_cuda()
                  ? ", because this build has only CPU kernels. To get them, use a "
                    "CUDA build of torch, install the CUDA toolkit of the same major "
                    "version, and import again; `python -m torch_ext` says what is missing"
                  : "; it must be cpu, cuda, mps, xpu, hpu, mtia or a PrivateUse1 backend");
}

// Checks that `dim` is valid for `rank` dims, and returns its non-negative form.
inline int64_t wrap_dim(const char* op, int64_t dim, int64_t rank) {
  TORCH_CHECK_INDEX(rank > 0, op, ": dim is ", dim, ", but a 0-dim tensor has no dims");
  TORCH_CHECK_INDEX(-rank <= dim && dim < rank, op, ": dim is ", dim, ", outside [", -rank, ", ",
                    rank, ")");
  return dim < 0 ? dim + rank : dim;
}

// Returns the value of a `SymInt?` argument that is a size, and raises if it is negative.
inline std::optional<int64_t> check_optional_size(const char* op, const char* name,
                                                  const std::optional<c10::SymInt>& asked) {
  if (!asked) return std::nullopt;
  const int64_t size = asked->expect_int();
  TORCH_CHECK(size >= 0, op, ": ", name, " is ", size, "; it must not be negative");
  return size;
}

// Parses an option such as `out_of_range`: true for "drop", and false for "error".
inline bool parse_drop(const char* op, const char* name, std::string_view option) {
  const bool drop = option == "drop";
  TORCH_CHECK_VALUE(drop || option == "error", op, ": ", name, " is '", option,
                    "'; it must be 'error' or 'drop'");
  return drop;
}

}  // namespace ext
