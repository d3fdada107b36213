// Several functions here are flattened, because calls to torch's accessors would otherwise be a
// noticeable part of a small read or write.
#include "ops/support/slots.h"

#include <string>
#include <utility>

#include "ops/support/planning.h"
#include "plans/gather_on_gpu.h"

namespace ext {
namespace {

bool has_index_dtype(const at::Tensor& tensor) {
  return tensor.scalar_type() == at::kLong || tensor.scalar_type() == at::kInt;
}

// Returns `dim` as a non-negative number. With an index for each row, it must not be dim 0.
int64_t wrap_slot_dim(const char* op, int64_t dim, int64_t rank, bool per_row) {
  const int64_t slot_dim = wrap_dim(op, dim, rank);
  TORCH_CHECK_INDEX(!per_row || slot_dim != 0, op, ": dim is ", dim,
                    ", which holds the rows; it must be a later dim");
  return slot_dim;
}

// An index may be on the CPU or on the array's device.
void check_index_readable(const char* op, const at::Tensor& index, ArgName array_arg,
                          const at::Tensor& array) {
  check_dense(op, "index", index);
  if (!index.is_cpu()) check_same_device(op, "index", index, array_arg, array);
  check_readable(op, "index", index);
}

bool needs_flattening(const at::Tensor& array, const at::Tensor& index, int64_t dim) {
  return index.defined() && index.dim() != 1 && (dim == 0 || dim == -array.dim());
}

}  // namespace

[[gnu::flatten]] bool holds_one_index(const at::Tensor& tensor) {
  return tensor.numel() == 1 && has_index_dtype(tensor);
}

void check_like_array(const char* op, ArgName arg, const at::Tensor& value,
                      const at::Tensor& array) {
  check_dense(op, arg, value);
  check_same_device(op, arg, value, "array", array);
  check_readable(op, arg, value);
  TORCH_CHECK(value.dtype() == array.dtype(), op, ": ", arg, " is ",
              dtype_name(value.scalar_type()), "; it must be ", dtype_name(array.scalar_type()),
              ", like array");
}

IndexedSlots::IndexedSlots(const char* op, Indexing indexing, ArgName array_arg,
                           const at::Tensor& array, const at::Tensor& index, int64_t dim, bool drop)
    : op_(op),
      array_(array),
      index_(index),
      one_slot_(indexing == Indexing::kOneSlot || indexing == Indexing::kOneSlotPerRow),
      per_row_(indexing == Indexing::kOneSlotPerRow),
      is_flattened_(indexing == Indexing::kAnyRankOnDim0 && needs_flattening(array, index, dim)),
      drop_(drop) {
  one_slot_ ? check_one_slot_index(array_arg, dim) : check_many_slots_index(array_arg, dim);
  is_host_index_ = indexing == Indexing::kOneSlot && index.is_cpu();
  rows_ = per_row_ ? index.sizes().front() : 1;
  places_ = one_slot_ ? 1 : (is_flattened_ ? index.numel() : index.sizes().back());
  slots_ = array.sizes()[dim_];
  if (index.is_neg() || (is_flattened_ && !index.is_contiguous())) {
    replace_index(allocate(op, index.sizes(), index.scalar_type(), index.device()).copy_(index));
  } else {
    locate_index();
  }
}

void IndexedSlots::check_one_slot_index(ArgName array_arg, int64_t dim) {
  dim_ = wrap_slot_dim(op_, dim, array_.dim(), per_row_);
  check_index_readable(op_, index_, array_arg, array_);
  if (per_row_) {
    TORCH_CHECK(has_index_dtype(index_) && index_.dim() == 1 && index_.size(0) == array_.size(0),
                op_, ": index is ", dtype_name(index_.scalar_type()), " with shape ",
                index_.sizes(), "; it must be int32 or int64 with shape [", array_.size(0),
                "], one for each row");
  } else {
    TORCH_CHECK(holds_one_index(index_), op_, ": index is ", dtype_name(index_.scalar_type()),
                " with ", index_.numel(), " element(s) in shape ", index_.sizes(),
                "; it must hold one int32 or int64 element");
  }
}

void IndexedSlots::check_many_slots_index(ArgName array_arg, int64_t dim) {
  check_index_readable(op_, index_, array_arg, array_);
  per_row_ = !is_flattened_ && index_.dim() == 2;
  TORCH_CHECK(has_index_dtype(index_) && (is_flattened_ || per_row_ || index_.dim() == 1), op_,
              ": index is ", dtype_name(index_.scalar_type()), " with shape ", index_.sizes(),
              "; it must be int32 or int64", is_flattened_ ? "" : " with shape [n] or [rows, n]");
  dim_ = wrap_slot_dim(op_, dim, array_.dim(), per_row_);
  TORCH_CHECK(!per_row_ || index_.size(0) == array_.size(0), op_, ": index has shape ",
              index_.sizes(), "; it must have ", array_.size(0), " row(s), like ", array_arg);
}

// How an error shows the position of a bad index, such as "[1, 0]". A single index has none.
std::string IndexedSlots::subscript_of(const cpu::BadIndex& bad) const {
  if (index_.dim() == 0 || (one_slot_ && !per_row_)) return "";
  at::DimVector position(index_.dim());
  for (int64_t d = index_.dim() - 1, rest = bad.row * places_ + bad.place; d >= 0; --d) {
    position[d] = rest % index_.size(d);
    rest /= index_.size(d);
  }
  return c10::str(at::IntArrayRef(position));
}

void IndexedSlots::replace_index(at::Tensor copy) {
  index_copy_ = std::move(copy);
  locate_index();
}

[[gnu::flatten]] void IndexedSlots::locate_index() {
  const at::Tensor& tensor = index();
  const bool is_int32 = tensor.scalar_type() == at::kInt;
  const int64_t width = is_int32 ? sizeof(int32_t) : sizeof(int64_t);
  const int64_t stride = one_slot_ ? 0 : (is_flattened_ ? 1 : tensor.strides().back());
  const Integers first_row{input_bytes(tensor), stride * width, is_int32};
  indices_ = is_host_index_ ? SlotIndices{.host_slot = first_row[0]}
                            : SlotIndices{first_row, per_row_ ? tensor.strides()[0] * width : 0};
}

[[gnu::flatten]] at::DimVector IndexedSlots::values_shape() const {
  if (one_slot_) return without_dim(array_.sizes(), dim_);
  at::DimVector sizes(array_.sizes());
  sizes[dim_] = places_;
  return sizes;
}

at::DimVector IndexedSlots::result_shape() const {
  if (!is_flattened_) return values_shape();
  at::DimVector sizes(index_.sizes());
  sizes.append(array_.sizes().begin() + 1, array_.sizes().end());
  return sizes;
}

void IndexedSlots::check_values_shape(ArgName arg, const at::Tensor& values) const {
  const at::DimVector sizes = values_shape();
  TORCH_CHECK(values.sizes() == at::IntArrayRef(sizes), op_, ": ", arg, " has shape ",
              values.sizes(), "; it must have ", one_slot_ ? "a slot's" : "the named slots'",
              " shape, ", at::IntArrayRef(sizes));
}

void IndexedSlots::check_indices() const {
  if (drop_ || !index_.is_cpu()) return;
  if (is_host_index_ && is_slot(indices_.host_slot, slots_)) return;
  const auto bad = is_host_index_ ? cpu::BadIndex{0, 0, indices_.host_slot}
                                  : cpu::find_bad_index(indices_, rows_, places_, slots_);
  TORCH_CHECK_INDEX(!bad, op_, ": index", subscript_of(*bad), " is ", bad->value, ", outside [0, ",
                    slots_, ")");
}

[[gnu::flatten]] AddressRange IndexedSlots::written_range() const {
  if (!is_host_index_) return AddressRange(array_);
  if (!is_slot(indices_.host_slot, slots_)) return {nullptr, 0};
  const int64_t slot_stride = array_.strides()[dim_] * array_.element_size();
  return {input_bytes(array_) + indices_.host_slot * slot_stride,
          span_bytes(array_) - (slots_ - 1) * slot_stride};
}

void IndexedSlots::prepare_index(bool writes) {
  if (is_host_index_) return;
  if (index().device() != array_.device()) {
    replace_index(upload(op_, index(), array_.device()));
  } else if (writes && array_.numel() > 0 && AddressRange(index()).overlaps(written_range())) {
    replace_index(copy_encoded_like(op_, index(), index()));
  }
}

[[gnu::flatten]] void IndexedSlots::plan(GatherPlan& plan, const at::Tensor& values, bool writes) {
  prepare_index(writes);
  const int64_t width = array_.element_size();
  const at::IntArrayRef array_strides = array_.strides(), values_strides = values.strides();
  char* const array = writes ? output_bytes(array_) : input_bytes(array_);
  plan.map = {indices_,
              array,
              per_row_ ? array_strides[0] * width : 0,
              {slots_, array_strides[dim_] * width}};
  plan.one_slot = one_slot_;
  plan.per_row = per_row_ || is_flattened_;  // a GPU's assertion then names index.flatten()
  plan.drop = drop_;
  plan.unique = true;
  plan.table = nullptr;

  SegmentPlan& copy = plan.copy;
  copy.rows = {rows_, per_row_ ? values_strides[0] * width : 0};
  copy.places = {places_, one_slot_ ? 0 : values_strides[dim_] * width};
  copy.to_grid = !writes;
  copy.fill = {};
  if (values.numel() == 0) {
    copy.item = {.shape = {1, {0}}};
    return;
  }
  // An item is what one element of the index selects. It is described in the dims of `values`.
  at::DimVector item(values.sizes());
  if (per_row_) item[0] = 1;
  if (!one_slot_) item[dim_] = 1;
  const at::DimVector other_strides =
      one_slot_ ? without_dim(array_strides, dim_) : at::DimVector();
  const at::IntArrayRef slot_strides = one_slot_ ? other_strides : array_strides;
  if (writes) {
    plan_copy(copy.item, item, width, array, slot_strides, input_bytes(values), values_strides);
  } else {
    plan_copy(copy.item, item, width, output_bytes(values), values_strides, array, slot_strides);
  }
}

void IndexedSlots::zero_dropped(const at::Tensor& out) const {
  if (!drop_) return;
  if (is_host_index_) {
    if (!is_slot(indices_.host_slot, slots_)) out.zero_();
    return;
  }
  at::DimVector mask_shape(out.dim(), 1);
  if (per_row_) mask_shape[0] = rows_;
  if (!one_slot_) mask_shape[dim_] = places_;
  const at::Tensor slots = index().to(at::kLong).reshape(mask_shape);
  out.masked_fill_(slots.lt(0).logical_or(slots.ge(slots_)), 0);
}

at::Tensor read_slots(const char* op, Indexing indexing, const at::Tensor& array,
                      const at::Tensor& index, int64_t dim, std::string_view out_of_range) {
  check_readable(op, "array", array);
  const bool drop = parse_drop(op, "out_of_range", out_of_range);
  IndexedSlots slots(op, indexing, "array", array, index, dim, drop);
  at::Tensor out = allocate(op, slots.result_shape(), array.scalar_type(), array.device());
  // The output of a call that raises is never seen, so CPU kernels check the index as they copy.
  if (!array.is_cpu() || out.numel() == 0) slots.check_indices();
  if (out.numel() == 0 && !slots.kernel_must_check()) return out;

  using Held = c10::MaybeOwned<at::Tensor>;
  const Held values =
      slots.is_flattened() ? Held::owned(out.view(slots.values_shape())) : Held::borrowed(out);
  GatherPlan plan;
  slots.plan(plan, *values, /*writes=*/false);
  if (array.is_cpu()) {
    const bool all_in_range = plan.one_slot ? cpu::array_read(plan) : cpu::array_gather(plan);
    if (!all_in_range) slots.check_indices();
  } else {
    enqueue<cuda::array_gather>(op, array.device(), plan);
  }
  if (has_conj_or_neg_bit(array)) {
    apply_conj_and_neg_bits(array, out);
    slots.zero_dropped(*values);
  }
  return out;
}

void write_slots(const char* op, Indexing indexing, at::Tensor& array, const at::Tensor& index,
                 const at::Tensor& values, int64_t dim, std::string_view out_of_range,
                 bool assume_unique) {
  check_writable(op, "array", array);
  const bool drop = parse_drop(op, "out_of_range", out_of_range);
  IndexedSlots slots(op, indexing, "array", array, index, dim, drop);
  const char* values_arg = indexing == Indexing::kManySlots ? "values" : "value";
  check_like_array(op, values_arg, values, array);
  slots.check_values_shape(values_arg, values);
  slots.check_indices();
  const bool copies = values.numel() > 0 && array.numel() > 0;
  if (!copies && !slots.kernel_must_check()) return;

  at::Tensor copy, table;
  if (copies &&
      (!same_encoding(values, array) || AddressRange(values).overlaps(slots.written_range()))) {
    copy = copy_encoded_like(op, values, array);
  }
  GatherPlan plan;
  slots.plan(plan, copy.defined() ? copy : values, /*writes=*/true);
  if (array.is_cpu()) return plan.one_slot ? cpu::array_write(plan) : cpu::array_scatter(plan);

  plan.unique = assume_unique || !copies;
  if (cuda::needs_table(plan)) {
    table =
        allocate(op, {slots.rows(), cuda::table_size(slots.places())}, at::kLong, array.device());
    plan.table = static_cast<uint64_t*>(table.mutable_data_ptr());
  }
  enqueue<cuda::array_scatter>(op, array.device(), plan);
}

}  // namespace ext
