// The gradients and tangents of the padding operators. Each is linear apart from its fill value, so
// derivatives use a fill of 0. to_padded and _from_padded are each other's backward.
#include <algorithm>
#include <vector>

#include "autograd/rule_node.h"
#include "autograd/rules.h"
#include "ops/support/registration.h"

namespace ext::autograd::padding {
namespace {

using at::Tensor;
using namespace ops::padding;

// Every node here saves `side` as its first option.
std::string_view side_of(const Saved& saved) {
  return saved.options[0] ? "left" : "right";
}

Tensor pad_with_zeros(const Tensor& values, const Tensor& offsets, const c10::SymInt& length,
                      std::string_view side) {
  return std::get<0>(ops::handle<to_padded>().call(values, offsets, 0, length, side, "drop"));
}

Tensor pack_at(const Tensor& padded, const Tensor& offsets, const c10::SymInt& size,
               std::string_view side) {
  return ops::handle<from_padded>().call(padded, offsets, size, side);
}

// These two nodes save the offsets, and the one size of their input that the gradient's shape does
// not give: the number of packed values, or the padded length.
struct ToPaddedBackward {
  static constexpr const char* kName = "ToPaddedBackward";

  static variable_list backward(const Tensor& grad, const Saved& saved) {
    return {pack_at(grad, saved.tensors[0], saved.sizes[0], side_of(saved))};
  }
};

struct ToPackedBackward {
  static constexpr const char* kName = "ToPackedBackward";

  static variable_list backward(const Tensor& grad, const Saved& saved) {
    return {pad_with_zeros(grad, saved.tensors[0], saved.sizes[0], side_of(saved))};
  }
};

// The saved options are the side, whether each input is complex, and the padded dims. The saved
// sizes are those of each input along the padded dims.
struct StackPaddedBackward {
  static constexpr const char* kName = "StackPaddedBackward";

  // This uses one unbind, since a select per input would make the double backward take quadratic
  // time.
  static variable_list backward(const Tensor& grad, const Saved& saved) {
    variable_list grads = grad.unbind(0);
    const at::IntArrayRef dims = at::IntArrayRef(saved.options).slice(1 + grads.size());
    auto size = saved.sizes.begin();
    for (size_t i = 0; i < grads.size(); ++i) {
      Tensor& part = grads[i];
      for (const int64_t dim : dims) {
        part = part.narrow_symint(dim, saved.options[0] ? part.sym_size(dim) - *size : 0, *size);
        ++size;
      }
      if (part.is_complex() && !saved.options[1 + i]) part = at::real(part);
    }
    return grads;
  }
};

void differentiate_packing(const Tensor& padded, const Tensor& offsets, std::string_view side,
                           const Tensor& values) {
  if (needs_grad(padded)) {
    attach_rule<ToPackedBackward>(padded, values,
                                  {{offsets}, {padded.sym_size(1)}, {side == "left"}});
  }
  if (has_tangent(padded)) {
    set_tangent(values, pack_at(padded._fw_grad(kForwardLevel), offsets, values.sym_size(0), side));
  }
}

TensorPair to_padded_with_gradients(c10::DispatchKeySet keys, const Tensor& values,
                                    const Tensor& offsets, const at::Scalar& fill,
                                    std::optional<c10::SymInt> length, std::string_view side,
                                    std::string_view on_overflow) {
  TensorPair result =
      below_autograd<to_padded>(keys, values, offsets, fill, std::move(length), side, on_overflow);
  const Tensor& padded = std::get<0>(result);
  if (needs_grad(values)) {
    attach_rule<ToPaddedBackward>(values, padded,
                                  {{offsets}, {values.sym_size(0)}, {side == "left"}});
  }
  if (has_tangent(values)) {
    set_tangent(padded,
                pad_with_zeros(values._fw_grad(kForwardLevel), offsets, padded.sym_size(1), side));
  }
  return result;
}

TensorPair to_packed_with_gradients(c10::DispatchKeySet keys, const Tensor& padded,
                                    const Tensor& lengths, std::optional<c10::SymInt> output_size,
                                    std::string_view side) {
  TensorPair result =
      below_autograd<to_packed>(keys, padded, lengths, std::move(output_size), side);
  differentiate_packing(padded, std::get<1>(result), side, std::get<0>(result));
  return result;
}

Tensor from_padded_with_gradients(c10::DispatchKeySet keys, const Tensor& padded,
                                  const Tensor& offsets, c10::SymInt size, std::string_view side) {
  Tensor values = below_autograd<from_padded>(keys, padded, offsets, std::move(size), side);
  differentiate_packing(padded, offsets, side, values);
  return values;
}

Saved save_parts(at::TensorList tensors, at::IntArrayRef dims, std::string_view side) {
  Saved saved{.options = {side == "left"}};
  for (const Tensor& tensor : tensors) {
    saved.options.push_back(tensor.is_complex());
    for (const int64_t dim : dims) saved.sizes.push_back(tensor.sym_size(dim));
  }
  saved.options.insert(saved.options.end(), dims.begin(), dims.end());
  return saved;
}

TensorPair stack_padded_with_gradients(c10::DispatchKeySet keys, at::TensorList tensors,
                                       const at::Scalar& fill, at::IntArrayRef dims,
                                       at::OptionalSymIntArrayRef length, c10::SymInt multiple_of,
                                       std::string_view side) {
  TensorPair result =
      below_autograd<stack_padded>(keys, tensors, fill, dims, length, multiple_of, side);
  if (!any_has_autograd_state(tensors)) return result;
  const Tensor& padded = std::get<0>(result);
  // The result has an integer dtype if all the floating-point inputs are empty.
  if (!torch::autograd::isDifferentiableType(padded.scalar_type())) return result;
  if (std::ranges::any_of(tensors, needs_grad)) {
    attach_rule<StackPaddedBackward>(tensors, padded, save_parts(tensors, dims, side));
  }
  if (std::ranges::any_of(tensors, has_tangent)) {
    const std::vector<Tensor> tangents = tangents_or_zeros(tensors);
    set_tangent(padded, std::get<0>(ops::handle<stack_padded>().call(tangents, 0, dims, length,
                                                                     multiple_of, side)));
  }
  return result;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(ext, library) {
  constexpr c10::DispatchKey kKey = c10::DispatchKey::Autograd;
  ops::implement_at<stack_padded, stack_padded_with_gradients>(library, kKey);
  ops::implement_at<to_padded, to_padded_with_gradients>(library, kKey);
  ops::implement_at<to_packed, to_packed_with_gradients>(library, kKey);
  ops::implement_at<from_padded, from_padded_with_gradients>(library, kKey);
}

}  // namespace ext::autograd::padding
