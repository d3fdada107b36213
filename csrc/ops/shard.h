// Turns global ids into offsets within the shard that owns them.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>
#include <tuple>

namespace ext::ops::shard {

at::Tensor shard_index(const at::Tensor& input, int64_t index_num, int64_t nshards,
                       int64_t shard_id, int64_t ignore_value, std::string_view split);
std::tuple<at::Tensor, at::Tensor> shard_range(const at::Tensor& input, int64_t start, int64_t end,
                                               int64_t fill);

}  // namespace ext::ops::shard
