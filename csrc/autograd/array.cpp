// _array_record has no derivative either, but its errors about the array and the value name
// array_write, which the table cannot say.
#include "autograd/rules.h"
#include "ops/support/registration.h"

namespace ext::autograd::array {
namespace {

using at::Tensor;
using ops::array::record;

constexpr const char* kWriteOp = ops::kOperator<ops::array::write>.name;

void refuse_record_gradients(c10::DispatchKeySet keys, Tensor& array, Tensor& length,
                             const Tensor& index, const Tensor& value) {
  check_no_gradient(kWriteOp, "array", array);
  check_no_gradient(kWriteOp, "value", value);
  below_autograd<record>(keys, array, length, index, value);
}

void track_record(c10::DispatchKeySet keys, Tensor& array, Tensor& length, const Tensor& index,
                  const Tensor& value) {
  check_can_bump_version(ops::kOperator<record>.name, "length", length);
  check_can_bump_version(kWriteOp, "array", array);
  below_tracking<record>(keys, array, length, index, value);
  bump_version(array);
  bump_version(length);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(ext, library) {
  ops::implement_at<record, refuse_record_gradients>(library, c10::DispatchKey::Autograd);
  ops::implement_at<record, track_record>(library, c10::DispatchKey::ADInplaceOrView);
}

}  // namespace ext::autograd::array
