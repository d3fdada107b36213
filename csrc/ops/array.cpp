#include "cpu/kernels.h"
#include "ops/checks.h"
#include "ops/memory.h"
#include "ops/planning.h"
#include "ops/registration.h"

namespace ext {
namespace {

constexpr const char* kWrite = "ext::array_write";
constexpr const char* kRead = "ext::array_read";

// The slot that a call names, after the checks that reads and writes share.
class Slot {
 public:
  Slot(const char* op, const at::Tensor& array, const at::Tensor& index, int64_t dim,
       std::string_view out_of_range)
      : op_(op), drop_(out_of_range == "drop") {
    TORCH_CHECK_VALUE(drop_ || out_of_range == "error", op, ": out_of_range is '", out_of_range,
                      "'; it must be 'error' or 'drop'");
    dim = wrap_dim(op, dim, array.dim());
    check_readable(op, "index", index);
    const at::ScalarType dtype = index.scalar_type();
    TORCH_CHECK(index.numel() == 1 && (dtype == at::kLong || dtype == at::kInt), op, ": index is ",
                dtype_name(dtype), " with ", index.numel(), " element(s) in shape ", index.sizes(),
                "; it must hold one int32 or int64 element");

    sizes = without_dim(array.sizes(), dim);
    strides = without_dim(array.strides(), dim);
    slots_ = array.size(dim);
    stride_ = array.stride(dim) * array.element_size();
    // Read now, once: the index may be an element of the very array that is written.
    const SlotIndex in_memory{0, index.const_data_ptr(), dtype == at::kInt};
    index_ = index.is_neg() ? index.item<int64_t>() : in_memory.load();
  }

  bool exists() const { return 0 <= index_ && index_ < slots_; }

  void check_index() const {
    TORCH_CHECK_INDEX(drop_ || exists(), op_, ": index is ", index_, ", outside [0, ", slots_, ")");
  }

  // Needs a slot that exists and has elements.
  Extent extent(const at::Tensor& array) const {
    return {input_bytes(array) + index_ * stride_, span_bytes(array) - (slots_ - 1) * stride_};
  }

  void describe(SlotPlan& plan) const {
    plan.index = {index_, nullptr, false};
    plan.slots = slots_;
    plan.slot_stride = stride_;
    plan.drop = drop_;
  }

  at::DimVector sizes, strides;

 private:
  const char* op_;
  bool drop_;
  int64_t slots_, stride_, index_;
};

void array_write(at::Tensor& array, const at::Tensor& index, const at::Tensor& value, int64_t dim,
                 std::string_view out_of_range) {
  check_writable(kWrite, "array", array);
  const Slot slot(kWrite, array, index, dim, out_of_range);
  const at::IntArrayRef sizes = slot.sizes;
  check_dense(kWrite, "value", value);
  check_same_device(kWrite, "value", value, "array", array);
  check_readable(kWrite, "value", value);
  TORCH_CHECK(value.dtype() == array.dtype(), kWrite, ": value is ",
              dtype_name(value.scalar_type()), "; it must be ", dtype_name(array.scalar_type()),
              ", like array");
  TORCH_CHECK(value.sizes() == sizes, kWrite, ": value has shape ", value.sizes(),
              "; it must have a slot's shape, ", sizes);
  slot.check_index();
  if (!slot.exists() || value.numel() == 0) return;

  char* const destination = output_bytes(array);
  at::Tensor copy;
  if (!same_encoding(value, array) || Extent(value).meets(slot.extent(array))) {
    copy = copy_encoded_like(kWrite, value, array);
  }
  const at::Tensor& source = copy.defined() ? copy : value;
  SlotPlan plan;
  slot.describe(plan);
  plan_copy(plan.copy, sizes, array.element_size(), destination, slot.strides, input_bytes(source),
            source.strides());
  cpu::array_write(plan);
}

at::Tensor array_read(const at::Tensor& array, const at::Tensor& index, int64_t dim,
                      std::string_view out_of_range) {
  check_readable(kRead, "array", array);
  const Slot slot(kRead, array, index, dim, out_of_range);
  slot.check_index();
  at::Tensor out = allocate(kRead, slot.sizes, array.scalar_type(), array.device());
  if (out.numel() == 0) return out;

  SlotPlan plan;
  slot.describe(plan);
  plan_copy(plan.copy, slot.sizes, array.element_size(), output_bytes(out), out.strides(),
            input_bytes(array), slot.strides);
  cpu::array_read(plan);
  if (slot.exists()) apply_lazy_bits(array, out);  // a dropped read is +0, whatever the bits
  return out;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(ext, library) {
  library.set_python_module("torch_ext.ops.array");
  define(library,
         "array_write(Tensor(a!) array, Tensor index, Tensor value, int dim=0, *, "
         "str out_of_range=\"error\") -> ()");
  define(
      library,
      "array_read(Tensor array, Tensor index, int dim=0, *, str out_of_range=\"error\") -> Tensor");

  library.impl("array_write", on_any_backend(TORCH_FN(array_write)));
  library.impl("array_read", on_any_backend(TORCH_FN(array_read)));
  for (const char* name : {"array_write", "array_read"}) pass_lazy_bits_through(library, name);
}

}  // namespace ext
