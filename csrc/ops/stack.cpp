#include "ops/stack.h"

#include <algorithm>

#include "ops/support/checks.h"
#include "ops/support/memory.h"
#include "ops/support/planning.h"
#include "ops/support/registration.h"
#include "plans/stack.h"

namespace ext::ops::stack {
namespace {

constexpr const char* kOp = kOperator<stack>.name;

// ATen casts an input straight into its slice if the slice's runs have at least this many elements.
// For shorter runs it is quicker to cast into a temporary, which the kernel then interleaves.
constexpr int64_t kMinRunToCastInPlace = 64;

// What the checks of the inputs find out about the result.
struct StackResult {
  int64_t dim;  // not negative
  at::DimVector sizes;
  at::ScalarType dtype;
  bool inputs_have_one_encoding = true;  // one dtype and the same lazy bits; false if unknown
};

at::ScalarType promote(at::ScalarType so_far, ArgName arg, at::ScalarType next) {
  try {
    return c10::promoteTypes(so_far, next);
  } catch (const c10::Error&) {
    TORCH_CHECK(false, kOp, ": ", arg, " is ", dtype_name(next),
                ", which has no common dtype with ", dtype_name(so_far));
  }
}

// operator== calls memcmp, which costs more than comparing a few dims.
bool same_sizes(at::IntArrayRef a, at::IntArrayRef b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), std::equal_to<>());
}

// True only if every later input would pass check_like_first. For many small inputs this loop is
// much of the call's time, so it is flattened: torch's accessors would not be inlined otherwise.
[[gnu::flatten]] bool are_plainly_like_first(at::TensorList tensors) {
  const at::IntArrayRef sizes = tensors[0].sizes();
  const at::Device device = tensors[0].device();
  return std::ranges::all_of(tensors.slice(1), [&](const at::Tensor& tensor) {
    const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
    return is_plain(tensor) && impl.device() == device && same_sizes(impl.sizes(), sizes) &&
           fits_its_storage(impl);
  });
}

void check_like_first(ArgName arg, const at::Tensor& tensor, const at::Tensor& first) {
  check_dense(kOp, arg, tensor);
  check_same_device(kOp, arg, tensor, {"tensors", 0}, first);
  check_readable(kOp, arg, tensor);
  TORCH_CHECK(same_sizes(tensor.sizes(), first.sizes()), kOp, ": ", arg, " has shape ",
              tensor.sizes(), "; it must have shape ", first.sizes(), ", like tensors[0]");
}

StackResult check_inputs(at::TensorList tensors, int64_t dim) {
  TORCH_CHECK(!tensors.empty(), kOp, ": tensors is empty; it must hold at least one tensor");
  const at::Tensor& first = tensors[0];
  check_readable(kOp, {"tensors", 0}, first);
  const at::IntArrayRef sizes = first.sizes();
  StackResult result{wrap_dim(kOp, dim, first.dim() + 1), {}, first.scalar_type()};
  for (int64_t d = 0; d <= std::ssize(sizes); ++d) {
    result.sizes.push_back(d == result.dim ? std::ssize(tensors) : sizes[d - (d > result.dim)]);
  }

  const bool all_pass = are_plainly_like_first(tensors);
  for (size_t i = 1; i < tensors.size(); ++i) {
    const at::Tensor& tensor = tensors[i];
    const ArgName arg("tensors", i);
    if (!all_pass) check_like_first(arg, tensor, first);
    // The dispatch keys include the lazy bits.
    if (tensor.key_set() != first.key_set()) result.inputs_have_one_encoding = false;
    if (tensor.dtype() == result.dtype) continue;
    result.dtype = promote(result.dtype, arg, tensor.scalar_type());
    result.inputs_have_one_encoding = false;
  }
  return result;
}

void run_stack_kernel(at::TensorList parts, int64_t dim, const at::Tensor& out) {
  const PlannedSlices slices(out, dim, parts, Direction::kPartsToWhole);
  run_kernel<cpu::stack, cuda::stack>(kOp, out.device(), slices.plan());
}

// Whether the kernel can take `tensor` as it is. The CPU's does the casts of type promotion.
[[gnu::flatten]] bool suits_kernel(const at::Tensor& tensor, const at::Tensor& out) {
  if (same_encoding(tensor, out)) return true;
  if (!out.is_cpu() || has_lazy_bits(tensor) || has_lazy_bits(out)) return false;
  const auto from = element_type(tensor.scalar_type()), to = element_type(out.scalar_type());
  return from && to && promotes(*from, *to);
}

// Has ATen copy each input that does not suit the kernel into its slice, and the kernel stack each
// stretch of inputs between those.
void cast_into_slices(at::TensorList tensors, int64_t dim, const at::Tensor& out) {
  size_t first = 0;
  for (size_t i = 0; i <= tensors.size(); ++i) {
    if (i < tensors.size() && suits_kernel(tensors[i], out)) continue;
    if (first < i) run_stack_kernel(tensors.slice(first, i - first), dim, out.slice(dim, first, i));
    if (i < tensors.size()) copy_values(out.select(dim, i), tensors[i]);
    first = i + 1;
  }
}

