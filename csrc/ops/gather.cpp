#include "ops/gather.h"

#include <ATen/Parallel.h>
#include <ATen/TensorUtils.h>
#include <ATen/core/DimVector.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/view_as_real.h>
#include <c10/util/accumulate.h>

#include "memory/allocator.h"
#include "ops/stack.h"
#include "ops/support/memory.h"
#include "ops/support/planning.h"
#include "ops/support/registration.h"
#include "ops/support/slots.h"
#include "plans/gather_on_gpu.h"

namespace ext::ops::gather {
namespace {

// From this many elements in a slot, the CPU's vector loops repay a copy that makes them adjacent.
constexpr int64_t kLeastElementsToRepack = 8;

// Like `terms.reshape(sizes)`. On the CPU a copy is made by our `stack`, which transposes faster.
at::Tensor fold_terms(const at::Tensor& terms, at::IntArrayRef sizes) {
  if (!terms.is_cpu()) return terms.reshape(sizes);
  const auto strides = at::detail::computeStride(terms.sizes(), terms.strides(), sizes);
  const bool suits = strides && (strides->back() == 1 || sizes.back() < kLeastElementsToRepack);
  return (suits ? terms : stack::stack({terms}, 0)).view(sizes);
}

std::shared_ptr<void> allocate_scratch(int64_t bytes) {
  const auto owner = std::make_shared<c10::DataPtr>(memory::output_allocator()->allocate(bytes));
  return {owner, owner->get()};
}

bool has_sum_kernel(const at::Tensor& terms) {
  const at::ScalarType dtype = terms.scalar_type();
  return dtype == at::kFloat || dtype == at::kDouble || dtype == at::kHalf ||
         dtype == at::kBFloat16;
}

// Adds each slice of `terms` along `dim` to the slot of `sums` that `index` gives for it. `terms`
// must pass has_sum_kernel, `sums` starts as zeros, and neither is empty.
void add_to_slots(const char* op, const at::Tensor& sums, const at::Tensor& index,
                  const at::Tensor& terms, int64_t dim) {
  IndexedSlots indexed(op, Indexing::kManySlots, "grad", terms, index, dim, /*drop=*/true);
  indexed.prepare_index(/*writes=*/false);
  const int64_t elements = c10::multiply_integers(terms.sizes().slice(dim + 1));
  const int64_t planes = c10::multiply_integers(terms.sizes().slice(0, dim)) / indexed.rows();
  const at::Tensor folded = fold_terms(terms, {indexed.rows(), planes, indexed.places(), elements});
  const auto extent = [&](int d) {
    return Extent{folded.size(d), folded.stride(d) * folded.element_size()};
  };
  SlotSumPlan plan{.sums = output_bytes(sums),
                   .slots = sums.size(dim),
                   .terms = input_bytes(folded),
                   .rows = extent(0),
                   .planes = extent(1),
                   .places = extent(2),
                   .elements = extent(3),
                   .is_double = terms.scalar_type() == at::kDouble,
                   .index = indexed.indices(),
                   .order = nullptr,
                   .threads = at::get_num_threads()};
  at::Tensor order;
  if (!terms.is_cpu() && cuda::needs_order(plan)) {
    order = indexed.index().argsort(/*stable=*/true, -1).contiguous();
    plan.order = order.const_data_ptr<int64_t>();
  }
  if (terms.element_size() > 2) {
    return run_kernel<cpu::sum_slots, cuda::sum_slots>(op, terms.device(), plan);
  }
  const ElementType type = *element_type(terms.scalar_type());
  terms.is_cpu() ? cpu::sum_narrow_slots(plan, type, allocate_scratch)
                 : enqueue<cuda::sum_narrow_slots>(op, terms.device(), plan, type);
}

// Like add_to_slots, for a narrow floating-point type that has no kernel: sums in float32 and
// rounds once. If the array has more slots than the index has places, each index is first replaced
// by its rank among the row's indices, so the float32 buffer is no larger than `terms`.
void add_narrow_to_slots(const char* op, at::Tensor& sums, const at::Tensor& index,
                         const at::Tensor& terms, int64_t dim) {
  const bool by_slot = sums.size(dim) <= terms.size(dim);
  const at::Tensor wide =
      allocate(op, (by_slot ? sums : terms).sizes(), at::kFloat, terms.device()).zero_();
  if (by_slot) {
    add_to_slots(op, wide, index, terms.to(at::kFloat), dim);
    return void(sums.copy_(wide));
  }
  const at::Tensor dense = index.contiguous();
  const at::Tensor ranks = at::searchsorted(std::get<0>(dense.sort()), dense);
  add_to_slots(op, wide, ranks, terms.to(at::kFloat), dim);
  // Duplicate indices all gather the same sum, so it does not matter which one the scatter keeps.
  const at::Tensor totals = gather(wide.to(terms.scalar_type()), ranks, dim, "drop", false);
  scatter(sums, index, totals, dim, "drop", /*assume_unique=*/true);
}

// Merges the dims that a gather's result has from an index of any rank.
at::Tensor merge_index_dims(const char* op, const at::Tensor& grad, const at::Tensor& index) {
  TORCH_CHECK(grad.dim() >= index.dim() && grad.sizes().slice(0, index.dim()) == index.sizes(), op,
              ": grad has shape ", grad.sizes(), "; it must start with index's shape, ",
              index.sizes());
  at::DimVector sizes(grad.sizes().slice(index.dim()));
  sizes.insert(sizes.begin(), index.numel());
  return grad.reshape(sizes);
}

}  // namespace

at::Tensor gather(const at::Tensor& array, const at::Tensor& index, int64_t dim,
                  std::string_view out_of_range, bool /*assume_unique*/) {
  return read_slots(kOperator<gather>.name, Indexing::kAnyRankOnDim0, array, index, dim,
                    out_of_range);
}

void scatter(at::Tensor& array, const at::Tensor& index, const at::Tensor& values, int64_t dim,
             std::string_view out_of_range, bool assume_unique) {
  write_slots(kOperator<scatter>.name, Indexing::kManySlots, array, index, values, dim,
              out_of_range, assume_unique);
}

at::Tensor backward(const at::Tensor& grad, const at::Tensor& index, c10::SymInt slots, int64_t dim,
                    bool assume_unique) {
  const char* op = kOperator<backward>.name;
  check_readable(op, "grad", grad);
  if (dim == 0 && index.dim() != 1) {
    check_readable(op, "index", index);
    return backward(merge_index_dims(op, grad, index), index.reshape(-1), slots, 0, assume_unique);
  }
  const IndexedSlots indexed(op, Indexing::kManySlots, "grad", grad, index, dim, /*drop=*/true);
  TORCH_CHECK(grad.is_floating_point() || grad.is_complex(), op, ": grad is ",
              dtype_name(grad.scalar_type()), "; it must be real or complex");
  indexed.check_values_shape("grad", grad);
  TORCH_CHECK(slots >= 0, op, ": slots is ", slots, "; it must be at least 0");
  at::DimVector sizes(grad.sizes());
  sizes[indexed.dim()] = slots.expect_int();
  at::Tensor out = allocate(op, sizes, grad.scalar_type(), grad.device()).zero_();
  if (out.numel() == 0 || grad.numel() == 0) return out;
  if (assume_unique) {
    scatter(out, index, grad, dim, "drop", assume_unique);
    return out;
  }
  at::Tensor sums = grad.is_complex() ? at::view_as_real(out) : out;
  const at::Tensor terms = grad.is_complex() ? at::view_as_real(grad) : grad;
  if (has_sum_kernel(terms)) {
    add_to_slots(op, sums, index, terms, indexed.dim());
  } else {
    add_narrow_to_slots(op, sums, index, terms, indexed.dim());
  }
  return out;
}

TORCH_LIBRARY_FRAGMENT(ext, library) {
  implement<gather>(library);
  implement<scatter>(library);
  fall_through_conj_and_neg<gather, scatter>(library);

  implement<backward>(library);
}

}  // namespace ext::ops::gather
