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

TensorPair ranges(DispatchKeySet keys, const Tensor& starts, const Tensor& ends,
                  const std::optional<Tensor>& steps, std::optional<c10::SymInt> output_size,
                  const at::Scalar& fill, std::optional<at::ScalarType> dtype,
                  std::string_view on_overflow) {
  refuse_gradient(kRanges.name, "starts", starts);
  refuse_gradient(kRanges.name, "ends", ends);
  if (steps) refuse_gradient(kRanges.name, "steps", *steps);
  return below_autograd<kRanges>(keys, starts, ends, steps, std::move(output_size), fill, dtype,
                                 on_overflow);
}

template <const auto& kHandle>
void array_write(DispatchKeySet keys, Tensor& array, const Tensor& index, const Tensor& value,
                 int64_t dim, std::string_view out_of_range) {
  refuse_gradient(kHandle.name, "array", array);
  refuse_gradient(kHandle.name, "value", value);
  below_autograd<kHandle, KeepTracking>(keys, array, index, value, dim, out_of_range);
}

template <const auto& kHandle>
void track_array_write(DispatchKeySet keys, Tensor& array, const Tensor& index, const Tensor& value,
                       int64_t dim, std::string_view out_of_range) {
  write_and_bump_version(kHandle.name, "array", array, [&] {
    below_tracking<kHandle>(keys, array, index, value, dim, out_of_range);
  });
}

template <const auto& kHandle>
Tensor array_read(DispatchKeySet keys, const Tensor& array, const Tensor& index, int64_t dim,
                  std::string_view out_of_range) {
  refuse_gradient(kHandle.name, "array", array);
  return below_autograd<kHandle>(keys, array, index, dim, out_of_range);
}

}  // namespace

TORCH_LIBRARY_IMPL(ext, Autograd, library) {
  library.impl("stack.out", TORCH_FN(stack_out<kStackOut>));
  library.impl("_stack_into", TORCH_FN(stack_out<kStackInto>));
  library.impl("range", TORCH_FN(range));
  library.impl("ranges", TORCH_FN(ranges));
  library.impl("array_write", TORCH_FN(array_write<kArrayWrite>));
  library.impl("array_read", TORCH_FN(array_read<kArrayRead>));
  library.impl("array_write_rows", TORCH_FN(array_write<kArrayWriteRows>));
  library.impl("array_read_rows", TORCH_FN(array_read<kArrayReadRows>));
}

TORCH_LIBRARY_IMPL(ext, ADInplaceOrView, library) {
  library.impl("stack.out", TORCH_FN(track_stack_out));
  library.impl("_stack_into", TORCH_FN(track_stack_into<kStackInto>));
  library.impl("array_write", TORCH_FN(track_array_write<kArrayWrite>));
  library.impl("array_write_rows", TORCH_FN(track_array_write<kArrayWriteRows>));
}

}  // namespace ext::autograd
