#include "ops/array.h"

#include <ATen/core/DimVector.h>
#include <ATen/ops/_assert_async.h>
#include <ATen/ops/arange.h>

#include <algorithm>

#include "ops/support/checks.h"
#include "ops/support/memory.h"
#include "ops/support/planning.h"
#include "ops/support/registration.h"
#include "ops/support/slots.h"
#include "plans/array.h"

namespace ext::ops::array {
namespace {

// One index for the whole array, or one for each row of dim 0.
enum class Indexing { kSingle, kPerRow };

// The slots that a call names: the checks that reads and writes share, and their plan.
class IndexedSlots {
 public:
  // Checks all but the values of `index`. `array` has passed its own checks.
  IndexedSlots(const char* op, Indexing indexing, const at::Tensor& array, const at::Tensor& index,
               int64_t dim, std::string_view out_of_range);

  // The shape of the value that is written or read.
  at::IntArrayRef sizes() const { return sizes_; }

  // Refuses a bad index that is on the CPU. One on the GPU is left to the kernel.
  void check_indices() const;

  // Whether a kernel has anything to copy or to check.
  bool need_kernel(bool writes) const;

  // The addresses that a write may change. Needs an array with elements.
  AddressRange written_range() const;

  // `value` is what to write, or the output of a read. The plan may point into this object.
  void plan(SlotPlan& plan, const at::Tensor& value, bool writes);

  // Puts +0 where a read's index was out of range: a lazy bit turns the kernel's zeros into -0.
  void zero_dropped(const at::Tensor& out) const;

 private:
  const at::Tensor& index() const { return index_copy_.defined() ? index_copy_ : index_; }
  bool has_host_index() const { return !per_row_ && index_.is_cpu(); }
  bool is_in_range(int64_t slot) const { return 0 <= slot && slot < slot_count_; }
  SlotIndex locate_index() const;

