#include "ops/support/splits.h"

#include <utility>

#include "ops/support/checks.h"
#include "ops/support/planning.h"

namespace ext {
namespace {

Split parse_split(const char* op, std::string_view split) {
  if (split == "ceil") return Split::kCeil;
  if (split == "floor") return Split::kFloor;
  TORCH_CHECK_VALUE(split == "balanced", op, ": split is '", split,
                    "'; it must be 'ceil', 'floor' or 'balanced'");
  return Split::kBalanced;
}

}  // namespace

void check_ids(const char* op, const at::Tensor& input) {
  check_readable(op, "input", input);
  TORCH_CHECK(input.scalar_type() == at::kInt || input.scalar_type() == at::kLong, op,
              ": input is ", dtype_name(input.scalar_type()), "; it must be int32 or int64");
}

ShardSizes check_split(const char* op, int64_t index_num, int64_t nshards,
                       std::string_view split_name) {
  const Split split = parse_split(op, split_name);
  TORCH_CHECK(index_num > 0, op, ": index_num is ", index_num, "; it must be positive");
  TORCH_CHECK(nshards > 0, op, ": nshards is ", nshards, "; it must be positive");
  TORCH_CHECK(split != Split::kFloor || nshards <= index_num, op, ": nshards is ", nshards,
              "; with split 'floor' it must be at most index_num, ", index_num);
  return shard_sizes(index_num, nshards, split);
}

void raise_first_bad_id(const char* op, const at::Tensor& input, int64_t index_num) {
  const at::IntArrayRef sizes = input.sizes(), strides = input.strides();
  at::DimVector position(sizes.size(), 0);
  int64_t offset = 0;
  for (int64_t left = input.numel(); left > 0; --left) {
    const char* const element = input_bytes(input) + offset * input.element_size();
    const int64_t id = input.scalar_type() == at::kInt ? load_element<int32_t>(element)
                                                       : load_element<int64_t>(element);
    TORCH_CHECK_INDEX(0 <= id && id < index_num, op, ": input",
                      sizes.empty() ? "" : c10::str(at::IntArrayRef(position)), " is ", id,
                      ", outside [0, ", index_num, ")");
    for (int64_t d = input.dim() - 1; d >= 0; --d) {
      offset += strides[d];
      if (++position[d] < sizes[d]) break;
      offset -= std::exchange(position[d], 0) * strides[d];
    }
  }
  TORCH_CHECK_INDEX(false, op, ": input held an id outside [0, ", index_num,
                    "), and was changed during the call");
}

}  // namespace ext
