#include "ops/overlap.h"

#include <algorithm>

namespace ext {
namespace {

struct Step {
  int64_t stride, most;  // an index may change by up to `most`, either way
};

// Whether index changes along `steps`, largest stride first, can cancel `offset`. `reach` is the
// most that they can add. The first nonzero change is taken to be positive.
bool can_cancel(c10::ArrayRef<Step> steps, int64_t reach, int64_t offset, bool moved) {
  if (steps.empty()) return moved && offset == 0;
  const auto [stride, most] = steps.front();
  reach -= stride * most;
  const int64_t lowest = std::max(moved ? -most : 0, (-reach - offset) / stride);
  const int64_t highest = std::min(most, (reach - offset) / stride);
  for (int64_t change = lowest; change <= highest; ++change) {
    if (can_cancel(steps.slice(1), reach, offset + change * stride, moved || change != 0)) {
      return true;
    }
  }
  return false;
}

}  // namespace

// Exact, where ATen's check sees only a zero stride. Slices and permutations of a dense tensor
// leave the search one choice per dim.
bool overlaps_itself(const at::Tensor& tensor) {
  if (tensor.is_non_overlapping_and_dense() || tensor.numel() == 0) return false;
  c10::SmallVector<Step, 8> steps;
  int64_t reach = 0;
  for (int64_t d = 0; d < tensor.dim(); ++d) {
    if (tensor.size(d) == 1) continue;
    if (tensor.stride(d) == 0) return true;
    steps.push_back({tensor.stride(d), tensor.size(d) - 1});
    reach += tensor.stride(d) * (tensor.size(d) - 1);
  }
  std::sort(steps.begin(), steps.end(), [](Step a, Step b) { return a.stride > b.stride; });
  return can_cancel(steps, reach, 0, false);
}

}  // namespace ext
