#include "ops/cat.h"

#include <algorithm>

#include "ops/support/dim_merger.h"
#include "ops/support/joining.h"
#include "ops/support/memory.h"
#include "ops/support/planning.h"
#include "ops/support/registration.h"
#include "plans/cat.h"
#include "plans/stack.h"

namespace ext::ops::cat {
namespace {

constexpr const char* kOp = kOperator<cat>.name;

// Builds a CatPlan, and owns the arrays that it points into. `whole` is the output, and `parts` are
// the inputs that have elements, of which there are at least two.
class PlannedCat {
 public:
  // Flattened, because calls to torch's accessors would be most of the cost of a small part.
  [[gnu::flatten]] PlannedCat(at::TensorList parts, int64_t dim, const at::Tensor& whole) {
    // A part of length 1 may have any stride along `dim`.
    const auto unused_dim = [dim](const at::Tensor& part) {
      return part.sizes()[dim] == 1 ? dim : DimMerger::kNoDim;
    };
    DimMerger merger(whole.sizes());
    const bool is_reordered = merger.sort_by(whole.strides());
    merger.start_group_at(dim);
    merger.add_operand(whole.strides());
    const caffe2::TypeMeta dtype = whole.dtype();
    bool has_casts = false;
    for (const at::Tensor& part : parts) {
      has_casts |= part.dtype() != dtype;
      if (is_reordered || !part.is_contiguous())
        merger.add_operand(part.strides(), unused_dim(part));
    }

    merger.write_shape(plan_.shape);
    plan_.dim = merger.group_of(dim);
    plan_.width = whole.element_size();
    plan_.whole = output_bytes(whole);
    merger.write_strides(whole.strides(), plan_.width, plan_.whole_strides);

    const int64_t count = plan_.count = parts.size(), rank = plan_.shape.rank;
    const int64_t absorbed = plan_.shape.sizes[plan_.dim] / whole.sizes()[dim];
    addresses_.resize_for_overwrite(count);
    numbers_.resize_for_overwrite(count * (1 + rank));
    int64_t *const ends = numbers_.data(), *const strides = ends + count;
    for (int64_t i = 0, end = 0; i < count; ++i) {
      const at::Tensor& part = parts[i];
      addresses_[i] = input_bytes(part);
      ends[i] = end += part.sizes()[dim] * absorbed;
      const int64_t width = has_casts ? part.element_size() : plan_.width;
      merger.write_strides(part.strides(), width, strides + i * rank, unused_dim(part));
    }
    plan_.parts = addresses_.data();
    plan_.ends = ends;
    plan_.part_strides = strides;
    plan_.part_types = nullptr;
    if (!has_casts) return;

    types_.reserve(count);
    for (const at::Tensor& part : parts) types_.push_back(*element_type(part.scalar_type()));
    plan_.part_types = types_.data();
    plan_.type = *element_type(whole.scalar_type());
  }
  PlannedCat(const PlannedCat&) = delete;

  const CatPlan& plan() const { return plan_; }

 private:
  CatPlan plan_;
  c10::SmallVector<char*, 32> addresses_;
  c10::SmallVector<int64_t, 96> numbers_;
  c10::SmallVector<ElementType, 32> types_;
};

[[gnu::flatten]] bool have_one_length(at::TensorList parts, int64_t dim) {
  const int64_t length = parts[0].sizes()[dim];
  return std::ranges::all_of(parts, [&](const at::Tensor& x) { return x.sizes()[dim] == length; });
}

void run_cat_kernel(at::TensorList parts, int64_t dim, const at::Tensor& out) {
  if (have_one_length(parts, dim)) {
    const PlannedSlices slices(out, dim, parts, Direction::kPartsToWhole);
    return run_kernel<cpu::stack, cuda::stack>(kOp, out.device(), slices.plan());
  }
  const PlannedCat planned(parts, dim, out);
  run_kernel<cpu::cat, cuda::cat>(kOp, out.device(), planned.plan());
}

// torch.cat skips an input of shape (0,), whatever shape the other inputs have.
bool is_placeholder(at::IntArrayRef sizes) {
  return sizes.size() == 1 && sizes[0] == 0;
}

bool match_apart_from(int64_t dim, at::IntArrayRef a, at::IntArrayRef b) {
  if (a.size() != b.size()) return false;
  for (int64_t d = 0; d < std::ssize(a); ++d) {
    if (d != dim && a[d] != b[d]) return false;
  }
  return true;
}

[[gnu::flatten]] at::IntArrayRef sizes_of(const at::Tensor& tensor) {
  return tensor.sizes();
}

Join check_inputs(at::TensorList tensors, int64_t dim) {
  check_first_input(kOp, tensors);
  const bool are_readable = are_plainly_readable(tensors);
  Join join{kOp, run_cat_kernel, /*dim=*/0, tensors[0].scalar_type()};
  int64_t model = -1, total = 0;  // `model` indexes the first input that is not a placeholder
  for (int64_t i = 0; i < std::ssize(tensors); ++i) {
    const ArgName arg("tensors", i);
    if (!are_readable) check_later_input(kOp, tensors, i);
    const at::IntArrayRef sizes = sizes_of(tensors[i]);
    if (is_placeholder(sizes)) {
      join.has_empty_input = true;
      continue;
    }
    TORCH_CHECK(!sizes.empty(), kOp, ": ", arg, " has no dims; it must have at least one");
    if (model < 0) {
      model = i;
      join.dim = wrap_dim(kOp, dim, sizes.size());
      join.sizes.assign(sizes.begin(), sizes.end());
    }
    TORCH_CHECK(match_apart_from(join.dim, sizes, join.sizes), kOp, ": ", arg, " has shape ", sizes,
                "; apart from dim ", join.dim, " it must have shape ", tensors[model].sizes(),
                ", like ", ArgName("tensors", model));
    TORCH_CHECK(!__builtin_add_overflow(total, sizes[join.dim], &total), kOp,
                ": cannot join inputs whose sizes along dim ", join.dim, " add up to 2^63 or more");
    join.has_empty_input |= sizes[join.dim] == 0;
  }
  if (model < 0) join.sizes.push_back(0);
  join.sizes[join.dim] = total;
  promote_inputs(join, tensors);
  join.format = common_memory_format(tensors);
  return join;
}

}  // namespace

at::Tensor cat(at::TensorList tensors, int64_t dim) {
  const Join join = check_inputs(tensors, dim);
  at::Tensor out = allocate(kOp, join.sizes, join.dtype, tensors[0].device(), join.format);
  join_into_new(join, tensors, out);
  return out;
}

void cat_into(at::TensorList tensors, int64_t dim, at::Tensor& out) {
  Join join = check_inputs(tensors, dim);
  join_into_out(join, tensors, out);
}

at::Tensor& cat_out(at::TensorList tensors, int64_t dim, at::Tensor& out) {
  cat_into(tensors, dim, out);
  return out;
}

TORCH_LIBRARY_FRAGMENT(ext, library) {
  implement<cat>(library);
  implement<cat_into>(library);
  implement_out_variant<cat_out>(library);
  fall_through_conj_and_neg<cat, cat_out, cat_into>(library);
}

}  // namespace ext::ops::cat
