// Groups ids by the shard that owns them.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>
#include <tuple>

namespace ext::ops::route {

// Returns local, counts, order and inverse.
std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> shard_route(
    const at::Tensor& input, int64_t index_num, int64_t nshards, std::string_view split,
    std::string_view out_of_range);

}  // namespace ext::ops::route
