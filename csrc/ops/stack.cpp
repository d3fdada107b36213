#include <algorithm>

#include "ops/support/checks.h"
#include "ops/support/memory.h"
#include "ops/support/planning.h"
#include "ops/support/registration.h"
#include "plans/stack.h"

namespace ext {
namespace {

constexpr const char* kOp = "ext::stack";

// An input that ATen must cast is cast straight into its slice if that has runs this long, in
// elements. Shorter runs are quicker cast into a temporary and interleaved.
constexpr int64_t kDirectCastRun = 64;

struct Result {
  int64_t dim;
  at::DimVector sizes;
  at::ScalarType dtype;
};

at::ScalarType promote(at::ScalarType so_far, Arg arg, at::ScalarType next) {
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

Result check_inputs(at::TensorList tensors, int64_t dim) {
  TORCH_CHECK(!tensors.empty(), kOp, ": tensors is empty; it must hold at least one tensor");
  const at::Tensor& first = tensors[0];
  check_readable(kOp, {"tensors", 0}, first);
  const at::IntArrayRef sizes = first.sizes();
  const at::Device device = first.device();
  Result result{wrap_dim(kOp, dim, first.dim() + 1), {}, first.scalar_type()};
  for (int64_t d = 0; d <= std::ssize(sizes); ++d) {
    result.sizes.push_back(d == result.dim ? std::ssize(tensors) : sizes[d - (d > result.dim)]);
  }

  for (size_t i = 1; i < tensors.size(); ++i) {
    const at::Tensor& tensor = tensors[i];
    const Arg arg("tensors", i);
    if (!is_plainly_readable(tensor) || tensor.device() != device) {
      check_dense(kOp, arg, tensor);
      check_same_device(kOp, arg, tensor, {"tensors", 0}, first);
      check_readable(kOp, arg, tensor);
    }
    TORCH_CHECK(same_sizes(tensor.sizes(), sizes), kOp, ": ", arg, " has shape ", tensor.sizes(),
                "; it must have shape ", sizes, ", like tensors[0]");
    if (tensor.scalar_type() != result.dtype) {
      result.dtype = promote(result.dtype, arg, tensor.scalar_type());
    }
  }
  return result;
}

void launch(at::TensorList parts, int64_t dim, const at::Tensor& out) {
  const PlannedSlices slices(out, dim, parts, Direction::kPartsToWhole);
  run_kernel<cpu::stack, cuda::stack>(kOp, out.device(), slices.plan());
}

// Whether the kernel can take `tensor` as it is. The CPU's does the casts of type promotion.
bool suits_kernel(const at::Tensor& tensor, const at::Tensor& out) {
  if (same_encoding(tensor, out)) return true;
  if (!out.is_cpu() || has_lazy_bits(tensor) || has_lazy_bits(out)) return false;
  const auto from = element_type(tensor.scalar_type()), to = element_type(out.scalar_type());
  return from && to && promotes(*from, *to);
}

// Casts the inputs that need it straight into their slices, and stacks each stretch between them.
void cast_into_slices(at::TensorList tensors, int64_t dim, const at::Tensor& out) {
  size_t first = 0;
  for (size_t i = 0; i <= tensors.size(); ++i) {
    if (i < tensors.size() && suits_kernel(tensors[i], out)) continue;
    if (first < i) launch(tensors.slice(first, i - first), dim, out.slice(dim, first, i));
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
void fill(at::TensorList tensors, int64_t dim, const at::Tensor& out) {
  const auto differs = [&](const at::Tensor& tensor) { return !suits_kernel(tensor, out); };
  if (std::none_of(tensors.begin(), tensors.end(), differs)) return launch(tensors, dim, out);

  // A lazy bit alone is no reason for a temporary. A cast with a negative bit needs one anyway,
  // which is made here, before `out` is touched.
  const bool has_short_runs = out.stride(dim) < kDirectCastRun;
  std::vector<at::Tensor> copies;
  const auto needs_cast = [&](const at::Tensor& tensor) {
    return tensor.dtype() != out.dtype() && differs(tensor) &&
           (has_short_runs || tensor.is_neg() || out.is_neg());
  };
  cast_into_slices(with_copies(tensors, out, copies, needs_cast), dim, out);
}

at::Tensor stack(at::TensorList tensors, int64_t dim) {
  const Result result = check_inputs(tensors, dim);
  at::Tensor out = allocate(kOp, result.sizes, result.dtype, tensors[0].device());
  if (out.numel() > 0) fill(tensors, result.dim, out);
  return out;
}

// Tensor.resize_ would leave `out` with its new shape even if the memory could not be had.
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

void stack_into(at::TensorList tensors, int64_t dim, at::Tensor& out) {
  const Result result = check_inputs(tensors, dim);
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

  const Extent written(output_bytes(out), span_bytes(out));
  const auto overlaps = [&](const at::Tensor& tensor) { return Extent(tensor).meets(written); };
  std::vector<at::Tensor> copies;
  fill(with_copies(tensors, out, copies, overlaps), result.dim, out);
}

at::Tensor& stack_out(at::TensorList tensors, int64_t dim, at::Tensor& out) {
  stack_into(tensors, dim, out);
  return out;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(ext, library) {
  library.set_python_module("torch_ext.ops.stack");
  // The common overload comes first: torch.ops tries them in this order.
  define(library, "stack(Tensor[] tensors, int dim=0) -> Tensor");
  define(library, "stack.out(Tensor[] tensors, int dim=0, *, Tensor(a!) out) -> Tensor(a!)");
  // What stack.out becomes in compiled code, which cannot keep an operator that returns an alias.
  define(library, "_stack_into(Tensor[] tensors, int dim, Tensor(a!) out) -> ()");

  implement(library, "stack", TORCH_FN(stack));
  implement(library, "_stack_into", TORCH_FN(stack_into));
  // Other backends reach _stack_into through the decomposition.
  library.impl("stack.out", torch::dispatch(c10::DispatchKey::CPU, TORCH_FN(stack_out)));
  if (kHasCuda) {
    library.impl("stack.out", torch::dispatch(c10::DispatchKey::CUDA, TORCH_FN(stack_out)));
  }
  for (const char* name : {"stack", "stack.out", "_stack_into"}) {
    pass_lazy_bits_through(library, name);
  }
}

}  // namespace ext
