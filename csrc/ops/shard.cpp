#include "ops/shard.h"

#include <algorithm>

#include "ops/support/checks.h"
#include "ops/support/memory.h"
#include "ops/support/planning.h"
#include "ops/support/registration.h"
#include "ops/support/splits.h"
#include "plans/shard.h"

namespace ext::ops::shard {
namespace {

constexpr const char* kIndexOp = kOperator<shard_index>.name;

void check_fill(const char* op, const char* name, int64_t fill, const at::Tensor& input) {
  TORCH_CHECK(input.scalar_type() == at::kLong || std::in_range<int32_t>(fill), op, ": ", name,
              " is ", fill, ", which does not fit int32");
}

// Clamps `rule` to the ids' dtype and runs the kernel. Returns false if the CPU kernel found an id
// out of range.
bool map_ids(const char* op, const at::Tensor& input, ShardRule rule, const at::Tensor& out,
             bool* foreign) {
  if (out.numel() == 0) return true;
  const auto clamp = [&](uint64_t id) {
    return std::min(id, uint64_t{1} << (8 * input.element_size() - 1));
  };
  ShardPlan plan;
  plan.rule = {clamp(rule.id_count), clamp(rule.start),
               clamp(rule.start + rule.size) - clamp(rule.start), rule.fill};
  plan.foreign = foreign;
  plan_copy(plan.ids, input.sizes(), input.element_size(), output_bytes(out), out.strides(),
            input_bytes(input), input.strides());
  if (input.is_cpu()) return cpu::shard(plan);
  enqueue<cuda::shard>(op, input.device(), plan);
  return true;
}

}  // namespace

at::Tensor shard_index(const at::Tensor& input, int64_t index_num, int64_t nshards,
                       int64_t shard_id, int64_t ignore_value, std::string_view split) {
  check_ids(kIndexOp, input);
  const ShardSizes sizes = check_split(kIndexOp, index_num, nshards, split);
  TORCH_CHECK(0 <= shard_id && shard_id < nshards, kIndexOp, ": shard_id is ", shard_id,
              ", outside [0, ", nshards, ")");
  check_fill(kIndexOp, "ignore_value", ignore_value, input);

  at::Tensor out = allocate(kIndexOp, input.sizes(), input.scalar_type(), input.device());
  const uint64_t start = shard_start(sizes, shard_id), end = shard_start(sizes, shard_id + 1);
  const ShardRule rule{static_cast<uint64_t>(index_num), start, end - start, ignore_value};
  if (!map_ids(kIndexOp, input, rule, out, nullptr)) raise_first_bad_id(kIndexOp, input, index_num);
  return out;
}

std::tuple<at::Tensor, at::Tensor> shard_range(const at::Tensor& input, int64_t start, int64_t end,
                                               int64_t fill) {
  constexpr const char* op = kOperator<shard_range>.name;
  check_ids(op, input);
  TORCH_CHECK(start >= 0, op, ": start is ", start, "; it must not be negative");
  TORCH_CHECK(end >= start, op, ": end is ", end, "; it must be at least start, ", start);
  check_fill(op, "fill", fill, input);

  at::Tensor local = allocate(op, input.sizes(), input.scalar_type(), input.device());
  at::Tensor foreign = allocate(op, input.sizes(), at::kBool, input.device());
  const ShardRule rule{0, static_cast<uint64_t>(start), static_cast<uint64_t>(end - start), fill};
  map_ids(op, input, rule, local, foreign.mutable_data_ptr<bool>());
  return {std::move(local), std::move(foreign)};
}

TORCH_LIBRARY_FRAGMENT(ext, library) {
  implement<shard_index>(library);
  implement<shard_range>(library);
}

}  // namespace ext::ops::shard