  const char* op_;
  const at::Tensor& array_;
  const at::Tensor& index_;
  at::Tensor index_copy_;
  bool per_row_, drop_;
  at::DimVector sizes_, strides_;
  int64_t slot_count_, slot_stride_;
  int64_t host_index_ = 0;  // the one index, if has_host_index()
};

IndexedSlots::IndexedSlots(const char* op, Indexing indexing, const at::Tensor& array,
                           const at::Tensor& index, int64_t dim, std::string_view out_of_range)
    : op_(op),
      array_(array),
      index_(index),
      per_row_(indexing == Indexing::kPerRow),
      drop_(parse_drop(op, "out_of_range", out_of_range)) {
  const int64_t slot_dim = wrap_slot_dim(op, dim, array.dim(), per_row_);
  check_index_readable(op, index, "array", array);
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

  const at::IntArrayRef sizes = array.sizes(), strides = array.strides();
  for (int64_t d = 0; d < std::ssize(sizes); ++d) {
    if (d == slot_dim) continue;
    sizes_.push_back(sizes[d]);
    strides_.push_back(strides[d]);
  }
  slot_count_ = sizes[slot_dim];
  slot_stride_ = strides[slot_dim] * array.element_size();
  if (index.is_neg()) index_copy_ = index.resolve_neg();
  if (has_host_index()) host_index_ = locate_index().load(0);
}

SlotIndex IndexedSlots::locate_index() const {
  const at::Tensor& tensor = index();
  return {0, input_bytes(tensor), per_row_ ? tensor.stride(0) * tensor.element_size() : 0,
          tensor.scalar_type() == at::kInt};
}

void IndexedSlots::check_indices() const {
  if (drop_ || !index_.is_cpu()) return;
  if (!per_row_) {
    TORCH_CHECK_INDEX(is_in_range(host_index_), op_, ": index is ", host_index_, ", outside [0, ",
                      slot_count_, ")");
    return;
  }
  const SlotIndex indices = locate_index();
  // An expanded index may have more rows than could ever be visited.
  const int64_t rows = indices.stride == 0 ? lesser(sizes_[0], 1) : sizes_[0];
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t slot = indices.load(row);
    TORCH_CHECK_INDEX(is_in_range(slot), op_, ": index[", row, "] is ", slot, ", outside [0, ",
                      slot_count_, ")");
  }
}

bool IndexedSlots::need_kernel(bool writes) const {
  if (writes && slot_count_ == 0 && array_.is_cpu()) return false;  // every index is dropped
  const bool has_elements = std::find(sizes_.begin(), sizes_.end(), 0) == sizes_.end();
  return has_elements || (!drop_ && !index_.is_cpu() && index_.numel() > 0);
}

AddressRange IndexedSlots::written_range() const {
  if (!has_host_index()) return AddressRange(array_);
  if (!is_in_range(host_index_)) return {nullptr, 0};
  return {input_bytes(array_) + host_index_ * slot_stride_,
          span_bytes(array_) - (slot_count_ - 1) * slot_stride_};
}

void IndexedSlots::plan(SlotPlan& plan, const at::Tensor& value, bool writes) {
  if (has_host_index()) {
    plan.index = {host_index_, nullptr, 0, false};
  } else {
    if (index().device() != array_.device()) {
      index_copy_ = upload(op_, index(), array_.device());
    } else if (writes && array_.numel() > 0 && AddressRange(index()).overlaps(written_range())) {
      index_copy_ = copy_encoded_like(op_, index(), index());  // the write would change it
    }
    plan.index = locate_index();
  }
  plan.slots = slot_count_;
  plan.slot_stride = slot_stride_;
  plan.per_row = per_row_;
  plan.drop = drop_;

  const int64_t width = array_.element_size();
  at::IntArrayRef dst_strides = strides_, src_strides = value.strides();
  if (!writes) std::swap(dst_strides, src_strides);
  plan.rows =
      per_row_ ? Axis{sizes_[0], dst_strides[0] * width, src_strides[0] * width} : Axis{1, 0, 0};
  if (value.numel() == 0) {
    plan.copy = {.shape = {1, {0}}};
    return;
  }
  plan_copy(plan.copy, sizes().slice(per_row_), width, output_bytes(writes ? array_ : value),
            dst_strides.slice(per_row_), input_bytes(writes ? value : array_),
            src_strides.slice(per_row_));
}

void IndexedSlots::zero_dropped(const at::Tensor& out) const {
  if (!drop_) return;
  if (has_host_index()) {
    if (!is_in_range(host_index_)) out.zero_();
    return;
  }
  at::DimVector along_rows(out.dim(), 1);
  if (per_row_) along_rows[0] = sizes_[0];
  const at::Tensor slots = index().to(at::kLong).reshape(along_rows);
  out.masked_fill_(slots.lt(0).logical_or(slots.ge(slot_count_)), 0);
}

void write_slots(const char* op, Indexing indexing, at::Tensor& array, const at::Tensor& index,
                 const at::Tensor& value, int64_t dim, std::string_view out_of_range) {
  check_writable(op, "array", array);
  IndexedSlots slots(op, indexing, array, index, dim, out_of_range);
  check_like_array(op, "value", value, array);
  TORCH_CHECK(value.sizes() == slots.sizes(), op, ": value has shape ", value.sizes(),
              "; it must have a slot's shape, ", slots.sizes());
  slots.check_indices();
  if (!slots.need_kernel(/*writes=*/true)) return;

  at::Tensor copy;
  if (array.numel() > 0 &&
      (!same_encoding(value, array) || AddressRange(value).overlaps(slots.written_range()))) {
    copy = copy_encoded_like(op, value, array);
  }
  SlotPlan plan;
  slots.plan(plan, copy.defined() ? copy : value, /*writes=*/true);
  run_kernel<cpu::array_write, cuda::array_write>(op, array.device(), plan);
}

at::Tensor read_slots(const char* op, Indexing indexing, const at::Tensor& array,
                      const at::Tensor& index, int64_t dim, std::string_view out_of_range) {
  check_readable(op, "array", array);
  IndexedSlots slots(op, indexing, array, index, dim, out_of_range);
  slots.check_indices();
  at::Tensor out = allocate(op, slots.sizes(), array.scalar_type(), array.device());
  if (!slots.need_kernel(/*writes=*/false)) return out;

  SlotPlan plan;
  slots.plan(plan, out, /*writes=*/false);
  run_kernel<cpu::array_read, cuda::array_read>(op, array.device(), plan);
  if (has_lazy_bits(array)) {
    apply_lazy_bits(array, out);
    slots.zero_dropped(out);
  }
  return out;
}

// A TensorArray's length.
void check_length(const char* op, const at::Tensor& length, const at::Tensor& array) {
  check_writable(op, "length", length);
  TORCH_CHECK(length.dim() == 0 && length.scalar_type() == at::kLong && !length.is_neg(), op,
              ": length is ", dtype_name(length.scalar_type()), " with shape ", length.sizes(),
              "; it must be a 0-dim int64 tensor");
  check_same_device(op, "length", length, "array", array);
}

bool holds_one_index(const at::Tensor& tensor) {
  return tensor.numel() == 1 &&
         (tensor.scalar_type() == at::kLong || tensor.scalar_type() == at::kInt);
}

int64_t load_index(const at::Tensor& tensor) {
  return SlotIndex{0, input_bytes(tensor), 0, tensor.scalar_type() == at::kInt}.load(0);
}

void splice_on_host(const char* op, at::Tensor& array, at::Tensor& length, int64_t keep,
                    const at::Tensor& values) {
  const int64_t capacity = array.size(0), before = load_index(length), count = values.size(0);
  TORCH_CHECK(0 <= before && before <= capacity, op, ": length is ", before, ", outside [0, ",
              capacity, "]");
  const int64_t start = std::min(keep, before);
  TORCH_CHECK_INDEX(count <= capacity - start, op, ": ", count, " value(s) after ", start,
                    " exceed the capacity, ", capacity);
  const int64_t end = start + count;
  if (count > 0) {
    at::Tensor slots = array.narrow(0, start, count);
    handle<cat::cat_into>().call(values, 0, slots);
  }
  if (end < before) array.narrow(0, end, before - end).zero_();
  *length.mutable_data_ptr<int64_t>() = end;
}

// The host cannot know which slots change, so scatters pick them. A dropped slot moves no data.
void splice_on_device(at::Tensor& array, at::Tensor& length, const at::Tensor& keep,
                      const at::Tensor& values) {
  const auto scatter = [&](const at::Tensor& index, const at::Tensor& source, const char* policy) {
    handle<gather::scatter>().call(array, index, source, 0, policy, /*assume_unique=*/true);
  };
  const bool appends = keep.const_data_ptr() == length.const_data_ptr();
  at::Tensor start = length;
  if (keep.is_cpu()) {
    start = length.clamp_max(load_index(keep));
  } else if (!appends) {
    start = length.minimum(keep.reshape({}));
    at::_assert_async(start.ge(0), "ext::_array_splice: keep is negative");
  }
  const int64_t count = values.size(0);
  if (count > 0) scatter(at::arange(count, length.options()).add_(start), values, "error");
  const at::Tensor end = start.add(count);
  if (!appends) {
    const at::Tensor slots = at::arange(array.size(0), length.options());
    const at::Tensor freed = slots.masked_fill(slots.lt(end).logical_or_(slots.ge(length)), -1);
    scatter(freed, array.new_zeros(array.sizes().slice(1)).expand(array.sizes()), "drop");
  }
  length.copy_(end);
}

}  // namespace

