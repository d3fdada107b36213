// A backward node for operators that none of PyTorch's generated nodes fits.
//
// A torch::autograd::Function would be simpler, but torch.func rejects those written in C++.
#pragma once

#include <torch/csrc/dynamo/compiled_autograd.h>

#include <string>
#include <vector>

#include "autograd/nodes.h"

namespace ext::autograd {

using torch::autograd::variable_list;

// What a backward pass needs from the forward one.
struct Saved {
  variable_list tensors;           // inputs that have no gradient, such as an index
  std::vector<c10::SymInt> sizes;  // may change between calls of one compiled graph
  std::vector<int64_t> options;    // constants of a compiled graph
};

// `Rule` has a `kName`, and a `static variable_list backward(const Tensor& grad, const Saved&)`
// that gives a gradient for each input. It must use only differentiable operators, through the
// dispatcher, so that it can itself be differentiated, batched and traced.
template <class Rule>
class RuleNode : public torch::autograd::TraceableFunction {
 public:
  void save(Saved saved) {
    for (const at::Tensor& tensor : saved.tensors) tensors_.emplace_back(tensor, false);
    sizes_ = std::move(saved.sizes);
    options_ = std::move(saved.options);
  }

  std::string name() const override { return Rule::kName; }

  variable_list apply(variable_list&& grads) override {
    const std::lock_guard lock(mutex_);
    if (!grads[0].defined()) return variable_list(num_outputs());
    return Rule::backward(grads[0], {unpack_tensors(), sizes_, options_});
  }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    for (torch::autograd::SavedVariable& tensor : tensors_) tensor.reset_data();
  }

  // Compiled autograd calls these two methods.
  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& args) const override {
    args.collect(tensors_, /*is_output=*/false);
    args.collect(sizes_);
    args.collect(options_);
  }

  variable_list apply_with_saved(const variable_list& grads,
                                 torch::dynamo::autograd::SwapSavedVariables& swap) override {
    namespace compiled = torch::dynamo::autograd;
    if (!grads[0].defined()) return variable_list(num_outputs());
    swap.before(tensors_);
    swap.before(sizes_);
    compiled::PackedArgs packed;
    packed.pack(unpack_tensors());
    packed.pack(sizes_);
    packed.pack(options_);
    const auto& compiler = compiled::getPyCompilerInterface();
    const std::string bound =
        compiler->bind_function(swap.get_py_compiler(), name(), apply_packed,
                                {compiled::IValuePacker<variable_list>::packed_type(),
                                 compiled::IValuePacker<std::vector<c10::SymInt>>::packed_type(),
                                 compiled::IValuePacker<std::vector<int64_t>>::packed_type()},
                                /*is_custom_function=*/true, /*is_traceable=*/true);
    const auto metadata = compiled::get_input_metadata(next_edges());
    variable_list results = compiler->call_function(
        swap.get_py_compiler(), "apply_functional", bound, grads, std::move(packed).vec(),
        compiled::IValuePacker<std::remove_const_t<decltype(metadata)>>::pack(metadata));
    swap.after(tensors_);
    swap.after(sizes_);
    return results;
  }

 private:
  static variable_list apply_packed(const variable_list& grads,
                                    const std::vector<c10::IValue>& values) {
    torch::dynamo::autograd::PackedArgs packed(values);
    // The elements of a braced list are evaluated in order.
    return Rule::backward(
        grads[0], {packed.unpack<variable_list>(), packed.unpack<std::vector<c10::SymInt>>(),
                   packed.unpack<std::vector<int64_t>>()});
  }

  variable_list unpack_tensors() const {
    variable_list tensors;
    for (const torch::autograd::SavedVariable& each : tensors_) tensors.push_back(each.unpack());
    return tensors;
  }

  std::vector<torch::autograd::SavedVariable> tensors_;
  std::vector<c10::SymInt> sizes_;
  std::vector<int64_t> options_;
};

// Gives `result` a grad_fn that runs `Rule` and passes its gradients to `inputs`.
template <class Rule, class Inputs>
void attach_rule(const Inputs& inputs, const at::Tensor& result, Saved saved) {
  const auto node = make_node<RuleNode<Rule>>(inputs);
  node->save(std::move(saved));
  attach(node, result);
}

}  // namespace ext::autograd
