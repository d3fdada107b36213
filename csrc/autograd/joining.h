// The autograd kernel that stack and cat share.
#pragma once

#include <algorithm>

#include "autograd/nodes.h"
#include "autograd/rules.h"

namespace ext::autograd {

// `Node` is the backward node of the matching ATen operator. `options` are the arguments after
// `dim`.
template <auto kFunction, class Node, class... Options>
at::Tensor join_with_gradients(c10::DispatchKeySet keys, at::TensorList tensors, int64_t dim,
                               Options... options) {
  at::Tensor result = below_autograd<kFunction>(keys, tensors, dim, options...);
  if (!any_has_autograd_state(tensors)) return result;
  if (!torch::autograd::isDifferentiableType(result.scalar_type())) return result;

  if (std::ranges::any_of(tensors, needs_grad)) {
    const auto node = make_node<Node>(tensors);
    node->dim = dim < 0 ? dim + result.dim() : dim;
    node->tensors_size_ = tensors.size();
    node->tensors_args_scalartypes.reserve(tensors.size());
    for (const at::Tensor& tensor : tensors) {
      node->tensors_args_scalartypes.push_back(tensor.scalar_type());
      if constexpr (requires { node->tensors_args_sizes_symint; }) {
        node->tensors_args_sizes_symint.push_back(tensor.sym_sizes().vec());
      }
    }
    attach(node, result);
  }
  if (std::ranges::any_of(tensors, has_tangent)) {
    set_tangent(result, ops::handle<kFunction>().call(tangents_or_zeros(tensors), dim, options...));
  }
  return result;
}

}  // namespace ext::autograd
