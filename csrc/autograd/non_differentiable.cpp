// Operators without a derivative: they refuse to lose a gradient, and count their writes.
#include <torch/library.h>

#include "autograd/rules.h"

namespace ext::autograd {
namespace {

using namespace handles;
using c10::DispatchKeySet;
using KeepTracking = at::AutoDispatchBelowAutograd;

void refuse_stack_gradients(at::TensorList tensors, const Tensor& out) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    refuse_gradient(kStack.name, Arg("tensors", i), tensors[i], "the out= form");
  }
  refuse_gradient(kStack.name, "out", out, "the out= form");
}

// For stack.out and _stack_into, which differ in what they return.
template <const auto& kHandle>
decltype(auto) stack_out(DispatchKeySet keys, at::TensorList tensors, int64_t dim, Tensor& out) {
  refuse_stack_gradients(tensors, out);
  return below_autograd<kHandle, KeepTracking>(keys, tensors, dim, out);
}

template <const auto& kHandle>
void track_stack_into(DispatchKeySet keys, at::TensorList tensors, int64_t dim, Tensor& out) {
  write_and_bump_version(kStack.name, "out", out,
                         [&] { below_tracking<kHandle>(keys, tensors, dim, out); });
}

Tensor& track_stack_out(DispatchKeySet keys, at::TensorList tensors, int64_t dim, Tensor& out) {
  track_stack_into<kStackOut>(keys, tensors, dim, out);
  return out;
}

Tensor range(DispatchKeySet keys, const Tensor& start, const Tensor& end, const Tensor& step,
             std::optional<at::ScalarType> dtype, std::optional<at::Device> device) {
  refuse_gradient(kRange.name, "start", start);
  refuse_gradient(kRange.name, "end", end);
  refuse_gradient(kRange.name, "step", step);
  return below_autograd<kRange>(keys, start, end, step, dtype, device);
}

void array_write(DispatchKeySet keys, Tensor& array, const Tensor& index, const Tensor& value,
                 int64_t dim, std::string_view out_of_range) {
  refuse_gradient(kArrayWrite.name, "array", array);
  refuse_gradient(kArrayWrite.name, "value", value);
  below_autograd<kArrayWrite, KeepTracking>(keys, array, index, value, dim, out_of_range);
}

void track_array_write(DispatchKeySet keys, Tensor& array, const Tensor& index, const Tensor& value,
                       int64_t dim, std::string_view out_of_range) {
  write_and_bump_version(kArrayWrite.name, "array", array, [&] {
    below_tracking<kArrayWrite>(keys, array, index, value, dim, out_of_range);
  });
}

Tensor array_read(DispatchKeySet keys, const Tensor& array, const Tensor& index, int64_t dim,
                  std::string_view out_of_range) {
  refuse_gradient(kArrayRead.name, "array", array);
  return below_autograd<kArrayRead>(keys, array, index, dim, out_of_range);
}

}  // namespace

TORCH_LIBRARY_IMPL(ext, Autograd, library) {
  library.impl("stack.out", TORCH_FN(stack_out<kStackOut>));
  library.impl("_stack_into", TORCH_FN(stack_out<kStackInto>));
  library.impl("range", TORCH_FN(range));
  library.impl("array_write", TORCH_FN(array_write));
  library.impl("array_read", TORCH_FN(array_read));
}

TORCH_LIBRARY_IMPL(ext, ADInplaceOrView, library) {
  library.impl("stack.out", TORCH_FN(track_stack_out));
  library.impl("_stack_into", TORCH_FN(track_stack_into<kStackInto>));
  library.impl("array_write", TORCH_FN(track_array_write));
}

}  // namespace ext::autograd
