#include "ops/support/checks.h"

#include "ops/support/overlap.h"

namespace ext {

std::ostream& operator<<(std::ostream& stream, Arg arg) {
  stream << arg.name;
  return arg.position < 0 ? stream : stream << '[' << arg.position << ']';
}

std::string dtype_name(at::ScalarType dtype) {
  return std::string(c10::getDtypeNames(dtype).first);
}

void check_readable(const char* op, Arg arg, const at::Tensor& tensor) {
  if (is_plainly_readable(tensor)) return;
  check_dense(op, arg, tensor);
  check_has_kernel(op, tensor.device());
  if (tensor.numel() == 0) return;
  const uint64_t needed = storage_needed(*tensor.unsafeGetTensorImpl());
  const size_t held = tensor.has_storage() ? tensor.storage().nbytes() : 0;
  TORCH_CHECK(needed <= held, op, ": ", arg, " needs ", needed,
              " bytes of storage, but its storage has ", held);
}

void check_writable(const char* op, Arg arg, const at::Tensor& tensor) {
  check_readable(op, arg, tensor);
  if (tensor.is_non_overlapping_and_dense()) return;
  const auto refusal = overlap_refusal(tensor.sizes(), tensor.strides());
  TORCH_CHECK(!refusal, op, ": ", arg, " ", *refusal);
}

}  // namespace ext
