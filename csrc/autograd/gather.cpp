// Backward and forward-mode gradients of the operators that read slots. Each is linear, so its
// output's tangent is the operator applied to the input's tangent. array_gather and
// _array_gather_backward are each other's backward, and array_read is a gather of one slot.
#include "autograd/rule_node.h"
#include "autograd/rules.h"
#include "ops/support/registration.h"

namespace ext::autograd::gather {
namespace {

using at::Tensor;
using c10::DispatchKeySet;
using ops::array::read;
using ops::array::read_rows;
using ops::gather::gather;

constexpr auto kSumSlots = ops::gather::backward;

// Every rule saves the index, the input's size along the dim, the dim, and assume_unique.
struct GatherRule {
  static constexpr const char* kName = "ArrayGatherBackward";

  static variable_list backward(const Tensor& grad, const Saved& saved) {
    return {ops::handle<kSumSlots>().call(grad, saved.tensors[0], saved.sizes[0], saved.options[0],
                                          saved.options[1] != 0)};
  }
};

struct SumRule {
  static constexpr const char* kName = "ArrayGatherBackwardBackward";

  static variable_list backward(const Tensor& grad, const Saved& saved) {
    return {ops::handle<gather>().call(grad, saved.tensors[0], saved.options[0], "drop",
                                       saved.options[1] != 0)};
  }
};

template <bool kPerRow>
struct ReadRule {
  static constexpr const char* kName = kPerRow ? "ArrayReadRowsBackward" : "ArrayReadBackward";

  static variable_list backward(const Tensor& grad, Saved saved) {
    Tensor& index = saved.tensors[0];
    index = kPerRow ? index.unsqueeze(1) : index.reshape({1});
    return GatherRule::backward(grad.unsqueeze(saved.options[0]), saved);
  }
};

// Runs kFunction(input, index, rest...), and gives its result a gradient and a tangent.
template <auto kFunction, class Rule, class... Rest>
Tensor differentiate(DispatchKeySet keys, int64_t dim, bool unique, const Tensor& input,
                     const Tensor& index, const Rest&... rest) {
  Tensor result = below_autograd<kFunction>(keys, input, index, rest...);
  if (!has_autograd_state(input)) return result;
  if (needs_grad(input)) {
    const int64_t slot_dim = dim < 0 ? dim + input.dim() : dim;
    attach_rule<Rule>(input, result, {{index}, {input.sym_size(slot_dim)}, {slot_dim, unique}});
  }
  if (has_tangent(input)) {
    const Tensor tangent =
        ops::handle<kFunction>().call(input._fw_grad(kForwardLevel), index, rest...);
    result._set_fw_grad(tangent, kForwardLevel, /*is_inplace_op=*/false);
  }
  return result;
}

Tensor gather_with_gradients(DispatchKeySet keys, const Tensor& array, const Tensor& index,
                             int64_t dim, std::string_view out_of_range, bool assume_unique) {
  return differentiate<gather, GatherRule>(keys, dim, assume_unique, array, index, dim,
                                           out_of_range, assume_unique);
}

Tensor sum_with_gradients(DispatchKeySet keys, const Tensor& grad, const Tensor& index,
                          c10::SymInt slots, int64_t dim, bool assume_unique) {
  return differentiate<kSumSlots, SumRule>(keys, dim, assume_unique, grad, index, slots, dim,
                                           assume_unique);
}

template <auto kRead, bool kPerRow>
Tensor read_with_gradients(DispatchKeySet keys, const Tensor& array, const Tensor& index,
                           int64_t dim, std::string_view out_of_range) {
  return differentiate<kRead, ReadRule<kPerRow>>(keys, dim, /*unique=*/true, array, index, dim,
                                                 out_of_range);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(ext, library) {
  constexpr auto kKey = c10::DispatchKey::Autograd;
  ops::implement_at<gather, gather_with_gradients>(library, kKey);
  ops::implement_at<kSumSlots, sum_with_gradients>(library, kKey);
  ops::implement_at<read, read_with_gradients<read, false>>(library, kKey);
  ops::implement_at<read_rows, read_with_gradients<read_rows, true>>(library, kKey);
}

}  // namespace ext::autograd::gather
