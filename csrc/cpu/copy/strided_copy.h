// Copies a stretch of elements between any two layouts, on the calling thread.
#pragma once

#include "cpu/copy/layout.h"

namespace ext::cpu {

// Copies elements [begin, end), in row-major order. `dst` and `src` address element 0.
void copy_elements(const CopyLayout& layout, char* dst, const char* src, int64_t begin,
                   int64_t end);

}  // namespace ext::cpu