void write(at::Tensor& array, const at::Tensor& index, const at::Tensor& value, int64_t dim,
           std::string_view out_of_range) {
  write_slots(kOperator<write>.name, Indexing::kSingle, array, index, value, dim, out_of_range);
}

void write_rows(at::Tensor& array, const at::Tensor& index, const at::Tensor& value, int64_t dim,
                std::string_view out_of_range) {
  write_slots(kOperator<write_rows>.name, Indexing::kPerRow, array, index, value, dim,
              out_of_range);
}

at::Tensor read(const at::Tensor& array, const at::Tensor& index, int64_t dim,
                std::string_view out_of_range) {
  return read_slots(kOperator<read>.name, Indexing::kSingle, array, index, dim, out_of_range);
}

at::Tensor read_rows(const at::Tensor& array, const at::Tensor& index, int64_t dim,
                     std::string_view out_of_range) {
  return read_slots(kOperator<read_rows>.name, Indexing::kPerRow, array, index, dim, out_of_range);
}

void record(at::Tensor& array, at::Tensor& length, const at::Tensor& index,
            const at::Tensor& value) {
  const char* op = kOperator<record>.name;
  check_length(op, length, array);
  const auto write_value = [&] { handle<write>().call(array, index, value, 0, "error"); };
  check_readable(kOperator<write>.name, "index", index);
  if (!holds_one_index(index)) return write_value();  // which raises the error for such an index

  // The index is read before the write, because it may be a view of the slot.
  if (index.is_cpu()) {
    const int64_t slot = load_index(index);
    write_value();
    if (!length.is_cpu()) return void(length.clamp_min_(slot + 1));
    int64_t& host_length = *length.mutable_data_ptr<int64_t>();
    host_length = std::max(host_length, slot + 1);
  } else if (index.const_data_ptr() == length.const_data_ptr()) {  // an append
    write_value();
    length.add_(1);
  } else {
    const at::Tensor end = index.reshape({}).to(at::kLong).add(1);
    write_value();
    length.clamp_min_(end);
  }
}

