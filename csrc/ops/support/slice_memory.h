// Refuses to list more slices than memory holds. An expanded or empty tensor can have any number,
// and each costs hundreds of bytes, in small blocks that several layers allocate.
#pragma once

#include <ATen/core/Tensor.h>

#include <new>
#include <vector>

namespace ext {

// Fewer slices than this take a few MiB at most, which is not worth a check.
inline constexpr int64_t kMinSlicesToCheck = 4096;

enum class SliceKind { kViews, kStockViews, kCopies };

// Call before any work. Raises unless there is room for what every layer will allocate, from the
// tensors and their autograd state to the caller's Python objects.
void check_room_for_slices(const char* op, const at::Tensor& self, int64_t dim, SliceKind kind);

bool has_room_for_python_objects(int64_t count);

[[noreturn]] void refuse_slices(const char* op, const at::Tensor& self, int64_t dim);

// Returns `make()`, or raises our error if memory runs out in it or would in wrapping its result
// for Python. The estimate cannot rule that out, since the heap may be fragmented.
template <class Make>
std::vector<at::Tensor> list_slices(const char* op, const at::Tensor& self, int64_t dim,
                                    const Make& make) {
  try {
    std::vector<at::Tensor> slices = make();
    const int64_t count = slices.size();
    if (count < kMinSlicesToCheck || has_room_for_python_objects(count)) return slices;
  } catch (const std::bad_alloc&) {
    // The slices are freed by now, so there is room for the message.
  }
  refuse_slices(op, self, dim);
}

}  // namespace ext
