#include "ops/support/checks.h"

#include "ops/support/overlap.h"

namespace ext {
namespace {

// The slow path. It is not inlined, so that flattening check_readable does not pull it in.
[[gnu::noinline]] void check_readable_in_full(const char* op, ArgName arg,
                                              const at::Tensor& tensor) {
  check_dense(op, arg, tensor);
  check_has_kernel(op, tensor.device());
  if (tensor.numel() == 0) return;
  const uint64_t needed = storage_needed(*tensor.unsafeGetTensorImpl());
  const size_t available = tensor.has_storage() ? tensor.storage().nbytes() : 0;
  TORCH_CHECK(needed <= available, op, ": ", arg, " needs ", needed,
              " bytes of storage, but its storage has ", available);
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, ArgName arg) {
  stream << arg.name;
  return arg.position < 0 ? stream : stream << '[' << arg.position << ']';
}

std::string dtype_name(at::ScalarType dtype) {
  return std::string(c10::getDtypeNames(dtype).first);
}

// Every tensor argument passes through here, so the fast path is flattened to inline torch's
// accessors.
[[gnu::flatten]] void check_readable(const char* op, ArgName arg, const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  if (is_plain(tensor) && (kHasCuda || impl.is_cpu()) && fits_its_storage(impl)) return;
  check_readable_in_full(op, arg, tensor);
}

void check_writable(const char* op, ArgName arg, const at::Tensor& tensor) {
  check_readable(op, arg, tensor);
  if (tensor.is_non_overlapping_and_dense()) return;
  const auto reason = overlap_error(tensor.sizes(), tensor.strides());
  TORCH_CHECK(!reason, op, ": ", arg, " ", *reason);
}

}  // namespace ext
