// stack_padded, of the padding family.
#include "plans/stack_padded.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "ops/padding.h"
#include "ops/support/checks.h"
#include "ops/support/fills.h"
#include "ops/support/joining.h"
#include "ops/support/memory.h"
#include "ops/support/planning.h"
#include "ops/support/registration.h"

namespace ext::ops::padding {
namespace inputs {

constexpr const char* kOp = kOperator<stack_padded>.name;

// Describes `result[i]`, the padded form of one input. The input checks fill it in.
struct Slice {
  at::DimVector dims;   // the padded dims, non-negative
  at::DimVector sizes;  // the largest of any input, until check_lengths pads them
  c10::SmallVector<bool, 8> is_padded;
  at::ScalarType dtype;
  bool inputs_are_contiguous = true, inputs_have_one_dtype = true;
};

void check_dims(Slice& slice, at::IntArrayRef dims) {
  slice.is_padded.resize(slice.sizes.size());
  for (const int64_t given : dims) {
    const int64_t dim = wrap_dim(kOp, given, slice.sizes.size());
    TORCH_CHECK(!slice.is_padded[dim], kOp, ": dims is ", dims, "; it must not name a dim twice");
    slice.is_padded[dim] = true;
    slice.dims.push_back(dim);
  }
}

// Grows the slice to hold `tensor`. Returns false if the tensor has another rank, or another size
// along a dim that is not padded. Flattened, because calls to torch's accessors would be most of
// the cost of a small input.
[[gnu::flatten]] bool grow_to_hold(Slice& slice, const at::Tensor& tensor) {
  const at::IntArrayRef sizes = tensor.sizes();
  if (sizes.size() != slice.sizes.size()) return false;
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (!slice.is_padded[d] && sizes[d] != slice.sizes[d]) return false;
    slice.sizes[d] = std::max(slice.sizes[d], sizes[d]);
  }
  slice.inputs_are_contiguous &= tensor.is_contiguous();
  return true;
}

// Empty inputs do not take part in type promotion unless all inputs are empty, since
// `torch.tensor([])` is float32 whatever the other rows hold.
at::ScalarType common_dtype(at::TensorList tensors) {
  const auto is_empty = [](const at::Tensor& tensor) { return tensor.numel() == 0; };
  const bool are_all_empty = std::ranges::all_of(tensors, is_empty);
  std::optional<at::ScalarType> dtype;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (is_empty(tensors[i]) && !are_all_empty) continue;
    const at::ScalarType next = tensors[i].scalar_type();
    dtype = dtype ? promote(kOp, *dtype, ArgName("tensors", i), next) : next;
  }
  return *dtype;
}

[[gnu::flatten]] bool have_one_dtype(at::TensorList tensors) {
  const caffe2::TypeMeta dtype = tensors[0].dtype();
  return std::ranges::all_of(tensors, [&](const at::Tensor& x) { return x.dtype() == dtype; });
}

Slice check_inputs(at::TensorList tensors, at::IntArrayRef dims) {
  check_first_input(kOp, tensors);
  const at::Tensor& first = tensors[0];
  Slice slice{.sizes = at::DimVector(first.sizes())};
  check_dims(slice, dims);
  const bool are_readable = are_plainly_readable(tensors);
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!are_readable) check_later_input(kOp, tensors, i);
    TORCH_CHECK(grow_to_hold(slice, tensors[i]), kOp, ": ", ArgName("tensors", i), " has shape ",
                tensors[i].sizes(), "; it must have shape ", first.sizes(),
                ", like tensors[0], except along dims ", dims);
  }
  slice.inputs_have_one_dtype = have_one_dtype(tensors);
  slice.dtype = slice.inputs_have_one_dtype ? first.scalar_type() : common_dtype(tensors);
  return slice;
}

// Checks `length` and `multiple_of`, and applies them to the slice's sizes.
void check_lengths(Slice& slice, at::OptionalSymIntArrayRef lengths, int64_t multiple) {
  TORCH_CHECK(!lengths || lengths->size() == 1 || lengths->size() == slice.dims.size(), kOp,
              ": length has ", lengths->size(), " elements; it must have 1, or ", slice.dims.size(),
              " like dims");
  TORCH_CHECK(multiple > 0, kOp, ": multiple_of is ", multiple, "; it must be positive");
  for (size_t i = 0; i < slice.dims.size(); ++i) {
    int64_t& size = slice.sizes[slice.dims[i]];
    const int64_t length = lengths ? (*lengths)[lengths->size() == 1 ? 0 : i].expect_int() : size;
    TORCH_CHECK(length >= size, kOp, ": length is ", length, "; it must be at least ", size,
                ", the largest size along dim ", slice.dims[i]);
    const int64_t rest = length % multiple;
    TORCH_CHECK(!__builtin_add_overflow(length, rest ? multiple - rest : 0, &size), kOp,
                ": cannot round a length of ", length, " up to a multiple of ", multiple);
  }
}

// Builds a StackPaddedPlan, and owns the array that it points into.
class PlannedParts {
 public:
  // `whole` is the output, which has elements. Its dim i + 1 corresponds to dim `dims[i]` of the
  // inputs. Set `merges` only if the inputs are contiguous: each dim that is not padded is then
  // merged into the one before it.
  PlannedParts(const at::Tensor& whole, at::IntArrayRef dims, const Slice& slice, bool merges,
               bool is_left)
      : dims_(dims) {
    int& rank = plan.shape.rank = 0;
    for (size_t i = 0; i < dims.size(); ++i) {
      const int64_t size = slice.sizes[dims[i]];
      if (size == 1) continue;
      if (rank == 0 || !merges || slice.is_padded[dims[i]]) {
        plan.shape.sizes[rank] = 1;
        sources_[rank++] = {dims[i], dims[i], 1};
      } else {
        sources_[rank - 1].innermost = dims[i];
        sources_[rank - 1].inner_size *= size;
      }
      plan.shape.sizes[rank - 1] *= size;
    }
    source_count_ = rank;
    if (rank == 0) plan.shape.sizes[rank++] = 1;
    plan.width = whole.element_size();
    plan.count = whole.size(0);
    plan.whole = output_bytes(whole);
    plan.part_types = nullptr;
    plan.fill = {};
    plan.pads_left = is_left;
    words_.resize_for_overwrite(plan.count * PaddedPart::count_words(rank));
    plan.part_words = words_.data();
  }
  PlannedParts(const PlannedParts&) = delete;

