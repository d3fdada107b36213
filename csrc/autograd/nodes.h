// Adds backward nodes to the autograd graph.
//
// The nodes are PyTorch's own or derive from them. That costs far less per call than a
// torch::autograd::Function, and hooks, torch.func and compiled autograd treat them as built-in.
#pragma once

#include <torch/csrc/autograd/VariableTypeUtils.h>
#include <torch/csrc/autograd/generated/Functions.h>

#include <memory>
#include <type_traits>

namespace ext::autograd {

namespace generated = torch::autograd::generated;

// A node whose gradients flow to `inputs`. Older torch versions hold nodes by shared_ptr, and
// newer ones by intrusive_ptr.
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

// Makes `node` the grad_fn of `outputs`.
template <class Node, class Outputs>
void attach(const Node& node, const Outputs& outputs) {
  torch::autograd::set_history(outputs, node);
#if __has_include(<ATen/NodeCreationHooks.h>)  // torch 2.14 and later
  torch::autograd::fire_node_creation_hooks(node);
#endif
}

}  // namespace ext::autograd
