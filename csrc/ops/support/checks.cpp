#include "ops/support/checks.h"

#include "ops/support/overlap.h"

namespace ext {
namespace {

// Not inlined, so that check_readable can be flattened.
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

// Every tensor argument comes through here, so torch's accessors are inlined for plain tensors.
[[gnu::flatten]] void check_readable(const char* op, ArgName arg, const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  if (is_plain(tensor) && (kHasCuda || impl.is_cpu()) && fits_its_storage(impl)) return;
  check_readable_in_full(op, arg, tensor);
}

void check_writable(const char* op, ArgName arg, const at::Tensor& tensor) {
  check_readable(op, arg, tensor);
  if (tensor.is_non_overlapping_and_dense()) return;
  const auto refusal = overlap_refusal(tensor.sizes(), tensor.strides());
  TORCH_CHECK(!refusal, op, ": ", arg, " ", *refusal);
}

}  // namespace ext
