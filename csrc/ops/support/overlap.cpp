// Two elements share memory if changes to the indices, not all zero, cancel: with sizes (4, 3) and
// strides (2, 3), three steps forward along dim 0 and two back along dim 1 do.
//
// That is a subset-sum problem, so the work has a limit. The dims are first split into groups that
// cannot cancel one another, which leaves single dims for any slice, permutation or diagonal of a
// dense tensor. Each larger group is tried with a depth-first search, which suits a few long dims,
// and by meeting in the middle, which suits many short ones.
#include "ops/support/overlap.h"

#include <c10/util/SmallVector.h>
#include <c10/util/StringUtil.h>

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

namespace ext {
namespace {

// Bounds a search to tenths of a second and 32 MiB. It decides any 3 dims, and 26 of size 2.
constexpr int64_t kMaxSteps = 1 << 22;

// A first search this short settles most layouts, and costs little where it does not.
constexpr int64_t kQuickSteps = 1 << 14;

// The order matters: the answer for several groups of dims is the maximum of their answers.
enum class Overlap { kNo, kUndecided, kYes };

struct Dim {
  int64_t stride, max_change;  // an index may change by up to `max_change`, either way

  // The largest offset that a change along this dim gives.
  int64_t reach() const { return stride * max_change; }
};

using Dims = c10::SmallVector<Dim, 8>;

// Returns the x for which x * value is 1 modulo `modulus`. `value` and `modulus` must be coprime.
int64_t modular_inverse(int64_t value, int64_t modulus) {
  int64_t inverse = 0, next = 1;
  for (int64_t rest = modulus; value != 0; rest = std::exchange(value, rest % value)) {
    inverse = std::exchange(next, inverse - rest / value * next);
  }
  return inverse;
}

// Chooses an index change for each dim in turn, among those that the later dims could still cancel:
// the offset so far must be within their reach, and a multiple of the gcd of their strides. For the
// last two dims those conditions decide the answer without a search.
class DepthFirstSearch {
 public:
  DepthFirstSearch(c10::ArrayRef<Dim> dims, int64_t steps) : levels_(dims.size()), steps_(steps) {
    int64_t later_reach = 0, later_gcd = 0;
    for (size_t d = dims.size(); d-- > 0;) {
      const int64_t gcd = std::gcd(later_gcd, dims[d].stride);
      const int64_t period = std::max<int64_t>(later_gcd / gcd, 1);
      const int64_t inverse = modular_inverse(dims[d].stride / gcd, period);
      levels_[d] = {dims[d], later_reach, gcd, period, inverse};
      later_reach += dims[d].reach();
      later_gcd = gcd;
    }
  }

  Overlap run() { return cancel(0, 0, /*moved=*/false); }

 private:
  struct Level {
    Dim dim;
    int64_t later_reach;
    int64_t gcd;      // of this stride and the later ones
    int64_t period;   // between the changes that leave a multiple of the later strides' gcd
    int64_t inverse;  // of stride / gcd, modulo the period
  };

  // Searches the dims from `depth` on for changes that cancel `offset`. `moved` says that an
  // earlier change was nonzero; by symmetry, the first such change is taken to be positive.
  Overlap cancel(size_t depth, int64_t offset, bool moved) {
    if (moved && offset == 0) return Overlap::kYes;
    if (depth == levels_.size()) return Overlap::kNo;
    const auto& [dim, later_reach, gcd, period, inverse] = levels_[depth];
    const int64_t lowest =
        std::max(moved ? -dim.max_change : 0, (-later_reach - offset) / dim.stride);
    const int64_t highest = std::min(dim.max_change, (later_reach - offset) / dim.stride);
    __int128 change = lowest;
    if (period > 1) {
      const __int128 skipped = (static_cast<__int128>(-offset / gcd) * inverse - lowest) % period;
      change += skipped < 0 ? skipped + period : skipped;
    }
    for (; change <= highest; change += period) {
      if (--steps_ < 0) return Overlap::kUndecided;
      const Overlap found = cancel(depth + 1, offset + change * dim.stride, moved || change != 0);
      if (found != Overlap::kNo) return found;
    }
    return Overlap::kNo;
  }

