#include "ops/gather.h"

#include <ATen/core/DimVector.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/view_as_real.h>
#include <c10/util/accumulate.h>

#include "ops/support/memory.h"
#include "ops/support/planning.h"
#include "ops/support/registration.h"
#include "ops/support/slots.h"
#include "plans/gather.h"

namespace ext::ops::gather {
namespace {

// The slots that a call names: the checks of its index, and its plan.
class NamedSlots {
 public:
  // Checks all but the values of `index`. `array` has passed its own checks.
  NamedSlots(const char* op, ArgName array_arg, const at::Tensor& array, const at::Tensor& index,
             int64_t dim, bool drop);

  const at::Tensor& index() const { return index_copy_.defined() ? index_copy_ : index_; }
  int64_t dim() const { return dim_; }
  int64_t rows() const { return per_row_ ? index_.size(0) : 1; }
  int64_t places() const { return places_; }

  // The array's shape, with `count` slots.
  at::DimVector sizes_with(int64_t count) const;

  // Refuses a bad index that is on the CPU. One on the GPU is left to the kernel.
  void check_indices() const;
  bool kernel_must_check() const { return !drop_ && !index_.is_cpu() && index_.numel() > 0; }

  // Puts the index on the array's device, and out of the way of a write.
  void prepare_index(bool writes);
  SlotIndices locate_index() const;

  // `grid` is the values, or the output of a gather. The plan may point into this object.
  void plan(GatherPlan& plan, const at::Tensor& grid, bool writes);

  // Puts +0 where a gather's index was out of range: a lazy bit turns the kernel's zeros into -0.
  void zero_dropped(const at::Tensor& out) const;

