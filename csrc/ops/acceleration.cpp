// Each kernel here checks whether our operator would give the same bits and strides as ATen's (the
// "stock" one), at least as fast. If not, or if ours raises, it calls ATen's kernel, so that every
// error and warning comes from ATen.
#include "ops/acceleration.h"

#include <ATen/ops/cat_cpu_dispatch.h>
#include <ATen/ops/clone_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/index_select_cpu_dispatch.h>
#include <ATen/ops/stack_compositeexplicitautograd_dispatch.h>
#include <torch/library.h>

#include <algorithm>
#include <mutex>

#include "ops/support/checks.h"
#include "ops/support/memory.h"
#include "ops/support/plain.h"
#include "ops/support/planning.h"
#include "ops/table.h"
#include "plans/stack.h"

namespace ext::acceleration {
namespace {

// Stock has limits of its own at higher ranks, which must stay errors.
constexpr int64_t kMostDims = 16;

enum Served { kStack, kCat, kIndexSelect, kClone };

std::atomic<bool> is_enabled = false;
std::array<Counts, 4> all_counts = {{{"stack"}, {"cat"}, {"index_select"}, {"clone"}}};

// Stock has special rules for empty tensors. It also turns a bool's byte into 0 or 1 in some of its
// loops, and has no kernel for some rare dtypes.
[[gnu::flatten]] bool is_ordinary(const at::Tensor& tensor) {
  return is_plain(tensor) && tensor.is_cpu() && !has_conj_or_neg_bit(tensor) &&
         tensor.numel() > 0 && tensor.dim() <= kMostDims && tensor.scalar_type() != at::kBool &&
         element_type(tensor.scalar_type());
}

// Mixed dtypes are left out, since what a cast makes of a NaN varies with the loop.
[[gnu::flatten]] bool are_ordinary_and_alike(at::TensorList tensors) {
  if (tensors.empty() || !is_ordinary(tensors[0])) return false;
  const c10::TensorImpl& first = *tensors[0].unsafeGetTensorImpl();
  return std::ranges::all_of(tensors.slice(1), [&](const at::Tensor& tensor) {
    const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
    const bool has_plain_keys = impl.key_set() == first.key_set() || is_ordinary(tensor);
    return has_plain_keys && impl.dtype() == first.dtype() && impl.numel() > 0;
  });
}

at::Tensor add_to(Tally& tally, at::Tensor result) {
  tally.calls.fetch_add(1, std::memory_order_relaxed);
  if (is_plain(result)) tally.bytes.fetch_add(result.nbytes(), std::memory_order_relaxed);
  return result;
}

template <class Suits, class Ours, class Stock>
at::Tensor serve(Served op, const Suits& suits, const Ours& ours, const Stock& stock) {
  if (!is_enabled.load(std::memory_order_relaxed)) return stock();
  if (suits()) {
    try {
      return add_to(all_counts[op].served, ours());
    } catch (const c10::Error&) {
      // The call is a bad one, and stock says why.
    }
  }
  return add_to(all_counts[op].declined, stock());
}

at::Tensor stack(at::TensorList tensors, int64_t dim) {
  return serve(
      kStack, [&] { return are_ordinary_and_alike(tensors); },
      [&] { return ops::stack::stack_as(tensors, dim, std::nullopt, at::MemoryFormat::Preserve); },
      [&] { return at::compositeexplicitautograd::stack(tensors, dim); });
}

at::Tensor cat(const at::ITensorListRef& list, int64_t dim) {
  std::vector<at::Tensor> unboxed;
  at::TensorList tensors;
  const auto suits = [&] {
    if (!list.isUnboxed()) unboxed.assign(list.begin(), list.end());
    tensors = list.isUnboxed() ? list.toUnboxed() : unboxed;
    return are_ordinary_and_alike(tensors);
  };
  return serve(
      kCat, suits, [&] { return ops::cat::cat(tensors, dim); },
      [&] { return at::cpu::cat(list, dim); });
}

// For any other input, stock first makes it contiguous, which can beat gathering in place by far.
bool has_contiguous_rows(const at::Tensor& self) {
  return self.is_contiguous() || (self.strides().back() == 1 && self.sizes().back() > 1);
}

at::Tensor index_select(const at::Tensor& self, int64_t dim, const at::Tensor& index) {
  return serve(
      kIndexSelect,
      [&] {
        return is_ordinary(self) && is_ordinary(index) && self.dim() > 0 && index.dim() == 1 &&
               has_contiguous_rows(self);
      },
      [&] { return ops::gather::gather(self, index, dim, "error", /*assume_unique=*/false); },
      [&] { return at::cpu::index_select(self, dim, index); });
}

bool changes_layout(const at::Tensor& self, at::MemoryFormat format) {
  using enum at::MemoryFormat;
  const bool suits_rank = format == Contiguous || (format == ChannelsLast && self.dim() == 4) ||
                          (format == ChannelsLast3d && self.dim() == 5);
  return suits_rank && !self.is_contiguous(format);
}

at::Tensor copy_in_format(const at::Tensor& self, at::MemoryFormat format) {
  constexpr const char* kOp = "clone";
  check_readable(kOp, "self", self);
  at::Tensor out = allocate(kOp, self.sizes(), self.scalar_type(), at::kCPU, format);
  cpu::stack(PlannedSlices(out, /*dim=*/0, self, Direction::kPartsToWhole).plan());
  return out;
}

at::Tensor clone(const at::Tensor& self, std::optional<at::MemoryFormat> format) {
  return serve(
      kClone, [&] { return format && is_ordinary(self) && changes_layout(self, *format); },
      [&] { return copy_in_format(self, *format); },
      [&] { return at::compositeexplicitautograd::clone(self, format); });
}

struct IgnoredWarnings final : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

// Whether another library has overridden the CPU kernel. We must then not register ours, since our
// fallback calls ATen's kernel directly and would bypass that library.
bool is_overridden(const std::string& name, bool stock_has_cpu_kernel) {
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(("aten::" + name).c_str(), "");
  return stock_has_cpu_kernel ? op.dumpState().find("\nCPU (inactive)") != std::string::npos
                              : op.hasKernelForDispatchKey(c10::DispatchKey::CPU);
}

void register_kernels() {
  // PyTorch warns only once per process that a kernel was overridden. WarnAlways keeps our
  // suppressed warning from using up that one time.
  IgnoredWarnings ignored;
  const c10::WarningUtils::WarningHandlerGuard handler(&ignored);
  const c10::WarningUtils::WarnAlways always(true);
  // Never destroyed, since other threads may still be calling at exit.
  static auto& library =
      *new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CPU, __FILE__, __LINE__);
  if (!is_overridden("stack", false)) library.impl("stack", TORCH_FN(stack));
  if (!is_overridden("cat", true)) library.impl("cat", TORCH_FN(cat));
  if (!is_overridden("index_select", true)) library.impl("index_select", TORCH_FN(index_select));
  if (!is_overridden("clone", false)) library.impl("clone", TORCH_FN(clone));
}

}  // namespace

bool set_enabled(bool enabled) {
  static std::once_flag registered;
  if (enabled) std::call_once(registered, register_kernels);
  return is_enabled.exchange(enabled);
}

const std::array<Counts, 4>& counts() {
  return all_counts;
}

}  // namespace ext::acceleration
