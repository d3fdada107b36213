#include "ops/stack.h"

#include <ATen/TensorUtils.h>

#include <algorithm>

#include "ops/support/joining.h"
#include "ops/support/memory.h"
#include "ops/support/planning.h"
#include "ops/support/registration.h"
#include "plans/stack.h"

namespace ext::ops::stack {
namespace {

constexpr const char* kOp = kOperator<stack>.name;

void run_stack_kernel(at::TensorList parts, int64_t dim, const at::Tensor& out) {
  const PlannedSlices slices(out, dim, parts, Direction::kPartsToWhole);
  run_kernel<cpu::stack, cuda::stack>(kOp, out.device(), slices.plan());
}

// operator== calls memcmp, which costs more than comparing a few dims.
[[gnu::flatten]] bool has_sizes(const at::Tensor& tensor, at::IntArrayRef sizes) {
  return std::ranges::equal(tensor.sizes(), sizes, std::equal_to<>());
}

// Checks everything but the dtypes, which promote_inputs or cast_inputs handles next.
Join check_inputs(at::TensorList tensors, int64_t dim) {
  check_first_input(kOp, tensors);
  const at::IntArrayRef sizes = tensors[0].sizes();
  Join join{kOp, run_stack_kernel, wrap_dim(kOp, dim, sizes.size() + 1), tensors[0].scalar_type()};
  for (int64_t d = 0; d <= std::ssize(sizes); ++d) {
    join.sizes.push_back(d == join.dim ? std::ssize(tensors) : sizes[d - (d > join.dim)]);
  }
  const bool are_readable = are_plainly_readable(tensors);
  for (size_t i = 1; i < tensors.size(); ++i) {
    if (!are_readable) check_later_input(kOp, tensors, i);
    TORCH_CHECK(has_sizes(tensors[i], sizes), kOp, ": ", ArgName("tensors", i), " has shape ",
                tensors[i].sizes(), "; it must have shape ", sizes, ", like tensors[0]");
  }
  return join;
}

// Whether Tensor.to converts to and from this dtype. It does not for quantized, packed and bits
// dtypes.
bool holds_numbers(at::ScalarType dtype) {
  return at::isIntegralType(dtype, /*includeBool=*/true) || at::isComplexType(dtype) ||
         (at::isFloatingType(dtype) && dtype != at::kFloat4_e2m1fn_x2);
}

// Takes the place of promote_inputs when the caller gives a `dtype`.
void cast_inputs(Join& join, at::TensorList tensors, at::ScalarType dtype) {
  join.dtype = dtype;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const at::ScalarType own = tensors[i].scalar_type();
    TORCH_CHECK(own == dtype || (holds_numbers(own) && holds_numbers(dtype)), kOp, ": dtype is ",
                dtype_name(dtype), ", which the ", dtype_name(own), " of ", ArgName("tensors", i),
                " cannot be cast to");
    join.inputs_have_one_encoding &= same_encoding(tensors[i], tensors[0]);
  }
}

// What `tensor.unsqueeze(-1).suggest_memory_format()` would return.
at::MemoryFormat format_with_new_last_dim(const at::Tensor& tensor) {
  at::DimVector sizes(tensor.sizes()), strides(tensor.strides());
  sizes.push_back(1);
  strides.push_back(1);
  if (c10::is_channels_last_strides_2d(sizes, strides)) return at::MemoryFormat::ChannelsLast;
  if (c10::is_channels_last_strides_3d(sizes, strides)) return at::MemoryFormat::ChannelsLast3d;
  return at::MemoryFormat::Contiguous;
}

// Allocates the result with the strides that torch.stack would give it. torch.stack concatenates
// along `dim` and then views that dim as two. If `dim` is the new last dim, it instead unsqueezes
// each input and concatenates those.
at::Tensor allocate_like_torch_stack(const Join& join, at::TensorList tensors) {
  const at::Tensor& first = tensors[0];
  if (join.dim == first.dim()) {
    at::MemoryFormat format = format_with_new_last_dim(first);
    for (const at::Tensor& tensor : tensors) {
      if (format == at::MemoryFormat::Contiguous) break;
      if (format_with_new_last_dim(tensor) != format) format = at::MemoryFormat::Contiguous;
    }
    return allocate(kOp, join.sizes, join.dtype, first.device(), format);
  }
  at::Tensor out = allocate(kOp, join.sizes, join.dtype, first.device());
  const at::MemoryFormat format = common_memory_format(tensors);
  if (format == at::MemoryFormat::Contiguous) return out;
  at::DimVector joined(first.sizes());
  joined[join.dim] *= tensors.size();
  const std::vector<int64_t> strides = format == at::MemoryFormat::ChannelsLast
                                           ? c10::get_channels_last_strides_2d(joined)
                                           : c10::get_channels_last_strides_3d(joined);
  out.unsafeGetTensorImpl()->set_sizes_and_strides(
      join.sizes, *at::detail::computeStride(joined, strides, join.sizes));
  return out;
}

at::Tensor allocate_in_format(const Join& join, at::TensorList tensors, at::MemoryFormat format) {
  using enum at::MemoryFormat;
  if (format == Preserve) return allocate_like_torch_stack(join, tensors);
  const size_t rank = format == ChannelsLast ? 4 : 5;
  TORCH_CHECK(format == Contiguous || join.sizes.size() == rank, kOp,
              ": memory_format is channels_last", format == ChannelsLast ? "" : "_3d",
              ", which needs a result of ", rank, " dims, but it has ", join.sizes.size());
  return allocate(kOp, join.sizes, join.dtype, tensors[0].device(), format);
}

}  // namespace

at::Tensor stack(at::TensorList tensors, int64_t dim) {
  Join join = check_inputs(tensors, dim);
  promote_inputs(join, tensors);
  at::Tensor out = allocate(kOp, join.sizes, join.dtype, tensors[0].device());
  join_into_new(join, tensors, out);
  return out;
}

at::Tensor stack_as(at::TensorList tensors, int64_t dim, std::optional<at::ScalarType> dtype,
                    std::optional<at::MemoryFormat> format) {
  Join join = check_inputs(tensors, dim);
  dtype ? cast_inputs(join, tensors, *dtype) : promote_inputs(join, tensors);
  at::Tensor out = allocate_in_format(join, tensors, format.value_or(at::MemoryFormat::Contiguous));
  join_into_new(join, tensors, out);
  return out;
}

void stack_into(at::TensorList tensors, int64_t dim, at::Tensor& out) {
  Join join = check_inputs(tensors, dim);
  promote_inputs(join, tensors);
  join_into_out(join, tensors, out);
}

at::Tensor& stack_out(at::TensorList tensors, int64_t dim, at::Tensor& out) {
  stack_into(tensors, dim, out);
  return out;
}

TORCH_LIBRARY_FRAGMENT(ext, library) {
  implement<stack>(library);
  implement<stack_as>(library);
  implement<stack_into>(library);
  implement_out_variant<stack_out>(library);
  fall_through_conj_and_neg<stack, stack_as, stack_out, stack_into>(library);
}

}  // namespace ext::ops::stack
