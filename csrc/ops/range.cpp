#include "plans/range.h"
#include "ops/support/memory.h"
#include "ops/support/planning.h"
#include "ops/support/range_bounds.h"
#include "ops/support/registration.h"

namespace ext {
namespace {

constexpr const char* kOp = "ext::range";

using BoundTensors = std::array<const at::Tensor*, 3>;
constexpr const char* kNames[] = {"start", "end", "step"};

// Checks the bounds. Their home is the one GPU that any of them is on, or else the CPU.
at::Device find_home(const BoundTensors& tensors) {
  at::Device home = at::kCPU;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const at::Tensor& tensor = *tensors[i];
    check_readable(kOp, kNames[i], tensor);
    TORCH_CHECK(tensor.numel() == 1 && is_bound_dtype(tensor.scalar_type()), kOp, ": ", kNames[i],
                " is ", dtype_name(tensor.scalar_type()), " with shape ", tensor.sizes(),
                "; it must hold one integer or real element");
    join_home(kOp, kNames[i], tensor, home);
  }
  return home;
}

// Those on the GPU come over in one transfer.
std::array<Bound, 3> read_bounds(const BoundTensors& tensors, at::Device home) {
  constexpr int kSlot = cuda::ScatteredBounds::kSlotBytes;
  char fetched[3 * kSlot];
  const char* addresses[3];
  cuda::ScatteredBounds scattered = {};
  int on_gpu = 0, last = 0;
  for (int i = 0; i < 3; ++i) {
    addresses[i] = input_bytes(*tensors[i]);
    if (tensors[i]->is_cpu()) continue;
    scattered.addresses[i] = std::exchange(addresses[i], fetched + i * kSlot);
    scattered.widths[i] = tensors[i]->element_size();
    ++on_gpu;
    last = i;
  }
  if (on_gpu == 1) {
    read_back(kOp, home, fetched + last * kSlot, scattered.addresses[last], scattered.widths[last]);
  } else if (on_gpu > 1) {
    const at::Tensor packed = allocate(kOp, {std::ssize(fetched)}, at::kByte, home);
    enqueue<cuda::pack_bounds>(kOp, home, scattered, output_bytes(packed));
    read_back(kOp, home, fetched, input_bytes(packed), sizeof(fetched));
  }
  const auto read = [&](int i) {
    return read_bound(kOp, kNames[i], tensors[i]->scalar_type(), addresses[i]);
  };
  return {read(0), read(1), read(2)};  // a braced list fixes which bad bound is reported
}

at::Tensor range(const at::Tensor& start, const at::Tensor& end, const at::Tensor& step,
                 std::optional<at::ScalarType> asked_dtype,
                 std::optional<at::Device> asked_device) {
  const BoundTensors tensors = {&start, &end, &step};
  const at::Device home = find_home(tensors);
  const at::ScalarType dtype =
      asked_dtype
          ? *asked_dtype
          : default_range_dtype({start.scalar_type(), end.scalar_type(), step.scalar_type()});
  const at::Device device = asked_device.value_or(home);
  if (device.is_cuda()) check_has_kernel(kOp, device);
  if (!has_kernels(device) && !device.is_meta()) {
    return range(start, end, step, dtype, at::Device(at::kCPU)).to(device);
  }

  RangePlan plan = plan_range(kOp, read_bounds(tensors, home), dtype);
  at::Tensor out = allocate(kOp, {plan.length}, dtype, device);
  if (plan.length == 0 || device.is_meta()) return out;
  plan.out = out.mutable_data_ptr();
  run_kernel<cpu::range, cuda::range>(kOp, out.device(), plan);
  return out;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(ext, library) {
  library.set_python_module("torch_ext.ops.range");
  define(library,
         "range(Tensor start, Tensor end, Tensor step, *, ScalarType? dtype=None, "
         "Device? device=None) -> Tensor",
         {at::Tag::dynamic_output_shape, at::Tag::cudagraph_unsafe});
  implement(library, "range", TORCH_FN(range));
}

}  // namespace ext
