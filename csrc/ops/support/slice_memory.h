// Refuses to list more slices than memory holds. An expanded or empty tensor can have any number,
// and each costs hundreds of bytes, in small blocks that several layers allocate.
#pragma once

#include <ATen/core/Tensor.h>

#include <new>
#include <vector>

namespace ext {

// Fewer slices than this take a few MiB at most, which is not worth a check.
inline constexpr int64_t kMinSlicesToCheck = 4096;

enum class Slices { kViews, kStockViews, kCopies };

// Before any work: estimates what all the layers will need, up to the caller's Python objects.
void check_room_for_slices(const char* op, const at::Tensor& self, int64_t dim, Slices kind);

bool has_room_for_python_objects(int64_t count);

[[noreturn]] void refuse_slices(const char* op, const at::Tensor& self, int64_t dim);

// Runs one layer's `make`. The estimate cannot know how fragmented the heap is, so memory may
// still run out here, or afterwards in torch.ops, whose errors are not ours to word.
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