  // Records each input's address, sizes and strides. For the mask, an input stands for the one
  // element kMarked, broadcast to the input's sizes.
  template <bool kIsMask>
  [[gnu::flatten]] void add(at::TensorList tensors) {
    const int rank = plan.shape.rank;
    int64_t* words = words_.data();
    for (const at::Tensor& tensor : tensors) {
      const at::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
      const bool is_empty = kIsMask ? std::ranges::any_of(dims_, [&](auto d) { return !sizes[d]; })
                                    : tensor.numel() == 0;
      const void* const data = kIsMask ? &kMarked : tensor.const_data_ptr();
      words[0] = is_empty ? 0 : reinterpret_cast<intptr_t>(data);
      words[1] = 1, words[1 + rank] = 0;  // for a slice of one element
      for (int d = 0; d < source_count_; ++d) {
        const Source source = sources_[d];
        const int64_t size = sizes[source.outermost] * source.inner_size;
        words[1 + d] = size;
        // A dim of size 1 may have any stride, so it gets one that allows a vectorized copy.
        const int64_t stride = size > 1 && !is_empty ? strides[source.innermost] : d == rank - 1;
        words[1 + rank + d] = kIsMask ? 0 : stride * tensor.element_size();
      }
      words += PaddedPart::count_words(rank);
    }
  }

  StackPaddedPlan plan;

 private:
  // The dims of the inputs that make one dim of the plan. Only the outermost can be padded.
  struct Source {
    int64_t outermost, innermost, inner_size;
  };

  at::IntArrayRef dims_;
  Source sources_[kMaxRank];
  int source_count_;
  c10::SmallVector<int64_t, 256> words_;
};

void copy_inputs(at::TensorList tensors, const Slice& slice, const Fill& fill, bool is_left,
                 const at::Tensor& padded) {
  std::vector<at::Tensor> copies;
  std::vector<ElementType> types;
  if (!slice.inputs_have_one_dtype) {
    // The CPU kernel does the casts of type promotion itself. Any other cast goes through a
    // temporary.
    const auto type = element_type(slice.dtype);
    for (const at::Tensor& given : tensors) {
      // An empty input may have a dtype that cannot be cast to the result's.
      const at::Tensor tensor =
          given.numel() > 0 ? given : allocate(kOp, given.sizes(), slice.dtype, given.device());
      const auto from = element_type(tensor.scalar_type());
      const bool is_cast_by_kernel = padded.is_cpu() && from && type && promotes(*from, *type);
      const bool is_taken = is_cast_by_kernel || tensor.dtype() == slice.dtype;
      copies.push_back(is_taken ? tensor : copy_encoded_like(kOp, tensor, padded));
      if (padded.is_cpu() && type) types.push_back(is_cast_by_kernel ? *from : *type);
    }
    tensors = copies;
  }
  at::DimVector dims(slice.sizes.size());
  std::iota(dims.begin(), dims.end(), 0);
  PlannedParts parts(padded, dims, slice, slice.inputs_are_contiguous, is_left);
  parts.add</*kIsMask=*/false>(tensors);
  parts.plan.fill = fill;
  if (!types.empty()) {
    parts.plan.part_types = types.data();
    parts.plan.type = *element_type(slice.dtype);
  }
  run_kernel<cpu::stack_padded, cuda::stack_padded>(kOp, padded.device(), parts.plan);
}

TensorPair stack(at::TensorList tensors, const Slice& slice, const Fill& fill, bool is_left) {
  at::DimVector sizes{std::ssize(tensors)}, mask_sizes = sizes;
  sizes.append(slice.sizes);
  for (const int64_t dim : slice.dims) mask_sizes.push_back(slice.sizes[dim]);
  at::Tensor padded = allocate(kOp, sizes, slice.dtype, tensors[0].device());
  at::Tensor mask = allocate(kOp, mask_sizes, at::kBool, padded.device());
  if (padded.numel() > 0) copy_inputs(tensors, slice, fill, is_left, padded);
  if (mask.numel() > 0) {
    PlannedParts parts(mask, slice.dims, slice, /*merges=*/false, is_left);
    parts.add</*kIsMask=*/true>(tensors);
    run_kernel<cpu::mark_parts, cuda::mark_parts>(kOp, mask.device(), parts.plan);
  }
  return {std::move(padded), std::move(mask)};
}

}  // namespace inputs

TensorPair stack_padded(at::TensorList tensors, const at::Scalar& fill, at::IntArrayRef dims,
                        at::OptionalSymIntArrayRef length, c10::SymInt multiple_of,
                        std::string_view side) {
  const bool is_left = pads_left(inputs::kOp, side);
  inputs::Slice slice = inputs::check_inputs(tensors, dims);
  inputs::check_lengths(slice, length, multiple_of.expect_int());
  return inputs::stack(tensors, slice, plan_fill(inputs::kOp, fill, slice.dtype), is_left);
}

TORCH_LIBRARY_FRAGMENT(ext, library) {
  implement<stack_padded>(library);
}

}  // namespace ext::ops::padding
