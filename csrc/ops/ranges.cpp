#include "ops/ranges.h"

#include <ATen/Dispatch_v2.h>

#include <numeric>

#include "common/range_rows.h"
#include "ops/support/fills.h"
#include "ops/support/memory.h"
#include "ops/support/planning.h"
#include "ops/support/range_bounds.h"
#include "ops/support/registration.h"
#include "plans/ranges.h"

namespace ext::ops::ranges {
namespace {

constexpr const char* kOp = kOperator<ranges>.name;
constexpr const char* kBoundNames[] = {"starts", "ends", "steps"};

// Starts, ends and steps. The last is null if every step is 1.
using BoundTensors = std::array<const at::Tensor*, 3>;

// The number of rows and their device, as check_bounds finds them.
struct CheckedRows {
  int64_t count = 1;
  at::Device device = at::kCPU;  // the one GPU that any bound is on, or else the CPU
};

CheckedRows check_bounds(const BoundTensors& tensors) {
  CheckedRows rows;
  const char* counted_bound = nullptr;  // the name of the bound that set rows.count
  for (int i = 0; i < 3 && tensors[i]; ++i) {
    const at::Tensor& tensor = *tensors[i];
    check_readable(kOp, kBoundNames[i], tensor);
    TORCH_CHECK(is_bound_dtype(tensor.scalar_type()) && (tensor.dim() == 1 || tensor.numel() == 1),
                kOp, ": ", kBoundNames[i], " is ", dtype_name(tensor.scalar_type()), " with shape ",
                tensor.sizes(), "; it must be integer or real, and 1-D or of one element");
    rows.device = common_device(kOp, kBoundNames[i], tensor, rows.device);
    if (tensor.numel() == 1) continue;
    TORCH_CHECK(!counted_bound || tensor.numel() == rows.count, kOp, ": ", kBoundNames[i], " has ",
                tensor.numel(), " elements; it must have 1, or ", rows.count, " like ",
                counted_bound);
    if (!counted_bound) counted_bound = kBoundNames[i];
    rows.count = tensor.numel();
  }
  return rows;
}

// Plans how the kernels read the starts, the ends or the steps. They read five dtypes, and any
// other is widened to one of those, which is exact. A widened or uploaded tensor is stored in
// `copy`, which must outlive the result.
BoundColumn plan_column(const at::Tensor* given, at::Device device, at::Tensor& copy) {
  BoundColumn column = {.type = BoundType::kInt64};
  if (given == nullptr) {
    const int64_t one = 1;
    std::memcpy(column.constant, &one, sizeof(one));
    return column;
  }
  const at::ScalarType dtype = given->scalar_type();
  if (at::isFloatingType(dtype)) {
    column.type = dtype == at::kDouble ? BoundType::kDouble : BoundType::kFloat;
    AT_DISPATCH_V2(dtype, "ext::ranges", AT_WRAP([&] {
                     column.digits = std::numeric_limits<scalar_t>::digits;
                     column.min_exponent = std::numeric_limits<scalar_t>::min_exponent;
                   }),
                   AT_EXPAND(AT_FLOATING_TYPES), AT_EXPAND(AT_FLOAT8_TYPES), at::kHalf,
                   at::kBFloat16);
    if (given->element_size() < 4) copy = given->to(at::kFloat);
  } else if (dtype == at::kInt || dtype == at::kUInt64) {
    column.type = dtype == at::kInt ? BoundType::kInt32 : BoundType::kUInt64;
  } else if (dtype != at::kLong) {
    copy = given->to(at::kLong);
  }

  if (copy.defined()) given = &copy;
  if (given->is_cpu() && given->numel() == 1) {
    std::memcpy(column.constant, given->const_data_ptr(), given->element_size());
    return column;
  }
  if (given->device() != device) given = &(copy = upload(kOp, *given, device));
  column.data = input_bytes(*given);
  column.stride = given->numel() == 1 ? 0 : given->stride(0) * given->element_size();
  return column;
}

// A plan with its starts, ends and steps filled in, and the copies that they may point into.
struct PlannedRows {
  RangesPlan plan = {};
  at::Tensor copies[3];

