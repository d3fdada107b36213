// Gradients of stack, unbind and unbind_copy, and the tracking of unbind's views.
//
// The graph nodes are PyTorch's own or derive from them. That costs far less per call than a
// torch::autograd::Function, and makes every consumer of the graph treat them as it treats stock.
#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/VariableTypeUtils.h>
#include <torch/csrc/autograd/generated/Functions.h>
#include <torch/library.h>

#include <algorithm>

#include "autograd/rules.h"
#include "ops/support/plain.h"
#include "ops/support/slice_memory.h"
#include "ops/unbind.h"

namespace ext::autograd {
namespace {

using namespace handles;
using c10::DispatchKeySet;
using torch::autograd::CreationMeta;
using torch::autograd::variable_list;
namespace generated = torch::autograd::generated;

// Older torch versions hold nodes by shared_ptr, and newer ones by intrusive_ptr.
template <class Node, class Inputs>
auto make_node(const Inputs& inputs) {
  const auto node = [] {
    if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Node>) {
      return c10::make_intrusive<Node>();
    } else {
      return std::shared_ptr<Node>(new Node(), [](Node* dead) { deleteNode(dead); });
    }
  }();
  node->set_next_edges(torch::autograd::collect_next_edges(inputs));
  return node;
}

template <class Node, class Outputs>
void attach(const Node& node, const Outputs& outputs) {
  torch::autograd::set_history(outputs, node);
#if __has_include(<ATen/NodeCreationHooks.h>)  // torch 2.14 and later
  torch::autograd::fire_node_creation_hooks(node);
#endif
}

// The stock node, with our stack in place of ATen's when the gradients are ordinary tensors.
template <class Stock>
struct UnbindBackward : Stock {
  // Adding a slice is noexcept, so running out of memory there would abort the process.
  void reserve_slices(size_t count) { this->input_metadata_.reserve(count); }

  variable_list apply(variable_list&& grads) override {
    const auto present = std::find_if(grads.begin(), grads.end(), is_plain);
    const auto is_ours = [](const Tensor& grad) {
      return !grad.defined() || (is_plain(grad) && has_kernels(grad.device()));
    };
    if (present == grads.end() || !std::all_of(grads.begin(), grads.end(), is_ours)) {
      return Stock::apply(std::move(grads));
    }
    const Tensor model = *present;
    Tensor zeros;
    for (Tensor& grad : grads) {
      if (grad.defined()) continue;
      if (!zeros.defined()) zeros = model.new_zeros({}).expand(model.sizes());
      grad = zeros;
    }
    return {typed<kStack>().call(grads, this->dim)};
  }
};

Tensor stack_tangents(at::TensorList tensors, int64_t dim) {
  std::vector<Tensor> tangents;
  for (const Tensor& tensor : tensors) {
    tangents.push_back(has_tangent(tensor) ? tensor._fw_grad(kForwardLevel)
                                           : at::zeros_like(tensor));
  }
  return typed<kStack>().call(tangents, dim);
}

Tensor stack(DispatchKeySet keys, at::TensorList tensors, int64_t dim) {
  Tensor result = below_autograd<kStack>(keys, tensors, dim);
  if (std::none_of(tensors.begin(), tensors.end(), has_autograd_state)) return result;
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

template <const auto& kHandle, class StockNode>
void attach_gradients(const Tensor& self, int64_t dim, const std::vector<Tensor>& slices) {
  if (needs_grad(self)) {
    const auto node = make_node<UnbindBackward<StockNode>>(self);
    node->dim = dim;
    node->reserve_slices(slices.size());
    attach(node, slices);
  }
  if (has_tangent(self)) {
    const std::vector<Tensor> tangents = typed<kHandle>().call(self._fw_grad(kForwardLevel), dim);
    for (size_t i = 0; i < slices.size(); ++i) {
      slices[i]._set_fw_grad(tangents[i], kForwardLevel, /*is_inplace_op=*/false);
    }
  }
}

// Views that as_strided cannot rebuild need a recipe for replay, which only ATen's views carry.
bool needs_replayable_views(const Tensor& self) {
  return !is_plain(self) || is_dispatch_mode_on() ||
         c10::AutogradState::get_tls_state().get_view_replay_enabled();
}

std::vector<Tensor> unbind(DispatchKeySet keys, const Tensor& self, int64_t dim) {
  if (needs_replayable_views(self)) return unbind_decomposed(self, dim);
  return list_slices(kUnbind.name, self, dim, [&] {
    std::vector<Tensor> views =
        below_autograd<kUnbind, at::AutoDispatchBelowAutograd>(keys, self, dim);
    attach_gradients<kUnbind, generated::UnbindBackward0>(self, dim, views);
    return views;
  });
}

std::vector<Tensor> track_unbind(DispatchKeySet keys, const Tensor& self, int64_t dim) {
  if (needs_replayable_views(self)) return unbind_decomposed(self, dim);
  CreationMeta creation = CreationMeta::MULTI_OUTPUT_NODE;
  if (!c10::GradMode::is_enabled()) creation = CreationMeta::NO_GRAD_MODE;
  if (c10::InferenceMode::is_enabled()) creation = CreationMeta::INFERENCE_MODE;
  return list_slices(kUnbind.name, self, dim, [&] {
    std::vector<Tensor> views = below_tracking<kUnbind>(keys, self, dim);
    for (const Tensor& view : views) {
      torch::autograd::as_view(self, view, /*is_bw_differentiable=*/true,
                               /*is_fw_differentiable=*/true, nullptr, nullptr, creation);
    }
    return views;
  });
}

std::vector<Tensor> unbind_copy(DispatchKeySet keys, const Tensor& self, int64_t dim) {
  return list_slices(kUnbindCopy.name, self, dim, [&] {
    std::vector<Tensor> copies = below_autograd<kUnbindCopy>(keys, self, dim);
    attach_gradients<kUnbindCopy, generated::UnbindBackward0_copy>(self, dim, copies);
    return copies;
  });
}

}  // namespace

TORCH_LIBRARY_IMPL(ext, Autograd, library) {
  library.impl("stack", TORCH_FN(stack));
  library.impl("unbind", TORCH_FN(unbind));
  library.impl("unbind_copy", TORCH_FN(unbind_copy));
}

TORCH_LIBRARY_IMPL(ext, ADInplaceOrView, library) {
  library.impl("unbind", TORCH_FN(track_unbind));
}

}  // namespace ext::autograd
