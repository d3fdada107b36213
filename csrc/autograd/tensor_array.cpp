// The autograd kernels of _array_record, which has no derivative. non_differentiable.cpp cannot
// generate them, because errors about `array` and `value` must name array_write, and a row of the
// table gives all of an operator's errors the same name.
#include "autograd/rules.h"
#include "ops/support/registration.h"

namespace ext::autograd::tensor_array {
namespace {

using at::Tensor;
using ops::tensor_array::record;

constexpr const char* kWriteOp = ops::kOperator<ops::array::write>.name;

void record_without_gradients(c10::DispatchKeySet keys, Tensor& array, Tensor& length,
                              const Tensor& index, const Tensor& value) {
  check_no_gradient(kWriteOp, "array", array);
  check_no_gradient(kWriteOp, "value", value);
  below_autograd<record>(keys, array, length, index, value);
}

void record_and_bump_versions(c10::DispatchKeySet keys, Tensor& array, Tensor& length,
                              const Tensor& index, const Tensor& value) {
  check_can_bump_version(ops::kOperator<record>.name, "length", length);
  check_can_bump_version(kWriteOp, "array", array);
  below_tracking<record>(keys, array, length, index, value);
  bump_version(array);
  bump_version(length);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(ext, library) {
  ops::implement_at<record, record_without_gradients>(library, c10::DispatchKey::Autograd);
  ops::implement_at<record, record_and_bump_versions>(library, c10::DispatchKey::ADInplaceOrView);
}

}  // namespace ext::autograd::tensor_array
