#include "memory/allocator.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <pthread.h>
#include <sys/resource.h>

#include <atomic>
#include <charconv>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <string_view>

namespace ext::memory {
namespace {

constexpr const char* kSetting = "TORCH_EXT_POOL_MB";
constexpr size_t kMaxSettingMib = 1 << 30, kDefaultBound = 256 << 20;

// glibc may return a block of this size to the system when it is freed. It reuses smaller ones.
constexpr size_t kMinTensorBytes = 128 << 10;

// A block of this size fills a huge page, so it gains from the arena even if nothing is kept.
constexpr size_t kMinOutputBytes = 4 << 20;

#if C10_ASAN_ENABLED
constexpr bool kIsSanitized = true;  // a reused block would hide an overrun or a use after free
#else
constexpr bool kIsSanitized = false;
#endif

// None of these is ever destroyed, so a tensor may still be freed while the process exits.
Arena& arena = *new Arena;
constinit std::mutex policy_mutex;
constinit std::optional<size_t> chosen_bound;
constinit bool has_chosen_bound = false, serves_all = false;
constinit std::atomic<size_t> min_tensor_bytes = SIZE_MAX;

// A child must not inherit a held lock. It drops the kept pages, or both processes would copy them.
void lock_for_fork() {
  policy_mutex.lock();
  arena.mutex().lock();
}

void unlock_after_fork() {
  arena.mutex().unlock();
  policy_mutex.unlock();
}

[[maybe_unused]] const int kForkHandlers = pthread_atfork(lock_for_fork, unlock_after_fork, [] {
  unlock_after_fork();
  arena.empty();
});

// The caller holds `policy_mutex`. The setting is read here and not while the library loads, since
// an error there would end the process.
void apply_policy(bool for_all_tensors) {
  if (!has_chosen_bound) chosen_bound = bound_from_environment();
  has_chosen_bound = true;
  serves_all = for_all_tensors;
  arena.set_bound(chosen_bound.value_or(serves_all ? Arena::kUpToPeak : kDefaultBound));
  min_tensor_bytes = !serves_all ? SIZE_MAX : chosen_bound == 0 ? kMinOutputBytes : kMinTensorBytes;
}

// Under such a cap, kept memory counts against the program, and the kernel cannot take it back.
bool read_whether_capped() {
  static const bool has_strict_overcommit =
      std::ifstream("/proc/sys/vm/overcommit_memory").get() == '2';
  const auto is_limited = [](auto resource) {
    rlimit limit;
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  };
  return has_strict_overcommit || is_limited(RLIMIT_AS) || is_limited(RLIMIT_DATA);
}

// A program may set a limit at any time. Asking takes a microsecond, so for a small block the
// answer is reused until the coarse clock ticks, which takes a few milliseconds.
bool is_address_space_capped(size_t block_bytes) {
  static constinit std::atomic<int64_t> asked_at = -1;
  static constinit std::atomic<bool> is_capped = false;
  timespec time;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  const int64_t now = time.tv_sec * int64_t{1'000'000'000} + time.tv_nsec;
  if (block_bytes >= kMinOutputBytes || asked_at != now) {
    is_capped = read_whether_capped();
    asked_at = now;
  }
  return is_capped;
}

// This also frees the default allocator's blocks, since oneDNN frees all by one `raw_deleter`.
void release(void* data) {
  c10::profiledCPUMemoryReporter().Delete(data);
  const size_t bytes = arena.release(data);
  if (bytes == 0) return c10::free_cpu(data);
  if (is_address_space_capped(bytes)) arena.empty();
}

c10::DataPtr allocate_by(c10::Allocator& allocator, size_t bytes) {
  try {
    return allocator.allocate(bytes);
  } catch (const c10::Error&) {
    if (!arena.empty()) throw;
    return allocator.allocate(bytes);
  }
}

c10::DataPtr allocate(size_t bytes, size_t min_bytes) {
  if (bytes >= min_bytes && !kIsSanitized) {
    if (is_address_space_capped(bytes)) {
      arena.empty();
    } else if (void* const data = arena.allocate(bytes)) {
      c10::DataPtr owner(data, data, release, c10::DeviceType::CPU);
      c10::profiledCPUMemoryReporter().New(data, bytes);
      return owner;
    }
  }
  return allocate_by(*c10::GetDefaultCPUAllocator(), bytes);
}

struct TensorAllocator : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    return memory::allocate(bytes, min_tensor_bytes.load(std::memory_order_relaxed));
  }

  c10::DeleterFnPtr raw_deleter() const override { return release; }

  void copy_data(void* destination, const void* source, size_t bytes) const override {
    default_copy_data(destination, source, bytes);
  }
};

c10::Allocator* const tensor_allocator = new TensorAllocator;

struct OutputAllocator final : TensorAllocator {
  c10::DataPtr allocate(size_t bytes) override {
    // A program that has set an allocator of its own expects all memory to come from there.
    c10::Allocator* const current = c10::GetCPUAllocator();
    if (current != tensor_allocator && current != c10::GetDefaultCPUAllocator()) {
      return allocate_by(*current, bytes);
    }
    const size_t min_bytes = min_tensor_bytes.load(std::memory_order_relaxed);
    return memory::allocate(bytes, std::min(min_bytes, kMinOutputBytes));
  }
};

}  // namespace

c10::Allocator* output_allocator() {
  static c10::Allocator* const allocator = [] {
    const std::lock_guard lock(policy_mutex);
    apply_policy(serves_all);
    return new OutputAllocator;
  }();
  return allocator;
}

void serve_all_tensors(bool enabled) {
  const std::lock_guard lock(policy_mutex);
  apply_policy(enabled);
  if (enabled && c10::GetCPUAllocator() == c10::GetDefaultCPUAllocator()) {
    c10::SetCPUAllocator(tensor_allocator);
  }
}

void set_bound(std::optional<size_t> bytes) {
  const std::lock_guard lock(policy_mutex);
  chosen_bound = bytes;
  has_chosen_bound = true;
  apply_policy(serves_all);
}

std::optional<size_t> bound_from_environment() {
  const char* const setting = std::getenv(kSetting);
  const std::string_view text = setting ? setting : "";
  if (text.empty()) return std::nullopt;
  size_t mib = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), mib);
  TORCH_CHECK_VALUE(error == std::errc() && end == text.end() && mib <= kMaxSettingMib,
                    "torch_ext: ", kSetting, " is '", text,
                    "'; it must be a whole number from 0 to ", kMaxSettingMib);
  return mib << 20;
}

bool empty_cache() {
  return arena.empty();
}

Arena::Usage usage() {
  return arena.usage();
}

}  // namespace ext::memory
