// The table of the ATen operators that `accelerate` serves, and the kernel that stands in for each.
#include <ATen/ops/_index_put_impl_cpu_dispatch.h>
#include <ATen/ops/cat_cpu_dispatch.h>
#include <ATen/ops/clone_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/copy_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/gather_cpu_dispatch.h>
#include <ATen/ops/index_add_cpu_dispatch.h>
#include <ATen/ops/index_cpu_dispatch.h>
#include <ATen/ops/index_select_cpu_dispatch.h>
#include <ATen/ops/masked_fill_cpu_dispatch.h>
#include <ATen/ops/nonzero_cpu_dispatch.h>
#include <ATen/ops/pixel_shuffle_cpu_dispatch.h>
#include <ATen/ops/pixel_unshuffle_cpu_dispatch.h>
#include <ATen/ops/scatter_add_cpu_dispatch.h>
#include <ATen/ops/stack_compositeexplicitautograd_dispatch.h>
#include <torch/library.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <string_view>
#include <tuple>

#include "acceleration/kernels.h"
#include "acceleration/switch.h"
#include "memory/allocator.h"
#include "ops/table.h"

namespace ext::acceleration {
namespace {

std::atomic<bool> is_enabled = false;

struct Tally {
  std::atomic<int64_t> calls, bytes;

  void add(const at::Tensor& result) {
    calls.fetch_add(1, std::memory_order_relaxed);
    if (is_plain(result)) bytes.fetch_add(result.nbytes(), std::memory_order_relaxed);
  }
};

// The function type of the stock kernel that `kOurs` stands in for.
template <class... Args>
auto stock_type_of(at::Tensor (*)(Args...)) -> at::Tensor (*)(Args...);
template <class... Args>
auto stock_type_of(bool (*)(Args...)) -> at::Tensor& (*)(Args...);

// A row of the table. `kStock` is called for whatever `kOurs` declines.
template <auto kOurs, decltype(stock_type_of(kOurs)) kStock, class = decltype(kStock)>
struct Served;

template <auto kOurs, decltype(stock_type_of(kOurs)) kStock, class Result, class... Args>
struct Served<kOurs, kStock, Result (*)(Args...)> {
  const char* counted_as;
  const char* overload;
  bool is_composite = false;  // stock has no CPU kernel, but one for all backends

  static inline Tally served, declined;

  static Result kernel(Args... args) {
    if (!is_enabled.load(std::memory_order_relaxed)) return kStock(args...);
    if constexpr (std::is_reference_v<Result>) {
      if (kOurs(args...)) return count(served, std::get<0>(std::tie(args...)));
    } else {
      try {
        if (at::Tensor out = kOurs(args...); out.defined()) return count(served, std::move(out));
      } catch (const c10::Error&) {
        // The call is a bad one, and stock says why.
      }
    }
    return count(declined, kStock(args...));
  }

  static Result count(Tally& tally, Result result) {
    tally.add(result);
    return result;
  }
};

namespace composite = at::compositeexplicitautograd;

// `index_put` and `masked_fill` need no row, since stock builds them on their in-place forms.
constexpr std::tuple kServed{
    Served<stack, composite::stack>{"stack", "stack", true},
    Served<cat, at::cpu::cat>{"cat", "cat"},

    Served<index_select, at::cpu::index_select>{"index_select", "index_select"},
    Served<gather, at::cpu::gather>{"gather", "gather"},

    Served<index, at::cpu::index>{"index", "index.Tensor"},
    Served<index_put_, at::cpu::_index_put_impl_>{"index_put", "_index_put_impl_"},

    Served<index_add, at::cpu::index_add>{"index_add", "index_add"},
    Served<index_add_, at::cpu::index_add_>{"index_add", "index_add_"},
    Served<scatter_add, at::cpu::scatter_add>{"scatter_add", "scatter_add"},
    Served<scatter_add_, at::cpu::scatter_add_>{"scatter_add", "scatter_add_"},

    Served<clone, composite::clone>{"clone", "clone", true},
    Served<copy_, composite::copy_>{"copy_", "copy_", true},
    Served<pixel_shuffle, at::cpu::pixel_shuffle>{"pixel_shuffle", "pixel_shuffle"},
    Served<pixel_unshuffle, at::cpu::pixel_unshuffle>{"pixel_unshuffle", "pixel_unshuffle"},

    Served<nonzero, at::cpu::nonzero>{"nonzero", "nonzero"},
    Served<masked_fill_, at::cpu::masked_fill_>{"masked_fill", "masked_fill_.Scalar"},
    Served<masked_fill_with_tensor_, at::cpu::masked_fill_>{"masked_fill", "masked_fill_.Tensor"},
};

template <class Visit>
void for_each_row(const Visit& visit) {
  std::apply([&](const auto&... rows) { (visit(rows), ...); }, kServed);
}

struct IgnoredWarnings final : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

// Whether another library has put its own CPU kernel in place of stock's. Declining would skip it.
bool is_overridden(const char* overload, bool is_composite) {
  const auto op = ops::find_operator((std::string("aten::") + overload).c_str());
  return is_composite ? op.hasKernelForDispatchKey(c10::DispatchKey::CPU)
                      : op.dumpState().find("\nCPU (inactive)") != std::string::npos;
}

void register_kernels() {
  // PyTorch warns of a replaced kernel once in a process. WarnAlways leaves that once unspent.
  IgnoredWarnings ignored;
  const c10::WarningUtils::WarningHandlerGuard handler(&ignored);
  const c10::WarningUtils::WarnAlways always(true);
  // Never destroyed, since other threads may still be calling at exit.
  static auto& library =
      *new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CPU, __FILE__, __LINE__);
  for_each_row([]<class Row>(const Row& row) {
    if (is_overridden(row.overload, row.is_composite)) return;
    library.impl(row.overload, TORCH_FN(Row::kernel));
  });
}

}  // namespace

bool set_enabled(bool enabled) {
  static std::once_flag registered;
  if (is_enabled == enabled) return enabled;
  if (enabled) std::call_once(registered, register_kernels);
  memory::serve_all_tensors(enabled);
  return is_enabled.exchange(enabled);
}

std::vector<Counts> counts() {
  std::vector<Counts> all;
  for_each_row([&](const auto& row) {
    if (all.empty() || std::string_view(all.back().name) != row.counted_as) {
      all.push_back({row.counted_as});
    }
    all.back().served_calls += row.served.calls;
    all.back().served_bytes += row.served.bytes;
    all.back().declined_calls += row.declined.calls;
    all.back().declined_bytes += row.declined.bytes;
  });
  return all;
}

}  // namespace ext::acceleration