  c10::SmallVector<Level, 8> levels_;
  int64_t steps_;
};

// All non-negative offsets that index changes along `dims` can give, sorted and with duplicates.
std::vector<int64_t> sorted_offsets(const Dims& dims, int64_t count) {
  std::vector<int64_t> offsets = {0};
  offsets.reserve(count);
  for (const Dim& dim : dims) {
    const size_t before = offsets.size();
    for (int64_t change = -dim.max_change; change <= dim.max_change; ++change) {
      if (change == 0) continue;
      for (size_t i = 0; i < before; ++i) offsets.push_back(offsets[i] + change * dim.stride);
    }
  }
  std::erase_if(offsets, [](int64_t offset) { return offset < 0; });
  std::sort(offsets.begin(), offsets.end());
  return offsets;
}

// Splits the dims, which are sorted by size, into two halves that give about equally many offsets.
// Elements overlap if changes within one half cancel, or if both halves can give the same offset.
Overlap meet_in_the_middle(const Dims& dims) {
  Dims halves[2];
  double counts[2] = {1, 1};
  for (auto dim = dims.rbegin(); dim != dims.rend(); ++dim) {
    const bool smaller = counts[1] < counts[0];
    halves[smaller].push_back(*dim);
    counts[smaller] *= 2.0 * dim->max_change + 1;
  }
  if (counts[0] + counts[1] > kMaxSteps) return Overlap::kUndecided;
  const std::vector<int64_t> first = sorted_offsets(halves[0], counts[0]);
  const std::vector<int64_t> second = sorted_offsets(halves[1], counts[1]);
  // Each list has several offsets, and starts with the 0 of changing nothing.
  if (first[1] == 0 || second[1] == 0) return Overlap::kYes;
  for (size_t i = 1, j = 1; i < first.size() && j < second.size();) {
    if (first[i] == second[j]) return Overlap::kYes;
    ++(first[i] < second[j] ? i : j);
  }
  return Overlap::kNo;
}

// Whether the dims with the smallest strides have more elements than distinct addresses.
bool is_overfull(c10::ArrayRef<Dim> by_stride) {
  int64_t elements = 1, reach = 0, gcd = 0;
  return std::any_of(by_stride.rbegin(), by_stride.rend(), [&](const Dim& dim) {
    reach += dim.reach();
    gcd = std::gcd(gcd, dim.stride);
    return __builtin_mul_overflow(elements, dim.max_change + 1, &elements) ||
           elements - 1 > reach / gcd;
  });
}

Overlap search_group(c10::ArrayRef<Dim> by_stride) {
  if (is_overfull(by_stride)) return Overlap::kYes;
  Overlap found = DepthFirstSearch(by_stride, kQuickSteps).run();
  if (found != Overlap::kUndecided) return found;

  Dims by_size(by_stride.begin(), by_stride.end());
  std::stable_sort(by_size.begin(), by_size.end(),
                   [](Dim a, Dim b) { return a.max_change < b.max_change; });
  found = DepthFirstSearch(by_size, kQuickSteps).run();
  if (found == Overlap::kUndecided) found = meet_in_the_middle(by_size);
  if (found == Overlap::kUndecided) found = DepthFirstSearch(by_size, kMaxSteps).run();
  if (found == Overlap::kUndecided) found = DepthFirstSearch(by_stride, kMaxSteps).run();
  return found;
}

// Splits the dims into two independent groups wherever the gcd of the larger strides exceeds the
// reach of the smaller ones, since neither group can then cancel the other.
Overlap search(c10::ArrayRef<Dim> by_stride, int64_t reach) {
  if (by_stride.size() < 2) return Overlap::kNo;
  int64_t gcd = 0, later_reach = reach;
  for (size_t count = 1; count < by_stride.size(); ++count) {
    gcd = std::gcd(gcd, by_stride[count - 1].stride);
    later_reach -= by_stride[count - 1].reach();
    if (gcd > later_reach) {
      return std::max(search(by_stride.slice(0, count), reach - later_reach),
                      search(by_stride.slice(count), later_reach));
    }
  }
  return search_group(by_stride);
}

Overlap find_overlap(c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  if (std::find(sizes.begin(), sizes.end(), 0) != sizes.end()) return Overlap::kNo;
  Dims dims;
  int64_t reach = 0;
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] == 1) continue;
    if (strides[d] == 0) return Overlap::kYes;
    // Only a tensor without memory can reach past int64.
    if (int64_t part; strides[d] < 0 || __builtin_mul_overflow(strides[d], sizes[d] - 1, &part) ||
                      __builtin_add_overflow(reach, part, &reach)) {
      return Overlap::kUndecided;
    }
    dims.push_back({strides[d], sizes[d] - 1});
  }
  std::sort(dims.begin(), dims.end(), [](Dim a, Dim b) { return a.stride > b.stride; });
  return search(dims, reach);
}

}  // namespace

std::optional<std::string> overlap_error(c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  const Overlap found = find_overlap(sizes, strides);
  if (found == Overlap::kNo) return std::nullopt;
  const std::string rule = c10::str("has shape ", sizes, " and strides ", strides,
                                    "; it is written, so it must not overlap itself");
  if (found == Overlap::kYes) return rule;
  return c10::str(rule, ", and a search of ", kMaxSteps,
                  " steps, the limit, cannot rule that out; write into a contiguous tensor");
}

}  // namespace ext