 private:
  const char* op_;
  const at::Tensor& array_;
  const at::Tensor& index_;
  at::Tensor index_copy_;
  bool per_row_, drop_;
  int64_t dim_, places_;
};

NamedSlots::NamedSlots(const char* op, ArgName array_arg, const at::Tensor& array,
                       const at::Tensor& index, int64_t dim, bool drop)
    : op_(op), array_(array), index_(index), drop_(drop) {
  check_index_readable(op, index, array_arg, array);
  const at::ScalarType dtype = index.scalar_type();
  per_row_ = index.dim() == 2;
  TORCH_CHECK((dtype == at::kLong || dtype == at::kInt) && (per_row_ || index.dim() == 1), op,
              ": index is ", dtype_name(dtype), " with shape ", index.sizes(),
              "; it must be int32 or int64 with shape [n] or [rows, n]");
  dim_ = wrap_slot_dim(op, dim, array.dim(), per_row_);
  TORCH_CHECK(!per_row_ || index.size(0) == array.size(0), op, ": index has shape ", index.sizes(),
              "; it must have ", array.size(0), " row(s), like ", array_arg);
  places_ = index.sizes().back();
  if (index.is_neg()) index_copy_ = index.resolve_neg();
}

at::DimVector NamedSlots::sizes_with(int64_t count) const {
  at::DimVector sizes(array_.sizes());
  sizes[dim_] = count;
  return sizes;
}

SlotIndices NamedSlots::locate_index() const {
  const at::Tensor& tensor = index();
  const at::IntArrayRef strides = tensor.strides();
  const int64_t width = tensor.element_size();
  return {{input_bytes(tensor), strides.back() * width, tensor.scalar_type() == at::kInt},
          per_row_ ? strides[0] * width : 0};
}

void NamedSlots::check_indices() const {
  if (drop_ || !index_.is_cpu()) return;
  const int64_t slots = array_.sizes()[dim_];
  const auto bad = cpu::find_bad_index(locate_index(), rows(), places_, slots);
  TORCH_CHECK_INDEX(!bad, op_, ": index[", per_row_ ? c10::str(bad->row, ", ") : "", bad->place,
                    "] is ", bad->value, ", outside [0, ", slots, ")");
}

void NamedSlots::prepare_index(bool writes) {
  if (index().device() != array_.device()) {
    index_copy_ = upload(op_, index(), array_.device());
  } else if (writes && array_.numel() > 0 && AddressRange(index()).overlaps(AddressRange(array_))) {
    index_copy_ = copy_encoded_like(op_, index(), index());
  }
}

void NamedSlots::plan(GatherPlan& plan, const at::Tensor& grid, bool writes) {
  prepare_index(writes);
  const int64_t width = array_.element_size();
  const at::IntArrayRef array_strides = array_.strides(), grid_strides = grid.strides();
  char* const array = writes ? output_bytes(array_) : input_bytes(array_);
  plan.map = {locate_index(),
              array,
              per_row_ ? array_strides[0] * width : 0,
              {array_.sizes()[dim_], array_strides[dim_] * width}};
  plan.per_row = per_row_;
  plan.drop = drop_;
  plan.unique = true;
  plan.table = nullptr;

  SegmentPlan& copy = plan.copy;
  copy.rows = {rows(), per_row_ ? grid_strides[0] * width : 0};
  copy.places = {places_, grid_strides[dim_] * width};
  copy.to_grid = !writes;
  copy.fill = {};
  if (grid.numel() == 0) {
    copy.item = {.shape = {1, {0}}};
    return;
  }
  at::DimVector item(grid.sizes());
  item[dim_] = 1;
  if (per_row_) item[0] = 1;
  if (writes) {
    plan_copy(copy.item, item, width, array, array_strides, input_bytes(grid), grid_strides);
  } else {
    plan_copy(copy.item, item, width, output_bytes(grid), grid_strides, array, array_strides);
  }
}

void NamedSlots::zero_dropped(const at::Tensor& out) const {
  if (!drop_) return;
  at::DimVector along_places(out.dim(), 1);
  along_places[0] = rows();
  along_places[dim_] = places_;
  const at::Tensor slots = index().to(at::kLong).reshape(along_places);
  out.masked_fill_(slots.lt(0).logical_or(slots.ge(array_.size(dim_))), 0);
}

// Adds the places of a float or double `terms` into the zeros of `sums`. Both have elements.
void add_to_slots(const char* op, const at::Tensor& sums, const at::Tensor& index,
                  const at::Tensor& terms, int64_t dim) {
  NamedSlots named(op, "grad", terms, index, dim, /*drop=*/true);
  named.prepare_index(/*writes=*/false);
  const int64_t elements = c10::multiply_integers(terms.sizes().slice(dim + 1));
  const at::Tensor folded = terms.reshape({named.rows(), -1, named.places(), elements});
  const auto extent = [&](int d) {
    return Extent{folded.size(d), folded.stride(d) * folded.element_size()};
  };
  at::Tensor order;
  if (!terms.is_cpu()) order = named.index().argsort(/*stable=*/true, -1).contiguous();
  const SlotSumPlan plan{.sums = output_bytes(sums),
                         .slots = sums.size(dim),
                         .terms = input_bytes(folded),
                         .rows = extent(0),
                         .planes = extent(1),
                         .places = extent(2),
                         .elements = extent(3),
                         .is_double = terms.scalar_type() == at::kDouble,
                         .index = named.locate_index(),
                         .order = order.defined() ? order.const_data_ptr<int64_t>() : nullptr};
  run_kernel<cpu::sum_slots, cuda::sum_slots>(op, terms.device(), plan);
}

// The same for narrower floats, which are summed as float32 and rounded once. The wide sums have a
// slot for each place, or for each of the array's if those are fewer.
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
  // Places that name one slot now hold the same sum, so any of them may win.
  const at::Tensor totals = gather(wide.to(terms.scalar_type()), ranks, dim, "drop", false);
  scatter(sums, index, totals, dim, "drop", /*assume_unique=*/true);
}

}  // namespace

