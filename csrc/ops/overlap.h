// Whether two elements of one tensor share memory.
#pragma once

#include <ATen/core/Tensor.h>

namespace ext {

bool overlaps_itself(const at::Tensor& tensor);

}  // namespace ext
