// The gradients and tangents of unbind and unbind_copy, and the tracking of unbind's views.
#include <c10/core/AutogradState.h>

#include <algorithm>
#include <vector>

#include "autograd/nodes.h"
#include "autograd/rules.h"
#include "ops/support/plain.h"
#include "ops/support/registration.h"

namespace ext::autograd::unbind {
namespace {

using at::Tensor;
using c10::DispatchKeySet;
using ops::unbind::make_slices;
using ops::unbind::unbind;
using ops::unbind::unbind_copy;
using ops::unbind::unbind_decomposed;
using torch::autograd::CreationMeta;
using torch::autograd::variable_list;

// PyTorch's backward node for unbind, except that it uses our stack if the gradients are plain
// tensors.
template <class Stock>
struct UnbindBackward : Stock {
  // Node::add_input_metadata is noexcept, so running out of memory in it would abort the process.
  void reserve_slices(size_t count) { this->input_metadata_.reserve(count); }

  variable_list apply(variable_list&& grads) override {
    const auto first_plain = std::find_if(grads.begin(), grads.end(), is_plain);
    const auto suits_our_stack = [](const Tensor& grad) {
      return !grad.defined() || (is_plain(grad) && has_kernels(grad.device()));
    };
    if (first_plain == grads.end() || !std::all_of(grads.begin(), grads.end(), suits_our_stack)) {
      return Stock::apply(std::move(grads));
    }
    const Tensor model = *first_plain;
    Tensor zeros;
    for (Tensor& grad : grads) {
      if (grad.defined()) continue;
      if (!zeros.defined()) zeros = model.new_zeros({}).expand(model.sizes());
      grad = zeros;
    }
    return {ops::handle<ops::stack::stack>().call(grads, this->dim)};
  }
};

template <auto kFunction, class StockNode>
void attach_gradients(const Tensor& self, int64_t dim, const std::vector<Tensor>& slices) {
  if (needs_grad(self)) {
    const auto node = make_node<UnbindBackward<StockNode>>(self);
    node->dim = dim;
    node->reserve_slices(slices.size());
    attach(node, slices);
  }
  if (has_tangent(self)) {
    const std::vector<Tensor> tangents =
        ops::handle<kFunction>().call(self._fw_grad(kForwardLevel), dim);
    for (size_t i = 0; i < slices.size(); ++i) set_tangent(slices[i], tangents[i]);
  }
}

// A view that as_strided cannot rebuild needs a view function to replay it, and only ATen's views
// have one.
bool needs_replayable_views(const Tensor& self) {
  return !is_plain(self) || is_dispatch_mode_on() ||
         c10::AutogradState::get_tls_state().get_view_replay_enabled();
}

std::vector<Tensor> unbind_with_gradients(DispatchKeySet keys, const Tensor& self, int64_t dim) {
  if (needs_replayable_views(self)) return unbind_decomposed(self, dim);
  return make_slices(ops::kOperator<unbind>.name, self, dim, [&] {
    std::vector<Tensor> views = below_autograd<unbind, /*kNeedsTracking=*/true>(keys, self, dim);
    attach_gradients<unbind, generated::UnbindBackward0>(self, dim, views);
    return views;
  });
}

std::vector<Tensor> track_unbind(DispatchKeySet keys, const Tensor& self, int64_t dim) {
  if (needs_replayable_views(self)) return unbind_decomposed(self, dim);
  CreationMeta creation = CreationMeta::MULTI_OUTPUT_NODE;
  if (!c10::GradMode::is_enabled()) creation = CreationMeta::NO_GRAD_MODE;
  if (c10::InferenceMode::is_enabled()) creation = CreationMeta::INFERENCE_MODE;
  return make_slices(ops::kOperator<unbind>.name, self, dim, [&] {
    std::vector<Tensor> views = below_tracking<unbind>(keys, self, dim);
    for (const Tensor& view : views) {
      torch::autograd::as_view(self, view, /*is_bw_differentiable=*/true,
                               /*is_fw_differentiable=*/true, nullptr, nullptr, creation);
    }
    return views;
  });
}

std::vector<Tensor> unbind_copy_with_gradients(DispatchKeySet keys, const Tensor& self,
                                               int64_t dim) {
  return make_slices(ops::kOperator<unbind_copy>.name, self, dim, [&] {
    std::vector<Tensor> copies = below_autograd<unbind_copy>(keys, self, dim);
    attach_gradients<unbind_copy, generated::UnbindBackward0_copy>(self, dim, copies);
    return copies;
  });
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(ext, library) {
  using enum c10::DispatchKey;
  ops::implement_at<unbind, unbind_with_gradients>(library, Autograd);
  ops::implement_at<unbind, track_unbind>(library, ADInplaceOrView);
  ops::implement_at<unbind_copy, unbind_copy_with_gradients>(library, Autograd);
}

}  // namespace ext::autograd::unbind
