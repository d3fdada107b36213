#include <algorithm>

#include "common/shard_math.h"
#include "ops/checks.h"
#include "ops/memory.h"
#include "ops/planning.h"
#include "ops/registration.h"

namespace ext {
namespace {

constexpr const char* kOp = "ext::shard_index";

Split parse_split(std::string_view split) {
  if (split == "ceil") return Split::kCeil;
  if (split == "floor") return Split::kFloor;
  TORCH_CHECK_VALUE(split == "balanced", kOp, ": split is '", split,
                    "'; it must be 'ceil', 'floor' or 'balanced'");
  return Split::kBalanced;
}

void check_sharding(int64_t index_num, int64_t nshards, int64_t shard_id, Split split) {
  TORCH_CHECK(index_num > 0, kOp, ": index_num is ", index_num, "; it must be positive");
  TORCH_CHECK(nshards > 0, kOp, ": nshards is ", nshards, "; it must be positive");
  TORCH_CHECK(0 <= shard_id && shard_id < nshards, kOp, ": shard_id is ", shard_id,
              ", outside [0, ", nshards, ")");
  TORCH_CHECK(split != Split::kFloor || nshards <= index_num, kOp, ": nshards is ", nshards,
              "; with split 'floor' it must be at most index_num, ", index_num);
}

// The kernel says only that some id is bad, so that the valid path carries no position.
[[noreturn]] void refuse_first_bad_id(const at::Tensor& input, int64_t index_num) {
  const at::IntArrayRef sizes = input.sizes(), strides = input.strides();
  at::DimVector position(sizes.size(), 0);
  int64_t offset = 0;
  for (int64_t left = input.numel(); left > 0; --left) {
    const int64_t id = input.scalar_type() == at::kInt ? input.const_data_ptr<int32_t>()[offset]
                                                       : input.const_data_ptr<int64_t>()[offset];
    TORCH_CHECK_INDEX(0 <= id && id < index_num, kOp, ": input",
                      sizes.empty() ? "" : c10::str(at::IntArrayRef(position)), " is ", id,
                      ", outside [0, ", index_num, ")");
    for (int64_t d = input.dim() - 1; d >= 0; --d) {
      offset += strides[d];
      if (++position[d] < sizes[d]) break;
      offset -= std::exchange(position[d], 0) * strides[d];
    }
  }
  TORCH_CHECK_INDEX(false, kOp, ": input held an id outside [0, ", index_num,
                    "), and was changed during the call");
}

at::Tensor shard_index(const at::Tensor& input, int64_t index_num, int64_t nshards,
                       int64_t shard_id, int64_t ignore_value, std::string_view split_name) {
  check_readable(kOp, "input", input);
  const at::ScalarType dtype = input.scalar_type();
  TORCH_CHECK(dtype == at::kInt || dtype == at::kLong, kOp, ": input is ", dtype_name(dtype),
              "; it must be int32 or int64");
  const Split split = parse_split(split_name);
  check_sharding(index_num, nshards, shard_id, split);
  TORCH_CHECK(dtype == at::kLong || std::in_range<int32_t>(ignore_value), kOp, ": ignore_value is ",
              ignore_value, ", which does not fit int32");

  at::Tensor out = allocate(kOp, input.sizes(), dtype, input.device());
  if (out.numel() == 0) return out;

  const auto clamp = [&](uint64_t id) {
    return std::min(id, uint64_t{1} << (dtype == at::kInt ? 31 : 63));
  };
  const uint64_t start = clamp(shard_start(index_num, nshards, shard_id, split));
  const uint64_t end = clamp(shard_start(index_num, nshards, shard_id + 1, split));
  ShardPlan plan;
  plan.rule = {clamp(index_num), start, end - start, ignore_value};
  plan_copy(plan.ids, input.sizes(), input.element_size(), output_bytes(out), out.strides(),
            input_bytes(input), input.strides());
  plan.foreign = nullptr;
  if (!input.is_cpu()) {
    enqueue<cuda::shard>(kOp, input.device(), plan);
  } else if (!cpu::shard(plan)) {
    refuse_first_bad_id(input, index_num);
  }
  return out;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(ext, library) {
  library.set_python_module("torch_ext.ops.shard");
  define(library,
         "shard_index(Tensor input, SymInt index_num, SymInt nshards, SymInt shard_id, "
         "int ignore_value=-1, *, str split=\"ceil\") -> Tensor");
  implement(library, "shard_index", TORCH_FN(shard_index));
  // Ids are integers, and anything that could need a gradient is refused for its dtype.
  library.impl("shard_index",
               torch::dispatch(c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough()));
}

}  // namespace ext
