// The gradients and tangents of the padding operators. Each is linear apart from its fill value, so
// derivatives use a fill of 0. to_padded and _from_padded are each other's backward.
#include <ATen/ops/arange.h>

#include <algorithm>
#include <vector>

#include "autograd/rule_node.h"
#include "autograd/rules.h"
#include "ops/support/registration.h"

namespace ext::autograd::padding {
namespace {

using at::Tensor;
using namespace ops::padding;

// A node that needs `side` saves it as its first option.
std::string_view side_of(const Saved& saved) {
  return saved.options[0] ? "left" : "right";
}

Tensor pad_with_zeros(const Tensor& values, const Tensor& offsets, const c10::SymInt& length,
                      std::string_view side, bool keeps_last = false) {
  return std::get<0>(ops::handle<to_padded>().call(values, offsets, 0, length, side,
                                                   keeps_last ? "keep_last" : "drop"));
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

// The next two calls have no such inverse. Their backward runs the call on the positions of its
// input's items, counted from 1, which tells where each item of the result came from. A fill of 0
// then stands for no position.
Tensor count_from_one(const c10::SymInt& count, const Tensor& beside) {
  return at::arange(1, count + 1, at::TensorOptions(at::kLong).device(beside.device()));
}

Tensor return_to(const Tensor& grad, const Tensor& sources, const c10::SymInt& count) {
  return ops::handle<ops::gather::backward>().call(grad, sources.sub(1), count, 0,
                                                   /*assume_unique=*/true);
}

struct KeepLastBackward {
  static constexpr const char* kName = "ToPaddedKeepLastBackward";

  static variable_list backward(const Tensor& grad, const Saved& saved) {
    const c10::SymInt& size = saved.sizes[0];
    const Tensor sources = pad_with_zeros(count_from_one(size, grad), saved.tensors[0],
                                          grad.sym_size(1), side_of(saved), /*keeps_last=*/true);
    return {return_to(grad, sources, size)};
  }
};

Tensor pack_by_mask(const Tensor& padded, const Tensor& mask, const c10::SymInt& size) {
  return std::get<0>(ops::handle<to_packed>().call(padded, mask, size, "right"));
}

struct MaskBackward {
  static constexpr const char* kName = "ToPackedByMaskBackward";

  static variable_list backward(const Tensor& grad, const Saved& saved) {
    const Tensor& mask = saved.tensors[0];
    const c10::SymInt count = mask.sym_numel();
    const Tensor places = count_from_one(count, grad).view_symint(mask.sym_sizes());
    const Tensor sources = pack_by_mask(places, mask, grad.sym_size(0));
    c10::SymDimVector sizes(mask.sym_sizes());
    sizes.append(grad.sym_sizes().begin() + 1, grad.sym_sizes().end());
    return {return_to(grad, sources, count).view_symint(sizes)};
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
  const bool keeps_last = on_overflow == "keep_last";
  if (needs_grad(values)) {
    const auto attach =
        keeps_last ? attach_rule<KeepLastBackward, Tensor> : attach_rule<ToPaddedBackward, Tensor>;
    attach(values, padded, {{offsets}, {values.sym_size(0)}, {side == "left"}});
  }
  if (has_tangent(values)) {
    set_tangent(padded, pad_with_zeros(values._fw_grad(kForwardLevel), offsets, padded.sym_size(1),
                                       side, keeps_last));
  }
  return result;
}

TensorPair to_packed_with_gradients(c10::DispatchKeySet keys, const Tensor& padded,
                                    const Tensor& lengths, std::optional<c10::SymInt> output_size,
                                    std::string_view side) {
  TensorPair result =
      below_autograd<to_packed>(keys, padded, lengths, std::move(output_size), side);
  const auto& [values, offsets] = result;
  if (lengths.scalar_type() != at::kBool) {
    differentiate_packing(padded, offsets, side, values);
    return result;
  }
  if (needs_grad(padded)) attach_rule<MaskBackward>(padded, values, {{lengths}, {}, {}});
  if (has_tangent(padded)) {
    set_tangent(values, pack_by_mask(padded._fw_grad(kForwardLevel), lengths, values.sym_size(0)));
  }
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