// Replaces each input that `needs_copy` picks by a temporary, which `copies` keeps alive.
template <class Predicate>
at::TensorList with_copies(at::TensorList tensors, const at::Tensor& out,
                           std::vector<at::Tensor>& copies, const Predicate& needs_copy) {
  if (std::none_of(tensors.begin(), tensors.end(), needs_copy)) return tensors;
  copies = tensors.vec();
  for (at::Tensor& tensor : copies) {
    if (needs_copy(tensor)) tensor = copy_encoded_like(kOp, tensor, out);
  }
  return copies;
}

// `out` has elements, and overlaps no input.
void copy_inputs(at::TensorList tensors, const StackResult& result, const at::Tensor& out) {
  const int64_t dim = result.dim;
  const auto is_unsuited = [&](const at::Tensor& tensor) { return !suits_kernel(tensor, out); };
  const at::TensorList to_examine = result.inputs_have_one_encoding ? tensors.slice(0, 1) : tensors;
  if (std::ranges::none_of(to_examine, is_unsuited)) return run_stack_kernel(tensors, dim, out);

  // Only casts get a temporary; ATen resolves a lazy bit as it copies. A cast with a negative bit
  // needs one whatever its runs, and gets it here so that a failed allocation leaves `out` intact.
  const bool has_short_runs = out.stride(dim) < kMinRunToCastInPlace;
  std::vector<at::Tensor> copies;
  const auto needs_temporary = [&](const at::Tensor& tensor) {
    return tensor.dtype() != out.dtype() && is_unsuited(tensor) &&
           (has_short_runs || tensor.is_neg() || out.is_neg());
  };
  cast_into_slices(with_copies(tensors, out, copies, needs_temporary), dim, out);
}

// Tensor.resize_ would leave `out` with its new shape even if the allocation failed.
void resize_empty(const at::Tensor& out, at::IntArrayRef sizes) {
  const at::DimVector old_sizes(out.sizes()), old_strides(out.strides());
  try {
    out.resize_(sizes);
  } catch (const c10::Error& error) {
    out.unsafeGetTensorImpl()->set_sizes_and_strides(old_sizes, old_strides);
    TORCH_CHECK(false, kOp, ": cannot resize out to shape ", sizes, ": ",
                error.what_without_backtrace());
  }
}

}  // namespace

at::Tensor stack(at::TensorList tensors, int64_t dim) {
  const StackResult result = check_inputs(tensors, dim);
  at::Tensor out = allocate(kOp, result.sizes, result.dtype, tensors[0].device());
  if (out.numel() > 0) copy_inputs(tensors, result, out);
  return out;
}

void stack_into(at::TensorList tensors, int64_t dim, at::Tensor& out) {
  StackResult result = check_inputs(tensors, dim);
  check_dense(kOp, "out", out);
  check_same_device(kOp, "out", out, {"tensors", 0}, tensors[0]);
  TORCH_CHECK(c10::canCast(result.dtype, out.scalar_type()), kOp, ": out is ",
              dtype_name(out.scalar_type()), ", which the result's ", dtype_name(result.dtype),
              " cannot be cast to");
  const at::IntArrayRef sizes = result.sizes;
  TORCH_CHECK(out.sizes() == sizes || out.numel() == 0, kOp, ": out has shape ", out.sizes(),
              "; it must have shape ", sizes, " or be empty");
  check_writable(kOp, "out", out);
  if (out.sizes() != sizes) resize_empty(out, sizes);
  if (out.numel() == 0) return;

  const AddressRange written(output_bytes(out), span_bytes(out));
  const auto overlaps = [&](const at::Tensor& tensor) {
    return AddressRange(tensor).overlaps(written);
  };
  std::vector<at::Tensor> copies;
  tensors = with_copies(tensors, out, copies, overlaps);
  // The copies have the encoding of `out`, which the other inputs may not.
  if (!copies.empty()) result.inputs_have_one_encoding = false;
  copy_inputs(tensors, result, out);
}

at::Tensor& stack_out(at::TensorList tensors, int64_t dim, at::Tensor& out) {
  stack_into(tensors, dim, out);
  return out;
}

TORCH_LIBRARY_FRAGMENT(ext, library) {
  // The common overload comes first: torch.ops tries them in this order.
  define(library, "stack(Tensor[] tensors, int dim=0) -> Tensor");
  define(library, "stack.out(Tensor[] tensors, int dim=0, *, Tensor(a!) out) -> Tensor(a!)");
  define(library, "_stack_into(Tensor[] tensors, int dim, Tensor(a!) out) -> ()");

  implement<stack>(library);
  implement<stack_into>(library);
  // Other backends reach _stack_into through the decomposition.
  implement_at<stack_out>(library, c10::DispatchKey::CPU);
  if (kHasCuda) implement_at<stack_out>(library, c10::DispatchKey::CUDA);
  pass_lazy_bits_through<stack, stack_out, stack_into>(library);
}

}  // namespace ext::ops::stack