at::Tensor gather(const at::Tensor& array, const at::Tensor& index, int64_t dim,
                  std::string_view out_of_range, bool /*assume_unique*/) {
  const char* op = kOperator<gather>.name;
  check_readable(op, "array", array);
  NamedSlots named(op, "array", array, index, dim, parse_drop(op, "out_of_range", out_of_range));
  at::Tensor out =
      allocate(op, named.sizes_with(named.places()), array.scalar_type(), array.device());
  // No one sees the output of a refused call, so the CPU kernel checks the index as it copies.
  if (!array.is_cpu() || out.numel() == 0) named.check_indices();
  if (out.numel() == 0 && !named.kernel_must_check()) return out;

  GatherPlan plan;
  named.plan(plan, out, /*writes=*/false);
  if (!array.is_cpu()) {
    enqueue<cuda::array_gather>(op, array.device(), plan);
  } else if (!cpu::array_gather(plan)) {
    named.check_indices();
  }
  if (has_lazy_bits(array)) {
    apply_lazy_bits(array, out);
    named.zero_dropped(out);
  }
  return out;
}

void scatter(at::Tensor& array, const at::Tensor& index, const at::Tensor& values, int64_t dim,
             std::string_view out_of_range, bool assume_unique) {
  const char* op = kOperator<scatter>.name;
  check_writable(op, "array", array);
  NamedSlots named(op, "array", array, index, dim, parse_drop(op, "out_of_range", out_of_range));
  check_like_array(op, "values", values, array);
  const at::DimVector sizes = named.sizes_with(named.places());
  TORCH_CHECK(values.sizes() == at::IntArrayRef(sizes), op, ": values has shape ", values.sizes(),
              "; it must have the named slots' shape, ", at::IntArrayRef(sizes));
  named.check_indices();
  const bool copies = values.numel() > 0 && array.numel() > 0;
  if (!copies && !named.kernel_must_check()) return;

  at::Tensor copy, table;
  if (copies &&
      (!same_encoding(values, array) || AddressRange(values).overlaps(AddressRange(array)))) {
    copy = copy_encoded_like(op, values, array);
  }
  GatherPlan plan;
  named.plan(plan, copy.defined() ? copy : values, /*writes=*/true);
  plan.unique = assume_unique || !copies;
  if (!array.is_cpu() && !plan.unique && cuda::table_size(named.places()) > 0) {
    table =
        allocate(op, {named.rows(), cuda::table_size(named.places())}, at::kLong, array.device());
    plan.table = static_cast<uint64_t*>(table.mutable_data_ptr());
  }
  run_kernel<cpu::array_scatter, cuda::array_scatter>(op, array.device(), plan);
}

at::Tensor backward(const at::Tensor& grad, const at::Tensor& index, c10::SymInt slots, int64_t dim,
                    bool assume_unique) {
  const char* op = kOperator<backward>.name;
  check_readable(op, "grad", grad);
  const NamedSlots named(op, "grad", grad, index, dim, /*drop=*/true);
  TORCH_CHECK(grad.is_floating_point() || grad.is_complex(), op, ": grad is ",
              dtype_name(grad.scalar_type()), "; it must be real or complex");
  const at::DimVector sizes = named.sizes_with(named.places());
  TORCH_CHECK(grad.sizes() == at::IntArrayRef(sizes), op, ": grad has shape ", grad.sizes(),
              "; it must have the named slots' shape, ", at::IntArrayRef(sizes));
  TORCH_CHECK(slots >= 0, op, ": slots is ", slots, "; it must be at least 0");
  at::Tensor out =
      allocate(op, named.sizes_with(slots.expect_int()), grad.scalar_type(), grad.device()).zero_();
  if (out.numel() == 0 || grad.numel() == 0) return out;
  if (assume_unique) {
    scatter(out, index, grad, dim, "drop", assume_unique);
    return out;
  }
  at::Tensor sums = grad.is_complex() ? at::view_as_real(out) : out;
  const at::Tensor terms = grad.is_complex() ? at::view_as_real(grad) : grad;
  if (terms.scalar_type() == at::kFloat || terms.scalar_type() == at::kDouble) {
    add_to_slots(op, sums, index, terms, named.dim());
  } else {
    add_narrow_to_slots(op, sums, index, terms, named.dim());
  }
  return out;
}

TORCH_LIBRARY_FRAGMENT(ext, library) {
  implement<gather>(library);
  implement<scatter>(library);
  pass_lazy_bits_through<gather, scatter>(library);

  implement<backward>(library);
}

}  // namespace ext::ops::gather
