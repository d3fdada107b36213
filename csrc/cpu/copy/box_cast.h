// Like a BoxCopy, but each element is promoted to another type on its way.
#pragma once

#include <optional>

#include "cpu/copy/box_copy.h"

namespace ext::cpu {

class BoxCast {
 public:
  // `layout.width` is that of the destination.
  BoxCast(const CopyLayout& layout, ElementType from, ElementType to);

  void operator()(char* dst, const char* src) const;

 private:
  void fold(const CopyLayout& layout, const int64_t* src_strides, int64_t src_width);

  CastLoop cast_;
  std::optional<BoxCopy> gather_;  // for CastSource::kGathered
  Box box_;                        // its run is in elements, not bytes
};

}  // namespace ext::cpu
