// A TensorArray's write together with its length, so that no error can come between the two.
#include "autograd/rules.h"
#include "ops/support/planning.h"
#include "ops/support/registration.h"
#include "plans/array.h"

namespace ext {
namespace {

using namespace handles;

void array_record(Tensor& array, Tensor& length, const Tensor& index, const Tensor& value) {
  const char* op = kArrayRecord.name;
  check_writable(op, "length", length);
  TORCH_CHECK(length.dim() == 0 && length.scalar_type() == at::kLong && !length.is_neg(), op,
              ": length is ", dtype_name(length.scalar_type()), " with shape ", length.sizes(),
              "; it must be a 0-dim int64 tensor");
  check_same_device(op, "length", length, "array", array);
  const auto write = [&] { typed<kArrayWrite>().call(array, index, value, 0, "error"); };
  check_readable(kArrayWrite.name, "index", index);
  const at::ScalarType dtype = index.scalar_type();
  if (index.numel() != 1 || (dtype != at::kLong && dtype != at::kInt)) return write();  // refuses

  // The index is read first, because it may be a view of the slot.
  if (index.is_cpu()) {
    const SlotIndex at_hand{0, input_bytes(index), 0, dtype == at::kInt};
    const int64_t slot = at_hand.load(0);
    write();
    if (!length.is_cpu()) return void(length.clamp_min_(slot + 1));
    int64_t& held = *length.mutable_data_ptr<int64_t>();
    held = std::max(held, slot + 1);
  } else if (index.const_data_ptr() == length.const_data_ptr()) {
    write();
    length.add_(1);
  } else {
    const Tensor end = index.reshape({}).to(at::kLong).add(1);
    write();
    length.clamp_min_(end);
  }
}

void refuse_gradients(c10::DispatchKeySet keys, Tensor& array, Tensor& length, const Tensor& index,
                      const Tensor& value) {
  autograd::refuse_gradient(kArrayWrite.name, "array", array);
  autograd::refuse_gradient(kArrayWrite.name, "value", value);
  autograd::below_autograd<kArrayRecord, at::AutoDispatchBelowAutograd>(keys, array, length, index,
                                                                        value);
}

void track(c10::DispatchKeySet keys, Tensor& array, Tensor& length, const Tensor& index,
           const Tensor& value) {
  autograd::write_and_bump_version(kArrayRecord.name, "length", length, [&] {
    autograd::write_and_bump_version(kArrayWrite.name, "array", array, [&] {
      autograd::below_tracking<kArrayRecord>(keys, array, length, index, value);
    });
  });
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(ext, library) {
  library.set_python_module("torch_ext.ops.record");
  define(library,
         "_array_record(Tensor(a!) array, Tensor(b!) length, Tensor index, Tensor value) -> ()");
  implement(library, "_array_record", TORCH_FN(array_record));
  using enum c10::DispatchKey;
  library.impl("_array_record", torch::dispatch(Autograd, TORCH_FN(refuse_gradients)));
  library.impl("_array_record", torch::dispatch(ADInplaceOrView, TORCH_FN(track)));
}

}  // namespace ext
