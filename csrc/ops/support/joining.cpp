#include "ops/support/joining.h"

#include <algorithm>
#include <vector>

#include "ops/support/memory.h"
#include "ops/support/planning.h"

namespace ext {
namespace joining {
namespace {

// ATen casts an input straight into its slice of the result if the slice's contiguous runs have at
// least this many elements. For shorter runs it is quicker to cast into a temporary, which the
// kernel then interleaves.
constexpr int64_t kMinRunToCastInPlace = 64;

// Inputs of at least this many elements are worth one call of ATen's cast each. Smaller ones are
// joined into a temporary first, which is then cast in one call.
constexpr int64_t kMinElementsToCastAlone = 16 << 10;

// Whether the kernel can read `part` without a cast by ATen. The CPU kernel does the casts of type
// promotion itself.
[[gnu::flatten]] bool suits_kernel(const at::Tensor& part, const at::Tensor& out) {
  if (same_encoding(part, out)) return true;
  if (!out.is_cpu() || has_conj_or_neg_bit(part) || has_conj_or_neg_bit(out)) return false;
  const auto from = element_type(part.scalar_type()), to = element_type(out.scalar_type());
  return from && to && promotes(*from, *to);
}

// The size that a part takes up along `dim` of the result. For stack, whose parts lack that dim, it
// is 1.
int64_t length_of(const at::Tensor& part, int64_t dim, const at::Tensor& out) {
  return part.dim() < out.dim() ? 1 : part.size(dim);
}

// Copies each part that the kernel cannot read into its slice with ATen, and runs the kernel on
// each stretch of parts between those.
void cast_into_slices(const Join& join, at::TensorList parts, const at::Tensor& out) {
  const int64_t dim = join.dim;
  size_t first = 0;
  int64_t start = 0, end = 0;  // of the stretch, along `dim`
  for (size_t i = 0; i <= parts.size(); ++i) {
    if (i < parts.size() && suits_kernel(parts[i], out)) {
      end += length_of(parts[i], dim, out);
      continue;
    }
    if (first < i) join.run_kernel(parts.slice(first, i - first), dim, out.slice(dim, start, end));
    if (i == parts.size()) return;
    start = end + length_of(parts[i], dim, out);
    const bool lacks_dim = parts[i].dim() < out.dim();
    copy_values(lacks_dim ? out.select(dim, end) : out.slice(dim, end, start), parts[i]);
    first = i + 1;
    end = start;
  }
}

// Joins parts that all have the same encoding into a temporary, and casts that into `out`.
void cast_together(const Join& join, at::TensorList parts, const at::Tensor& out) {
  const at::Tensor joined = allocate(join.op, out.sizes(), parts[0].scalar_type(), out.device());
  joined._set_conj(parts[0].is_conj());
  joined._set_neg(parts[0].is_neg());
  join.run_kernel(parts, join.dim, joined);
  copy_values(out, joined);
}

// Returns `parts`, with each one for which `needs_copy` is true replaced by a copy in the encoding
// of `out`. If there is any, `copies` owns the returned list.
template <class Predicate>
at::TensorList with_copies(const char* op, at::TensorList parts, const at::Tensor& out,
                           std::vector<at::Tensor>& copies, const Predicate& needs_copy) {
  if (std::none_of(parts.begin(), parts.end(), needs_copy)) return parts;
  copies = parts.vec();
  for (at::Tensor& part : copies) {
    if (needs_copy(part)) part = copy_encoded_like(op, part, out);
  }
  return copies;
}

// Restores the old shape if the allocation fails, which Tensor.resize_ does not.
void resize_empty(const Join& join, const at::Tensor& out) {
  const at::DimVector old_sizes(out.sizes()), old_strides(out.strides());
  try {
    resize_output(out, join.sizes, join.format);
  } catch (const c10::Error& error) {
    out.unsafeGetTensorImpl()->set_sizes_and_strides(old_sizes, old_strides);
    TORCH_CHECK(false, join.op, ": cannot resize out to shape ", at::IntArrayRef(join.sizes), ": ",
                error.what_without_backtrace());
  }
}

// Raises if `out` cannot hold the result, and resizes it if it is empty.
void prepare_out(const Join& join, const at::Tensor& first_input, const at::Tensor& out) {
  const char* const op = join.op;
  check_dense(op, "out", out);
  check_same_device(op, "out", out, {"tensors", 0}, first_input);
  TORCH_CHECK(c10::canCast(join.dtype, out.scalar_type()), op, ": out is ",
              dtype_name(out.scalar_type()), ", which the result's ", dtype_name(join.dtype),
              " cannot be cast to");
  const at::IntArrayRef sizes = join.sizes;
  TORCH_CHECK(out.sizes() == sizes || out.numel() == 0, op, ": out has shape ", out.sizes(),
              "; it must have shape ", sizes, " or be empty");
  check_writable(op, "out", out);
  if (out.sizes() != sizes) resize_empty(join, out);
}

// Returns the inputs that have elements. If any are left out, `kept` owns the returned list.
at::TensorList parts_of(const Join& join, at::TensorList tensors, std::vector<at::Tensor>& kept) {
  if (!join.has_empty_input) return tensors;
  std::ranges::copy_if(tensors, std::back_inserter(kept), &at::Tensor::numel);
  return kept;
}

// Runs the kernel, after any casts that it cannot do itself. `out` has elements and overlaps no
// part.
void copy_parts(const Join& join, at::TensorList parts, const at::Tensor& out) {
  const auto is_unsuited = [&](const at::Tensor& part) { return !suits_kernel(part, out); };
  const at::TensorList to_examine = join.inputs_have_one_encoding ? parts.slice(0, 1) : parts;
  if (std::ranges::none_of(to_examine, is_unsuited)) return join.run_kernel(parts, join.dim, out);

  if (join.inputs_have_one_encoding && parts.size() > 1 && parts[0].dtype() != out.dtype() &&
      out.numel() / std::ssize(parts) < kMinElementsToCastAlone) {
    return cast_together(join, parts, out);
  }
  // Only a cast can need a temporary, since ATen resolves conjugate and negative bits as it copies.
  // A cast that involves a negative bit always needs one. It is allocated here, before any write,
  // so that a failed allocation leaves `out` intact.
  std::vector<at::Tensor> copies;
  const auto needs_temporary = [&](const at::Tensor& part) {
    if (part.dtype() == out.dtype() || !is_unsuited(part)) return false;
    const int64_t step = std::min(out.stride(join.dim), kMinRunToCastInPlace);
    const bool has_short_runs = length_of(part, join.dim, out) * step < kMinRunToCastInPlace;
    return has_short_runs || part.is_neg() || out.is_neg();
  };
  cast_into_slices(join, with_copies(join.op, parts, out, copies, needs_temporary), out);
}

}  // namespace
}  // namespace joining

void check_first_input(const char* op, at::TensorList tensors) {
  TORCH_CHECK(!tensors.empty(), op, ": tensors is empty; it must hold at least one tensor");
  check_readable(op, {"tensors", 0}, tensors[0]);
}

void check_later_input(const char* op, at::TensorList tensors, int64_t position) {
  const ArgName arg("tensors", position);
  check_dense(op, arg, tensors[position]);
  check_same_device(op, arg, tensors[position], {"tensors", 0}, tensors[0]);
  check_readable(op, arg, tensors[position]);
}

// For many small inputs these loops are much of the call's time, so they are flattened: torch's
// accessors would not be inlined otherwise.
[[gnu::flatten]] bool are_plainly_readable(at::TensorList tensors) {
  const at::Device device = tensors[0].device();
  return std::ranges::all_of(tensors.slice(1), [&](const at::Tensor& tensor) {
    const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
    return is_plain(tensor) && impl.device() == device &&
           (impl.numel() == 0 || fits_its_storage(impl));
  });
}

at::ScalarType promote(const char* op, at::ScalarType so_far, ArgName arg, at::ScalarType next) {
  try {
    return c10::promoteTypes(so_far, next);
  } catch (const c10::Error&) {
    TORCH_CHECK(false, op, ": ", arg, " is ", dtype_name(next), ", which has no common dtype with ",
                dtype_name(so_far));
  }
}

void promote_inputs(Join& join, at::TensorList tensors) {
  const c10::DispatchKeySet keys =
      tensors[0].key_set();  // includes the conjugate and negative bits
  const caffe2::TypeMeta dtype = tensors[0].dtype();
  join.dtype = dtype.toScalarType();
  for (size_t i = 1; i < tensors.size(); ++i) {
    const c10::TensorImpl& impl = *tensors[i].unsafeGetTensorImpl();
    if (impl.key_set() == keys && impl.dtype() == dtype) continue;
    join.inputs_have_one_encoding = false;
    if (impl.dtype() == join.dtype) continue;
    join.dtype = promote(join.op, join.dtype, ArgName("tensors", i), tensors[i].scalar_type());
  }
}

at::MemoryFormat common_memory_format(at::TensorList tensors) {
  const at::MemoryFormat format = tensors[0].suggest_memory_format();
  const auto agrees = [&](const at::Tensor& each) {
    return each.suggest_memory_format() == format;
  };
  const bool is_common =
      format == at::MemoryFormat::Contiguous || std::ranges::all_of(tensors, agrees);
  return is_common ? format : at::MemoryFormat::Contiguous;
}

void join_into_new(const Join& join, at::TensorList tensors, const at::Tensor& result) {
  using namespace joining;
  std::vector<at::Tensor> kept;
  if (result.numel() > 0) copy_parts(join, parts_of(join, tensors, kept), result);
}

void join_into_out(Join& join, at::TensorList tensors, const at::Tensor& out) {
  using namespace joining;
  // The parts are chosen before `out` is resized, since `out` may be one of the empty inputs.
  std::vector<at::Tensor> kept;
  at::TensorList parts = parts_of(join, tensors, kept);
  prepare_out(join, tensors[0], out);
  if (out.numel() == 0) return;

  const AddressRange written(output_bytes(out), span_bytes(out));
  const auto overlaps = [&](const at::Tensor& part) {
    return AddressRange(part).overlaps(written);
  };
  std::vector<at::Tensor> copies;
  parts = with_copies(join.op, parts, out, copies, overlaps);
  // The copies have the encoding of `out`, which the other parts may not.
  if (!copies.empty()) join.inputs_have_one_encoding = false;
  copy_parts(join, parts, out);
}

}  // namespace ext
