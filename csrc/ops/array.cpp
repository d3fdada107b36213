#include "plans/array.h"
#include "ops/support/checks.h"
#include "ops/support/registration.h"
#include "ops/support/slots.h"

namespace ext {
namespace {

template <Indexing kIndexing>
void array_write(at::Tensor& array, const at::Tensor& index, const at::Tensor& value, int64_t dim,
                 std::string_view out_of_range) {
  const char* op = kIndexing == Indexing::kSingle ? "ext::array_write" : "ext::array_write_rows";
  check_writable(op, "array", array);
  Slots slots(op, kIndexing, array, index, dim, out_of_range);
  check_dense(op, "value", value);
  check_same_device(op, "value", value, "array", array);
  check_readable(op, "value", value);
  TORCH_CHECK(value.dtype() == array.dtype(), op, ": value is ", dtype_name(value.scalar_type()),
              "; it must be ", dtype_name(array.scalar_type()), ", like array");
  TORCH_CHECK(value.sizes() == slots.sizes(), op, ": value has shape ", value.sizes(),
              "; it must have a slot's shape, ", slots.sizes());
  slots.check_indices();
  if (!slots.need_kernel(/*writes=*/true)) return;

  at::Tensor copy;
  if (array.numel() > 0 && (!same_encoding(value, array) || Extent(value).meets(slots.reach()))) {
    copy = copy_encoded_like(op, value, array);
  }
  SlotPlan plan;
  slots.plan(plan, copy.defined() ? copy : value, /*writes=*/true);
  run_kernel<cpu::array_write, cuda::array_write>(op, array.device(), plan);
}

template <Indexing kIndexing>
at::Tensor array_read(const at::Tensor& array, const at::Tensor& index, int64_t dim,
                      std::string_view out_of_range) {
  const char* op = kIndexing == Indexing::kSingle ? "ext::array_read" : "ext::array_read_rows";
  check_readable(op, "array", array);
  Slots slots(op, kIndexing, array, index, dim, out_of_range);
  slots.check_indices();
  at::Tensor out = allocate(op, slots.sizes(), array.scalar_type(), array.device());
  if (!slots.need_kernel(/*writes=*/false)) return out;

  SlotPlan plan;
  slots.plan(plan, out, /*writes=*/false);
  run_kernel<cpu::array_read, cuda::array_read>(op, array.device(), plan);
  if (has_lazy_bits(array)) {
    apply_lazy_bits(array, out);
    slots.zero_missing(out);
  }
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
  define(library,
         "array_write_rows(Tensor(a!) array, Tensor index, Tensor value, int dim=1, *, "
         "str out_of_range=\"error\") -> ()");
  define(library,
         "array_read_rows(Tensor array, Tensor index, int dim=1, *, "
         "str out_of_range=\"error\") -> Tensor");

  implement(library, "array_write", TORCH_FN(array_write<Indexing::kSingle>));
  implement(library, "array_read", TORCH_FN(array_read<Indexing::kSingle>));
  implement(library, "array_write_rows", TORCH_FN(array_write<Indexing::kPerRow>));
  implement(library, "array_read_rows", TORCH_FN(array_read<Indexing::kPerRow>));
  for (const char* name : {"array_write", "array_read", "array_write_rows", "array_read_rows"}) {
    pass_lazy_bits_through(library, name);
  }
}

}  // namespace ext
