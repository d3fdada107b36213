// The gradient and the tangent of stack.
#include <algorithm>
#include <vector>

#include "autograd/nodes.h"
#include "autograd/rules.h"
#include "ops/support/registration.h"

namespace ext::autograd::stack {
namespace {

using at::Tensor;
using ops::stack::stack;

Tensor stack_tangents(at::TensorList tensors, int64_t dim) {
  std::vector<Tensor> tangents;
  for (const Tensor& tensor : tensors) {
    tangents.push_back(has_tangent(tensor) ? tensor._fw_grad(kForwardLevel)
                                           : at::zeros_like(tensor));
  }
  return ops::handle<stack>().call(tangents, dim);
}

Tensor stack_with_gradients(c10::DispatchKeySet keys, at::TensorList tensors, int64_t dim) {
  Tensor result = below_autograd<stack>(keys, tensors, dim);
  // A lambda is inlined, where a function pointer would be called for each input.
  const auto has_state = [](const Tensor& tensor) { return has_autograd_state(tensor); };
  if (std::none_of(tensors.begin(), tensors.end(), has_state)) return result;
  if (std::any_of(tensors.begin(), tensors.end(), needs_grad)) {
    const auto node = make_node<generated::StackBackward0>(tensors);
    node->dim = dim < 0 ? dim + result.dim() : dim;
    node->tensors_size_ = tensors.size();
    node->tensors_args_scalartypes.reserve(tensors.size());
    for (const Tensor& tensor : tensors) {
      node->tensors_args_scalartypes.push_back(tensor.scalar_type());
    }
    attach(node, result);
  }
  if (std::any_of(tensors.begin(), tensors.end(), has_tangent)) {
    result._set_fw_grad(stack_tangents(tensors, dim), kForwardLevel, /*is_inplace_op=*/false);
  }
  return result;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(ext, library) {
  ops::implement_at<stack, stack_with_gradients>(library, c10::DispatchKey::Autograd);
}

}  // namespace ext::autograd::stack
