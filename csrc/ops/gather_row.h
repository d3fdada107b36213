// The row of _array_gather_backward, which belongs in ops/table.h.
#pragma once

#include "ops/table.h"

namespace ext::ops {

template <>
inline constexpr Operator<gather::backward> kOperator<gather::backward>{
    .name = "ext::_array_gather_backward", .autograd = kOwnAutograd, .has_direct_entry = false};

}  // namespace ext::ops
