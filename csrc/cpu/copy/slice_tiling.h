// Cuts a SlicePlan into tiles that stay in cache, and that use whole cache lines on both sides.
#pragma once

#include <algorithm>

#include "plans/copy.h"

namespace ext::cpu {

// The least extent that cuts `size` into no more pieces than `most` does, in whole vectors.
inline int64_t even_extent(int64_t size, int64_t most) {
  constexpr int64_t kMultiple = 16;
  return std::min(
      {size, most, divide_up(divide_up(size, divide_up(size, most)), kMultiple) * kMultiple});
}

// The same box of elements, in each of some neighbouring parts.
struct SliceTile {
  int64_t first_part;
  int64_t origin[kMaxRank];
  int64_t sizes[kMaxRank];  // of the box, and then the number of parts
};

class SliceTiling {
 public:
  // `run` is the adjacent bytes that a slice has in the whole.
  SliceTiling(const SlicePlan& plan, int64_t run);

  int64_t count() const { return count_; }

  // What one tile costs, in bytes that could be copied in that time.
  int64_t cost() const { return cost_; }

  // Tiles are numbered in the order of the whole's memory.
  void locate(int64_t index, SliceTile& tile) const;

  // Where slices are finely interleaved, a tile passes through a buffer that has its parts end to
  // end. That lets both steps use vectors. 0 if tiles are copied directly.
  int64_t staging_bytes() const { return batch_ * staging_pitch_; }
  int64_t staging_pitch() const { return staging_pitch_; }

  // Whether copying a tile part by part meets the whole in short, scattered pieces.
  bool is_scattered() const { return is_scattered_; }

 private:
  void grow_box(int64_t most_elements, const int64_t* part_strides);

  const SlicePlan& plan_;
  int64_t batch_;  // parts in a tile
  Shape box_;
  int64_t count_, cost_, staging_pitch_ = 0;
  bool is_scattered_;
};

}  // namespace ext::cpu