  PlannedRows(const BoundTensors& tensors, CheckedRows rows, at::ScalarType dtype) {
    plan.starts = plan_column(tensors[0], rows.device, copies[0]);
    plan.ends = plan_column(tensors[1], rows.device, copies[1]);
    plan.steps = plan_column(tensors[2], rows.device, copies[2]);
    plan.rows = rows.count;
    plan.type = range_type(kOp, dtype);
    plan.integral = std::ranges::none_of(
        tensors, [](const at::Tensor* tensor) { return tensor && tensor->is_floating_point(); });
  }
};

// Finds the first bad row and raises its error. The kernels report only that there is one, which
// keeps valid calls fast.
[[noreturn]] void raise_first_bad_row(const BoundTensors& given, int64_t count,
                                      at::ScalarType dtype) {
  at::Tensor on_cpu[3];
  BoundTensors tensors = {};
  for (int i = 0; i < 3 && given[i]; ++i) tensors[i] = &(on_cpu[i] = given[i]->cpu());
  const PlannedRows planned(tensors, {count, at::kCPU}, dtype);
  const RangesPlan& plan = planned.plan;
  for (int64_t row = 0; row < count; ++row) {
    const RowLength length =
        plan.integral ? row_length<true>(plan, row) : row_length<false>(plan, row);
    if (length.fault == RowFault::kNone) continue;
    const auto read = [&](int i) {
      if (!tensors[i]) return read_bound(kOp, kBoundNames[i], at::kLong, plan.steps.constant);
      const bool broadcasts = on_cpu[i].numel() == 1;
      return read_bound(kOp, {kBoundNames[i], broadcasts ? -1 : row}, on_cpu[i].scalar_type(),
                        input_bytes(broadcasts ? on_cpu[i] : on_cpu[i][row]));
    };
    plan_range(kOp, {read(0), read(1), read(2)}, dtype, row);
  }
  TORCH_CHECK(false, kOp, ": the rows have more than the ", kMaxRangeLength, " elements allowed");
}

uint64_t read_back_total(at::Device device, const uint64_t* chunk_totals, int64_t chunks) {
  if (chunks == 0) return 0;
  std::vector<uint64_t> totals(chunks);
  read_back(kOp, device, totals.data(), chunk_totals, chunks * sizeof(uint64_t));
  return clamp_length(std::accumulate(totals.begin(), totals.end(), uint64_t{0}));
}

}  // namespace

std::tuple<at::Tensor, at::Tensor> ranges(const at::Tensor& starts, const at::Tensor& ends,
                                          const std::optional<at::Tensor>& steps,
                                          std::optional<c10::SymInt> asked_size,
                                          const at::Scalar& fill,
                                          std::optional<at::ScalarType> asked_dtype,
                                          std::string_view on_overflow) {
  const bool drop = parse_drop(kOp, "on_overflow", on_overflow);
  const BoundTensors tensors = {&starts, &ends, steps && steps->defined() ? &*steps : nullptr};
  const CheckedRows rows = check_bounds(tensors);
  const std::optional<int64_t> output_size = check_optional_size(kOp, "output_size", asked_size);
  const at::ScalarType dtype =
      asked_dtype ? *asked_dtype
                  : default_range_dtype({starts.scalar_type(), ends.scalar_type(),
                                         tensors[2] ? steps->scalar_type() : at::kLong});
  PlannedRows planned(tensors, rows, dtype);
  RangesPlan& plan = planned.plan;
  std::memcpy(plan.fill, plan_fill(kOp, fill, dtype).bytes, sizeof(plan.fill));
  plan.drop = drop;
  TORCH_CHECK(rows.count < INT64_MAX / 8, kOp, ": cannot allocate offsets for ", rows.count,
              " rows");
  at::Tensor offsets = allocate(kOp, {rows.count + 1}, at::kLong, rows.device);
  plan.offsets = offsets.mutable_data_ptr<int64_t>();

  // On a GPU, `output_size` avoids synchronizing: the total is not read back, and device-side
  // assertions take the place of the checks below.
  std::optional<uint64_t> total;
  at::Tensor scratch;
  uint64_t* scratch_words = nullptr;
  if (rows.device.is_cpu()) {
    total = cpu::scan_ranges(plan);
  } else {
    const int64_t chunks = cuda::count_chunks(rows.count);
    scratch = allocate(kOp, {chunks + rows.count}, at::kUInt64, rows.device);
    scratch_words = scratch.mutable_data_ptr<uint64_t>();
    enqueue<cuda::scan_ranges>(kOp, rows.device, plan, scratch_words,
                               /*asserts=*/output_size.has_value());
    if (!output_size) total = read_back_total(rows.device, scratch_words, chunks);
  }
  if (total == kImpossibleLength) raise_first_bad_row(tensors, rows.count, dtype);
  plan.size = output_size ? *output_size : *total;
  TORCH_CHECK(drop || std::cmp_less_equal(total.value_or(0), plan.size), kOp, ": output_size is ",
              plan.size, "; it must be at least ", *total);

  at::Tensor values = allocate(kOp, {plan.size}, dtype, rows.device);
  plan.values = values.mutable_data_ptr();
  rows.device.is_cpu() ? cpu::fill_ranges(plan)
                       : enqueue<cuda::fill_ranges>(kOp, rows.device, plan, scratch_words);
  return {std::move(values), std::move(offsets)};
}

TORCH_LIBRARY_FRAGMENT(ext, library) {
  implement<ranges>(library);
}

}  // namespace ext::ops::ranges
