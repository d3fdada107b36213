#include "ops/support/slots.h"

#include "ops/support/checks.h"
#include "ops/support/planning.h"
#include "plans/array.h"

namespace ext {

Slots::Slots(const char* op, Indexing indexing, const at::Tensor& array, const at::Tensor& index,
             int64_t dim, std::string_view out_of_range)
    : op_(op),
      array_(array),
      index_(index),
      per_row_(indexing == Indexing::kPerRow),
      drop_(out_of_range == "drop") {
  TORCH_CHECK_VALUE(drop_ || out_of_range == "error", op, ": out_of_range is '", out_of_range,
                    "'; it must be 'error' or 'drop'");
  const int64_t slot_dim = wrap_dim(op, dim, array.dim());
  TORCH_CHECK_INDEX(!per_row_ || slot_dim != 0, op, ": dim is ", dim,
                    ", which holds the rows; it must be a later dim");
  check_dense(op, "index", index);
  if (!index.is_cpu()) check_same_device(op, "index", index, "array", array);
  check_readable(op, "index", index);
  const at::ScalarType dtype = index.scalar_type();
  const bool is_integer = dtype == at::kLong || dtype == at::kInt;
  if (per_row_) {
    TORCH_CHECK(is_integer && index.dim() == 1 && index.size(0) == array.size(0), op, ": index is ",
                dtype_name(dtype), " with shape ", index.sizes(),
                "; it must be int32 or int64 with shape [", array.size(0), "], one for each row");
  } else {
    TORCH_CHECK(is_integer && index.numel() == 1, op, ": index is ", dtype_name(dtype), " with ",
                index.numel(), " element(s) in shape ", index.sizes(),
                "; it must hold one int32 or int64 element");
  }

  sizes_ = without_dim(array.sizes(), slot_dim);
  strides_ = without_dim(array.strides(), slot_dim);
  slots_ = array.size(slot_dim);
  slot_stride_ = array.stride(slot_dim) * array.element_size();
  if (index.is_neg()) index_copy_ = index.resolve_neg();
  if (is_by_value()) value_ = locate_index().load(0);
}

SlotIndex Slots::locate_index() const {
  const at::Tensor& tensor = index();
  return {0, input_bytes(tensor), per_row_ ? tensor.stride(0) * tensor.element_size() : 0,
          tensor.scalar_type() == at::kInt};
}

void Slots::check_indices() const {
  if (drop_ || !index_.is_cpu()) return;
  if (!per_row_) {
    TORCH_CHECK_INDEX(holds(value_), op_, ": index is ", value_, ", outside [0, ", slots_, ")");
    return;
  }
  const SlotIndex indices = locate_index();
  // An expanded index may have more rows than could ever be visited.
  const int64_t rows = indices.stride == 0 ? lesser(sizes_[0], 1) : sizes_[0];
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t slot = indices.load(row);
    TORCH_CHECK_INDEX(holds(slot), op_, ": index[", row, "] is ", slot, ", outside [0, ", slots_,
                      ")");
  }
}

bool Slots::need_kernel(bool writes) const {
  if (writes && slots_ == 0 && array_.is_cpu()) return false;  // every index is dropped
  const bool has_elements = std::find(sizes_.begin(), sizes_.end(), 0) == sizes_.end();
  return has_elements || (!drop_ && !index_.is_cpu() && index_.numel() > 0);
}

Extent Slots::reach() const {
  if (!is_by_value()) return Extent(array_);
  if (!holds(value_)) return {nullptr, 0};
  return {input_bytes(array_) + value_ * slot_stride_,
          span_bytes(array_) - (slots_ - 1) * slot_stride_};
}

void Slots::plan(SlotPlan& plan, const at::Tensor& other, bool writes) {
  if (is_by_value()) {
    plan.index = {value_, nullptr, 0, false};
  } else {
    if (index().device() != array_.device()) {
      index_copy_ = upload(op_, index(), array_.device());
    } else if (writes && array_.numel() > 0 && Extent(index()).meets(reach())) {
      index_copy_ = copy_encoded_like(op_, index(), index());  // the write would change it
    }
    plan.index = locate_index();
  }
  plan.slots = slots_;
  plan.slot_stride = slot_stride_;
  plan.per_row = per_row_;
  plan.drop = drop_;

  const int64_t width = array_.element_size();
  at::IntArrayRef dst_strides = strides_, src_strides = other.strides();
  if (!writes) std::swap(dst_strides, src_strides);
  plan.rows =
      per_row_ ? Axis{sizes_[0], dst_strides[0] * width, src_strides[0] * width} : Axis{1, 0, 0};
  if (other.numel() == 0) {
    plan.copy = {.shape = {1, {0}}};
    return;
  }
  plan_copy(plan.copy, sizes().slice(per_row_), width, output_bytes(writes ? array_ : other),
            dst_strides.slice(per_row_), input_bytes(writes ? other : array_),
            src_strides.slice(per_row_));
}

void Slots::zero_missing(const at::Tensor& out) const {
  if (!drop_) return;
  if (is_by_value()) {
    if (!holds(value_)) out.zero_();
    return;
  }
  at::DimVector along_rows(out.dim(), 1);
  if (per_row_) along_rows[0] = sizes_[0];
  const at::Tensor slots = index().to(at::kLong).reshape(along_rows);
  out.masked_fill_(slots.lt(0).logical_or(slots.ge(slots_)), 0);
}

}  // namespace ext
