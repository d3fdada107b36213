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

// A slice's Python object and list entries. On the high side, because no later check covers them.
constexpr double kPythonObjectBytes = 144;

// A margin beyond the estimate, since torch may abort when memory runs out.
constexpr double kSpareBytes = 16 << 20;

// A shape of up to this many dims needs no block of its own.
constexpr int64_t kInlineDims = 5;

double heap_bytes_per_slice(const at::Tensor& self, SliceKind kind) {
  const int64_t rank = self.dim() - 1;
  const double shape_bytes = rank > kInlineDims ? sizeof(int64_t) * (rank + 2) : 0;
  const bool needs_grad = self.requires_grad() && c10::GradMode::is_enabled();
  const bool has_tangent = self._fw_grad(/*level=*/0).defined();
  const bool is_tracked_view = kind != SliceKind::kCopies && !self.is_inference();

  double bytes = kTensorBytes + 2 * shape_bytes;
  if (kind == SliceKind::kCopies) bytes += kStorageBytes;
  if (is_tracked_view) bytes += kAutogradStateBytes + kViewTrackingBytes;
  if (has_tangent) bytes = 2 * bytes + kTangentLinkBytes;
  if (!is_tracked_view && (needs_grad || has_tangent)) bytes += kAutogradStateBytes;
  if (!needs_grad) return bytes;
  // aten::unbind's node grows its list by doubling, so it briefly needs three times the room.
  return bytes + shape_bytes + kNodeInputBytes * (kind == SliceKind::kStockViews ? 3 : 1);
}

// Memory that was freed but that malloc keeps mapped, as it does after an earlier large unbind.
double free_heap_bytes() {
#if __GLIBC_PREREQ(2, 33)
  return mallinfo2().fordblks;
#else
  return 0;
#endif
}

bool has_room_for_slices(double heap_bytes, double python_bytes) {
  return has_room_for(heap_bytes + python_bytes) ||
         has_room_for(std::max(heap_bytes - free_heap_bytes(), 0.0) + python_bytes);
}

// Names the lowest limit on this process's memory, for an error.
std::string describe_memory_limit() {
  struct sysinfo machine = {};
  sysinfo(&machine);
  uint64_t lowest = (uint64_t{machine.totalram} + machine.totalswap) * machine.mem_unit;
  const char* source = "RAM and swap hold ";
  for (const auto& [resource, text] : {std::pair(RLIMIT_AS, "ulimit -v allows the process "),
                                       std::pair(RLIMIT_DATA, "ulimit -d allows the process ")}) {
    if (rlimit limit; getrlimit(resource, &limit) == 0 && limit.rlim_cur < lowest) {
      lowest = limit.rlim_cur;
      source = text;
    }
  }
  return c10::str(source, lowest >> 20, " MiB");
}

}  // namespace

void check_room_for_slices(const char* op, const at::Tensor& self, int64_t dim, SliceKind kind) {
  const int64_t count = self.sym_size(dim).maybe_as_int().value_or(0);
  double heap_bytes = 0, python_bytes = 0;
  if (count >= kMinSlicesToCheck) {
    heap_bytes = count * heap_bytes_per_slice(self, kind);
    python_bytes = count * kPythonObjectBytes + kSpareBytes;
    if (!has_room_for_slices(heap_bytes, python_bytes)) refuse_slices(op, self, dim);
  }
  if (kind != SliceKind::kCopies || !self.is_cpu()) return;
  const double data_bytes = static_cast<double>(self.numel()) * self.element_size();
  TORCH_CHECK(has_room_for_slices(heap_bytes + data_bytes, python_bytes), op, ": cannot allocate ",
              count, " outputs of ", data_bytes / count, " bytes each; ", describe_memory_limit());
}

bool has_room_for_python_objects(int64_t count) {
  return has_room_for(count * kPythonObjectBytes + kSpareBytes);
}

void refuse_slices(const char* op, const at::Tensor& self, int64_t dim) {
  TORCH_CHECK(false, op, ": dim ", dim < 0 ? dim + self.dim() : dim, " has ", self.sym_size(dim),
              " slices, more than memory can list; ", describe_memory_limit());
}

}  // namespace ext
