#include "ops/route.h"

#include "ops/support/checks.h"
#include "ops/support/memory.h"
#include "ops/support/planning.h"
#include "ops/support/registration.h"
#include "ops/support/splits.h"
#include "plans/route.h"

namespace ext::ops::route {

std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> shard_route(
    const at::Tensor& input, int64_t index_num, int64_t nshards, std::string_view split,
    std::string_view out_of_range) {
  constexpr const char* op = kOperator<shard_route>.name;
  RoutePlan plan;
  check_ids(op, input);
  plan.sizes = check_split(op, index_num, nshards, split);
  plan.drop = parse_drop(op, "out_of_range", out_of_range);

  const at::Device device = input.device();
  at::Tensor local = allocate(op, {input.numel()}, input.scalar_type(), device);
  at::Tensor counts = allocate(op, {nshards}, at::kLong, device);
  at::Tensor order = allocate(op, {input.numel()}, at::kLong, device);
  at::Tensor inverse = allocate(op, input.sizes(), at::kLong, device);
  plan.count = input.numel();
  plan.index_num = index_num;
  plan.nshards = nshards;
  plan.counts = counts.mutable_data_ptr<int64_t>();
  plan.order = order.mutable_data_ptr<int64_t>();
  plan.inverse = inverse.mutable_data_ptr<int64_t>();
  if (plan.count > 0) {
    plan_copy(plan.ids, input.sizes(), input.element_size(), output_bytes(local), inverse.strides(),
              input_bytes(input), input.strides());
  }

  if (!device.is_cpu()) {
    const cuda::RoutePasses passes(plan.count, nshards);
    const at::Tensor scratch = allocate(op, {passes.scratch_words()}, at::kUInt64, device);
    enqueue<cuda::route>(op, device, plan, scratch.mutable_data_ptr<uint64_t>());
  } else if (!cpu::route(plan)) {
    raise_first_bad_id(op, input, index_num);
  }
  return {std::move(local), std::move(counts), std::move(order), std::move(inverse)};
}

TORCH_LIBRARY_FRAGMENT(ext, library) {
  implement<shard_route>(library);
}

}  // namespace ext::ops::route
