#include "ops/support/memory.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <c10/core/CPUAllocator.h>
#include <c10/util/ScopeExit.h>
#include <sys/mman.h>

#include "memory/allocator.h"
#include "ops/support/checks.h"

namespace ext {
namespace {

// Probing for free memory with mmap costs a few microseconds, which a job of this size does not
// notice. Smaller requests are assumed to fit.
constexpr double kMinBytesToProbe = 16 << 20;

bool can_map(size_t bytes) {
  void* const probe =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return probe != MAP_FAILED && munmap(probe, bytes) == 0;
}

}  // namespace

at::Tensor allocate(const char* op, at::IntArrayRef sizes, at::ScalarType dtype,
                    at::Device device) {
  const auto explain = [&](const c10::Error& error) {
    return c10::str(op, ": cannot allocate an output of shape ", sizes, " and dtype ",
                    dtype_name(dtype), ": ", error.what_without_backtrace());
  };
  try {
    if constexpr (kHasCuda) {
      if (device.is_cuda()) return empty_on_gpu(sizes, dtype, device);
    }
    if (!device.is_cpu()) return at::empty(sizes, at::TensorOptions(dtype).device(device));
    at::Tensor tensor = at::detail::empty_generic(
        sizes, memory::output_allocator(), c10::DispatchKeySet(c10::DispatchKey::CPU), dtype, {});
    // Whatever later resizes or copies the storage does so as for any other.
    tensor.storage().unsafeGetStorageImpl()->set_allocator(c10::GetCPUAllocator());
    return tensor;
  } catch (const c10::OutOfMemoryError& error) {
    TORCH_CHECK_WITH(OutOfMemoryError, false, explain(error));  // callers retry on this type
  } catch (const c10::Error& error) {
    TORCH_CHECK(false, explain(error));
  }
}

void resize_output(const at::Tensor& out, at::IntArrayRef sizes, at::MemoryFormat format) {
  c10::StorageImpl& storage = *out.storage().unsafeGetStorageImpl();
  c10::Allocator* const usual = storage.allocator();
  if (usual == c10::GetCPUAllocator()) storage.set_allocator(memory::output_allocator());
  const auto restore = c10::make_scope_exit([&] { storage.set_allocator(usual); });
  out.resize_(sizes, format);
}

bool has_room_for(double bytes) {
  if (bytes < kMinBytesToProbe) return true;
  if (bytes >= 0x1p62) return false;
  return can_map(bytes) || (memory::empty_cache() && can_map(bytes));
}

at::Tensor upload(const char* op, const at::Tensor& source, at::Device device) {
  const at::Tensor dense = source.contiguous();
  at::Tensor copy = allocate(op, dense.sizes(), dense.scalar_type(), device);
  if constexpr (kHasCuda) copy_to_gpu(op, copy, dense.const_data_ptr());
  return copy;
}

void copy_values(const at::Tensor& destination, const at::Tensor& source) {
  const at::Tensor values = source.dtype() == destination.dtype() ? source : source.resolve_neg();
  // Between contiguous 16-bit floats and float32, a casting copy_ ignores the negative bit.
  destination.copy_(destination.is_neg() ? values.to(destination.scalar_type()) : values);
}

at::Tensor copy_encoded_like(const char* op, const at::Tensor& source, const at::Tensor& model) {
  at::Tensor copy = allocate(op, source.sizes(), model.scalar_type(), source.device());
  copy._set_conj(model.is_conj());
  copy._set_neg(model.is_neg());
  copy_values(copy, source);
  return copy;
}

void apply_conj_and_neg_bits(const at::Tensor& source, const at::Tensor& copied) {
  if (source.is_conj()) copied.conj_physical_();
  if (source.is_neg()) copied.neg_();
}

}  // namespace ext
