#include "ops/tensor_array.h"

#include <ATen/ops/_assert_async.h>
#include <ATen/ops/arange.h>

#include <algorithm>
#include <cstring>

#include "ops/support/memory.h"
#include "ops/support/planning.h"
#include "ops/support/registration.h"
#include "ops/support/slots.h"

namespace ext::ops::tensor_array {
namespace {

void check_length(const char* op, const at::Tensor& length, const at::Tensor& array) {
  check_writable(op, "length", length);
  TORCH_CHECK(length.dim() == 0 && length.scalar_type() == at::kLong && !length.is_neg(), op,
              ": length is ", dtype_name(length.scalar_type()), " with shape ", length.sizes(),
              "; it must be a 0-dim int64 tensor");
  check_same_device(op, "length", length, "array", array);
}

int64_t load_index(const at::Tensor& tensor) {
  return Integers{input_bytes(tensor), 0, tensor.scalar_type() == at::kInt}[0];
}

void include_slot(at::Tensor& length, int64_t slot) {
  if (!length.is_cpu()) return void(length.clamp_min_(slot + 1));
  int64_t& host_length = *length.mutable_data_ptr<int64_t>();
  host_length = std::max(host_length, slot + 1);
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

// Reading `length` on the host would synchronize, so the slots to change are computed on the device
// and written by scatters. Slots that must stay get the index -1, for which no data moves.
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

void record(at::Tensor& array, at::Tensor& length, const at::Tensor& index,
            const at::Tensor& value) {
  const char* op = kOperator<record>.name;
  check_length(op, length, array);
  const auto write_value = [&] { handle<array::write>().call(array, index, value, 0, "error"); };
  check_readable(kOperator<array::write>.name, "index", index);
  if (!holds_one_index(index)) return write_value();  // array_write raises for this index

  // The index is read before the write, because it may be a view of the slot.
  if (index.is_cpu()) {
    const int64_t slot = load_index(index);
    write_value();
    include_slot(length, slot);
  } else if (index.const_data_ptr() == length.const_data_ptr()) {  // an append
    write_value();
    length.add_(1);
  } else {
    const at::Tensor end = index.reshape({}).to(at::kLong).add(1);
    write_value();
    length.clamp_min_(end);
  }
}

void record_many(at::Tensor& array, at::Tensor& length, const at::Tensor& index,
                 const at::Tensor& values) {
  const char* op = kOperator<record_many>.name;
  check_length(op, length, array);
  check_writable(op, "array", array);
  // The index is read before the write, because it may be a view of the array.
  const IndexedSlots slots(op, Indexing::kManySlots, "array", array, index, 0, /*drop=*/false);
  const at::Tensor last = slots.places() > 0 ? slots.index().max() : at::Tensor();
  write_slots(op, Indexing::kManySlots, array, index, values, 0, "error", /*assume_unique=*/false);
  if (!last.defined()) return;
  if (last.is_cpu()) return include_slot(length, load_index(last));
  length.clamp_min_(last.to(at::kLong).add(1));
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

bool try_write_slot(const at::Tensor& array, int64_t slot, const at::Tensor& value) {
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
  if (part.is_contiguous()) {
    std::memcpy(first + slot * bytes, input_bytes(value), bytes);
    return true;
  }

  GatherPlan plan;
  plan_copy(plan.copy.item, part.sizes(), width, first, whole.strides().slice(1),
            input_bytes(value), part.strides());
  plan.copy.rows = plan.copy.places = {1, 0};
  plan.copy.to_grid = false;
  plan.map = {.index = {.host_slot = slot}, .array = first, .slots = {sizes[0], bytes}};
  cpu::array_write(plan);
  return true;
}

TORCH_LIBRARY_FRAGMENT(ext, library) {
  implement<record>(library);
  implement<record_many>(library);
  implement<splice>(library);
}

}  // namespace ext::ops::tensor_array
