#include "ops/support/slice_memory.h"

#include <c10/core/GradMode.h>
#include <malloc.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <algorithm>

#include "ops/support/memory.h"

namespace ext {
namespace {

// The bytes that one slice costs, as measured with glibc. Too high a figure refuses a call that
// would fit, and too low a one puts off the refusal until memory has run out.
constexpr double kTensorBytes = 200;
constexpr double kStorageBytes = 216;  // with the alignment of its data
constexpr double kAutogradStateBytes = 216;
constexpr double kViewTrackingBytes = 104;
constexpr double kNodeInputBytes = 104;
constexpr double kTangentLinkBytes = 320;

// With its places in the returned lists. On the high side, because no check follows this one.
constexpr double kPythonObjectBytes = 144;

// Left over on top, since torch cannot always report that memory has run out, and may abort.
constexpr double kSpareBytes = 16 << 20;

// A shape of up to this many dims needs no block of its own.
constexpr int64_t kInlineDims = 5;

double heap_bytes_per_slice(const at::Tensor& self, Slices kind) {
  const int64_t rank = self.dim() - 1;
  const double shape_bytes = rank > kInlineDims ? sizeof(int64_t) * (rank + 2) : 0;
  const bool needs_grad = self.requires_grad() && c10::GradMode::is_enabled();
  const bool has_tangent = self._fw_grad(/*level=*/0).defined();
  const bool is_tracked_view = kind != Slices::kCopies && !self.is_inference();

  double bytes = kTensorBytes + 2 * shape_bytes;
  if (kind == Slices::kCopies) bytes += kStorageBytes;
  if (is_tracked_view) bytes += kAutogradStateBytes + kViewTrackingBytes;
  if (has_tangent) bytes = 2 * bytes + kTangentLinkBytes;
  if (!is_tracked_view && (needs_grad || has_tangent)) bytes += kAutogradStateBytes;
  if (!needs_grad) return bytes;
  // The stock node doubles its list, and holds the old one while it does.
  return bytes + shape_bytes + kNodeInputBytes * (kind == Slices::kStockViews ? 3 : 1);
}

// What malloc has been given back and keeps mapped, as it does after an earlier call like this.
double free_heap_bytes() {
#if __GLIBC_PREREQ(2, 33)
  return mallinfo2().fordblks;
#else
  return 0;
#endif
}

bool has_room(double heap_bytes, double python_bytes) {
  return has_room_for(heap_bytes + python_bytes) ||
         has_room_for(std::max(heap_bytes - free_heap_bytes(), 0.0) + python_bytes);
}

// The lowest limit on this process's memory, in words.
std::string memory_limit() {
  struct sysinfo machine = {};
  sysinfo(&machine);
  uint64_t lowest = (uint64_t{machine.totalram} + machine.totalswap) * machine.mem_unit;
  const char* source = "RAM and swap hold ";
  for (const auto& [resource, words] : {std::pair(RLIMIT_AS, "ulimit -v allows the process "),
                                        std::pair(RLIMIT_DATA, "ulimit -d allows the process ")}) {
    if (rlimit limit; getrlimit(resource, &limit) == 0 && limit.rlim_cur < lowest) {
      lowest = limit.rlim_cur;
      source = words;
    }
  }
  return c10::str(source, lowest >> 20, " MiB");
}

}  // namespace

void check_room_for_slices(const char* op, const at::Tensor& self, int64_t dim, Slices kind) {
  const int64_t count = self.sym_size(dim).maybe_as_int().value_or(0);
  double heap_bytes = 0, python_bytes = 0;
  if (count >= kMinSlicesToCheck) {
    heap_bytes = count * heap_bytes_per_slice(self, kind);
    python_bytes = count * kPythonObjectBytes + kSpareBytes;
    if (!has_room(heap_bytes, python_bytes)) refuse_slices(op, self, dim);
  }
  if (kind != Slices::kCopies || !self.is_cpu()) return;
  const double data_bytes = static_cast<double>(self.numel()) * self.element_size();
  TORCH_CHECK(has_room(heap_bytes + data_bytes, python_bytes), op, ": cannot allocate ", count,
              " outputs of ", data_bytes / count, " bytes each; ", memory_limit());
}

bool has_room_for_python_objects(int64_t count) {
  return has_room_for(count * kPythonObjectBytes + kSpareBytes);
}

void refuse_slices(const char* op, const at::Tensor& self, int64_t dim) {
  TORCH_CHECK(false, op, ": dim ", dim < 0 ? dim + self.dim() : dim, " has ", self.sym_size(dim),
              " slices, more than memory can list; ", memory_limit());
}

}  // namespace ext