void splice(at::Tensor& array, at::Tensor& length, const at::Tensor& keep,
            const at::Tensor& values) {
  const char* op = kOperator<splice>.name;
  check_writable(op, "array", array);
  wrap_dim(op, 0, array.dim());
  check_length(op, length, array);
  check_dense(op, "keep", keep);
  if (!keep.is_cpu()) check_same_device(op, "keep", keep, "array", array);
  check_readable(op, "keep", keep);
  TORCH_CHECK(holds_one_index(keep), op, ": keep is ", dtype_name(keep.scalar_type()),
              " with shape ", keep.sizes(), "; it must hold one int32 or int64 element");
  check_like_array(op, "values", values, array);
  const at::IntArrayRef slot = array.sizes().slice(1);
  TORCH_CHECK(values.dim() > 0 && values.sizes().slice(1) == slot, op, ": values has shape ",
              values.sizes(), "; its slices must have a slot's shape, ", slot);
  if (keep.is_cpu()) {
    TORCH_CHECK_INDEX(load_index(keep) >= 0, op, ": keep is ", load_index(keep),
                      "; it must not be negative");
  }
  if (array.is_cpu()) return splice_on_host(op, array, length, load_index(keep), values);
  splice_on_device(array, length, keep, values);
}

bool write_if_ordinary(const at::Tensor& array, int64_t slot, const at::Tensor& value) {
  const c10::TensorImpl &whole = *array.unsafeGetTensorImpl(), &part = *value.unsafeGetTensorImpl();
  const at::IntArrayRef sizes = whole.sizes();
  if (sizes.empty() || slot < 0 || slot >= sizes[0] || part.sizes() != sizes.slice(1) ||
      part.numel() == 0 || part.dtype() != whole.dtype() || !whole.is_contiguous() ||
      !fits_its_storage(whole) || !fits_its_storage(part)) {
    return false;
  }
  const int64_t width = whole.dtype().itemsize(), bytes = part.numel() * width;
  char* const first = output_bytes(array);
  if (AddressRange(value).overlaps({first + slot * bytes, bytes})) return false;

  SlotPlan plan;
  plan_copy(plan.copy, part.sizes(), width, first, whole.strides().slice(1), input_bytes(value),
            part.strides());
  plan.rows = {1, 0, 0};
  plan.index = {slot, nullptr, 0, false};
  plan.slots = sizes[0];
  plan.slot_stride = bytes;
  plan.per_row = plan.drop = false;
  cpu::array_write(plan);
  return true;
}

TORCH_LIBRARY_FRAGMENT(ext, library) {
  implement<write>(library);
  implement<read>(library);
  implement<write_rows>(library);
  implement<read_rows>(library);
  pass_lazy_bits_through<write, read, write_rows, read_rows>(library);

  implement<record>(library);
  implement<splice>(library);
}

}  // namespace ext::ops::array
