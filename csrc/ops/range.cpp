#include "ops/range.h"

#include "ops/support/memory.h"
#include "ops/support/planning.h"
#include "ops/support/range_bounds.h"
#include "ops/support/registration.h"
#include "plans/range.h"

namespace ext::ops::range {
namespace {

constexpr const char* kOp = kOperator<range>.name;

using BoundTensors = std::array<const at::Tensor*, 3>;
constexpr const char* kBoundNames[] = {"start", "end", "step"};

// Checks the bounds, and returns the one GPU that any of them is on, or else the CPU.
at::Device check_bounds(const BoundTensors& tensors) {
  at::Device bounds_device = at::kCPU;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const at::Tensor& tensor = *tensors[i];
    check_readable(kOp, kBoundNames[i], tensor);
    TORCH_CHECK(tensor.numel() == 1 && is_bound_dtype(tensor.scalar_type()), kOp, ": ",
                kBoundNames[i], " is ", dtype_name(tensor.scalar_type()), " with shape ",
                tensor.sizes(), "; it must hold one integer or real element");
    bounds_device = common_device(kOp, kBoundNames[i], tensor, bounds_device);
  }
  return bounds_device;
}

// Reads the bounds' values on the host. Those on the GPU are fetched in one transfer.
std::array<Bound, 3> read_bounds(const BoundTensors& tensors, at::Device bounds_device) {
  constexpr int kBytesPerBound = cuda::ScatteredBounds::kBoundBytes;
  char fetched[3 * kBytesPerBound];
  const char* addresses[3];
  cuda::ScatteredBounds scattered = {};
  int count_on_gpu = 0, last_on_gpu = 0;
  for (int i = 0; i < 3; ++i) {
    addresses[i] = input_bytes(*tensors[i]);
    if (tensors[i]->is_cpu()) continue;
    scattered.addresses[i] = std::exchange(addresses[i], fetched + i * kBytesPerBound);
    scattered.widths[i] = tensors[i]->element_size();
    ++count_on_gpu;
    last_on_gpu = i;
  }
  if (count_on_gpu == 1) {
    read_back(kOp, bounds_device, fetched + last_on_gpu * kBytesPerBound,
              scattered.addresses[last_on_gpu], scattered.widths[last_on_gpu]);
  } else if (count_on_gpu > 1) {
    const at::Tensor packed = allocate(kOp, {std::ssize(fetched)}, at::kByte, bounds_device);
    enqueue<cuda::pack_bounds>(kOp, bounds_device, scattered, output_bytes(packed));
    read_back(kOp, bounds_device, fetched, input_bytes(packed), sizeof(fetched));
  }
  const auto read = [&](int i) {
    return read_bound(kOp, kBoundNames[i], tensors[i]->scalar_type(), addresses[i]);
  };
  return {read(0), read(1), read(2)};  // evaluated in order, so the first bad bound raises
}

}  // namespace

at::Tensor range(const at::Tensor& start, const at::Tensor& end, const at::Tensor& step,
                 std::optional<at::ScalarType> asked_dtype,
                 std::optional<at::Device> asked_device) {
  const BoundTensors tensors = {&start, &end, &step};
  const at::Device bounds_device = check_bounds(tensors);
  const at::ScalarType dtype =
      asked_dtype
          ? *asked_dtype
          : default_range_dtype({start.scalar_type(), end.scalar_type(), step.scalar_type()});
  const at::Device device = asked_device.value_or(bounds_device);
  if (!has_kernels(device) && !device.is_meta()) {
    return range(start, end, step, dtype, at::Device(at::kCPU)).to(device);
  }

  RangePlan plan = plan_range(kOp, read_bounds(tensors, bounds_device), dtype);
  at::Tensor out = allocate(kOp, {plan.length}, dtype, device);
  if (plan.length == 0 || device.is_meta()) return out;
  plan.out = out.mutable_data_ptr();
  run_kernel<cpu::range, cuda::range>(kOp, out.device(), plan);
  return out;
}

TORCH_LIBRARY_FRAGMENT(ext, library) {
  implement<range>(library);
}

}  // namespace ext::ops::range
