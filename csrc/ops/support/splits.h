// The checks that the shard operators and shard_route share.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

#include "common/shard_math.h"

namespace ext {

// Runs check_readable, and raises unless `input` is int32 or int64.
void check_ids(const char* op, const at::Tensor& input);

// Checks a split of `index_num` ids into `nshards` shards, and returns the shards' sizes.
ShardSizes check_split(const char* op, int64_t index_num, int64_t nshards, std::string_view split);

// Finds the first id that is out of range and raises its error. The kernels report only that there
// is one, which keeps valid calls fast.
[[noreturn]] void raise_first_bad_id(const char* op, const at::Tensor& input, int64_t index_num);

}  // namespace ext
