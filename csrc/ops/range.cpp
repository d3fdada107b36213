#include "ops/range.h"

#include <ATen/Dispatch_v2.h>

#include <charconv>
#include <limits>

#include "common/range_element.h"
#include "common/range_length.h"
#include "ops/checks.h"
#include "ops/memory.h"
#include "ops/planning.h"
#include "ops/registration.h"

namespace ext {
namespace {

constexpr const char* kOp = "ext::range";

struct Bound {
  const char* name;
  bool integral;
  int64_t integer;  // only if `integral`
  RealBound real;
};

// The shortest text that reads back as the same double.
std::string real_text(double value) {
  char text[32];
  return {text, std::to_chars(text, text + sizeof(text), value).ptr};
}

std::ostream& operator<<(std::ostream& stream, const Bound& bound) {
  return bound.integral ? stream << bound.integer : stream << real_text(bound.real.high);
}

bool is_bound_dtype(at::ScalarType dtype) {
  return at::isIntegralType(dtype, /*includeBool=*/false) ||
         (at::isFloatingType(dtype) && dtype != at::ScalarType::Float4_e2m1fn_x2);
}

void check_bound(const char* name, const at::Tensor& tensor) {
  check_readable(kOp, name, tensor);
  TORCH_CHECK(tensor.numel() == 1 && is_bound_dtype(tensor.scalar_type()), kOp, ": ", name, " is ",
              dtype_name(tensor.scalar_type()), " with shape ", tensor.sizes(),
              "; it must hold one integer or real element");
}

template <class T>
Bound read_bound_as(const char* name, const char* address) {
  const T value = load_element<T>(address);
  if constexpr (std::is_integral_v<T>) {
    TORCH_CHECK(std::in_range<int64_t>(value), kOp, ": ", name, " is ", value,
                ", which does not fit int64");
    return {name, true, static_cast<int64_t>(value), integer_bound(value)};
  } else {
    const double real = static_cast<double>(value);
    TORCH_CHECK(std::isfinite(real), kOp, ": ", name, " is ", real, "; it must be finite");
    using Limits = std::numeric_limits<T>;
    return {name, false, 0, floating_bound(real, Limits::digits, Limits::min_exponent)};
  }
}

Bound read_bound(const char* name, at::ScalarType dtype, const char* address) {
  return AT_DISPATCH_V2(dtype, "ext::range",
                        AT_WRAP([&] { return read_bound_as<scalar_t>(name, address); }),
                        AT_EXPAND(AT_ALL_TYPES), AT_EXPAND(AT_BAREBONES_UNSIGNED_TYPES),
                        AT_EXPAND(AT_FLOAT8_TYPES), at::kHalf, at::kBFloat16);
}

RangeType range_type(at::ScalarType dtype) {
  switch (dtype) {
    case at::kInt:
      return RangeType::kInt32;
    case at::kLong:
      return RangeType::kInt64;
    case at::kHalf:
      return RangeType::kHalf;
    case at::kBFloat16:
      return RangeType::kBFloat16;
    case at::kFloat:
      return RangeType::kFloat;
    case at::kDouble:
      return RangeType::kDouble;
    default:
      TORCH_CHECK(false, kOp, ": dtype is ", dtype_name(dtype),
                  "; it must be int32, int64, float16, bfloat16, float32 or float64");
  }
}

template <class Value>
bool fits(Value value, RangeType type) {
  const double real = static_cast<double>(value);
  switch (type) {
    case RangeType::kInt32:
      return -0x1p31 <= real && real < 0x1p31;
    case RangeType::kInt64:
      return std::is_integral_v<Value> || (-0x1p63 <= real && real < 0x1p63);
    case RangeType::kHalf:
      return std::isfinite(static_cast<float>(at::Half(static_cast<float>(value))));
    case RangeType::kBFloat16:
      return std::isfinite(static_cast<float>(at::BFloat16(static_cast<float>(value))));
    case RangeType::kFloat:
      return std::isfinite(static_cast<float>(value));
    default:
      return std::isfinite(real);
  }
}

// Elements only rise or only fall, so the two ends stand for all.
void check_elements_fit(const RangePlan& plan, at::ScalarType dtype) {
  for (const int64_t i : {int64_t{0}, plan.length - 1}) {
    const int64_t integer = integer_element(plan.integer_start, plan.integer_step, i);
    const double real = real_element(plan.real_start, plan.real_step, i);
    TORCH_CHECK(plan.integral ? fits(integer, plan.type) : fits(real, plan.type), kOp, ": element ",
                i, " is ", plan.integral ? std::to_string(integer) : real_text(real),
                ", which does not fit ", dtype_name(dtype));
  }
}

// Everything but the output.
RangePlan plan_range(const Bound& start, const Bound& end, const Bound& step,
                     at::ScalarType dtype) {
  const RangeType type = range_type(dtype);
  TORCH_CHECK(step.real.high != 0, kOp, ": step is 0; it must be positive or negative");
  for (const Bound* bound : {&start, &end, &step}) {
    TORCH_CHECK(at::isFloatingType(dtype) || bound->real.ulp == 0, kOp, ": ", bound->name, " is ",
                *bound, "; it must be a whole number when dtype is ", dtype_name(dtype));
  }
  const bool integral = start.integral && end.integral && step.integral;
  const uint64_t length = integral ? integer_range_length(start.integer, end.integer, step.integer)
                                   : real_range_length(start.real, end.real, step.real);
  TORCH_CHECK(length <= kMaxRangeLength, kOp, ": start ", start, ", end ", end, " and step ", step,
              " give more than the ", kMaxRangeLength, " elements allowed");

  const RangePlan plan{.out = nullptr,
                       .length = static_cast<int64_t>(length),
                       .type = type,
                       .integral = integral,
                       .integer_start = start.integer,
                       .integer_step = step.integer,
                       .real_start = start.real.high,
                       .real_step = step.real.high};
  if (length > 0) check_elements_fit(plan, dtype);
  return plan;
}

using BoundTensors = std::array<const at::Tensor*, 3>;
constexpr const char* kNames[] = {"start", "end", "step"};

// Checks the bounds. Their home is the one GPU that any of them is on, or else the CPU.
at::Device find_home(const BoundTensors& tensors) {
  at::Device home = at::kCPU;
  for (size_t i = 0; i < tensors.size(); ++i) {
    check_bound(kNames[i], *tensors[i]);
    const at::Device device = tensors[i]->device();
    if (home.is_cpu()) home = device;
    TORCH_CHECK(device.is_cpu() || device == home, kOp, ": ", kNames[i], " is on ", device,
                "; it must be on cpu or ", home);
  }
  return home;
}

// Those on the GPU come over in one transfer.
std::array<Bound, 3> read_bounds(const BoundTensors& tensors, at::Device home) {
  constexpr int kSlot = cuda::ScatteredBounds::kSlotBytes;
  char fetched[3 * kSlot];
  const char* addresses[3];
  cuda::ScatteredBounds scattered = {};
  int on_gpu = 0, last = 0;
  for (int i = 0; i < 3; ++i) {
    addresses[i] = input_bytes(*tensors[i]);
    if (tensors[i]->is_cpu()) continue;
    scattered.addresses[i] = std::exchange(addresses[i], fetched + i * kSlot);
    scattered.widths[i] = tensors[i]->element_size();
    ++on_gpu;
    last = i;
  }
  if (on_gpu == 1) {
    read_back(kOp, home, fetched + last * kSlot, scattered.addresses[last], scattered.widths[last]);
  } else if (on_gpu > 1) {
    const at::Tensor packed = allocate(kOp, {std::ssize(fetched)}, at::kByte, home);
    enqueue<cuda::pack_bounds>(kOp, home, scattered, output_bytes(packed));
    read_back(kOp, home, fetched, input_bytes(packed), sizeof(fetched));
  }
  const auto read = [&](int i) {
    return read_bound(kNames[i], tensors[i]->scalar_type(), addresses[i]);
  };
  return {read(0), read(1), read(2)};  // a braced list fixes which bad bound is reported
}

at::Tensor range(const at::Tensor& start, const at::Tensor& end, const at::Tensor& step,
                 std::optional<at::ScalarType> asked_dtype,
                 std::optional<at::Device> asked_device) {
  const BoundTensors tensors = {&start, &end, &step};
  const at::Device home = find_home(tensors);
  const at::ScalarType dtype =
      asked_dtype
          ? *asked_dtype
          : default_range_dtype({start.scalar_type(), end.scalar_type(), step.scalar_type()});
  const at::Device device = asked_device.value_or(home);
  if (!device.is_meta()) check_has_kernel(kOp, device);

  const std::array<Bound, 3> bounds = read_bounds(tensors, home);
  RangePlan plan = plan_range(bounds[0], bounds[1], bounds[2], dtype);
  at::Tensor out = allocate(kOp, {plan.length}, dtype, device);
  if (plan.length == 0 || device.is_meta()) return out;
  plan.out = out.mutable_data_ptr();
  run_kernel<cpu::range, cuda::range>(kOp, out.device(), plan);
  return out;
}

}  // namespace

at::ScalarType default_range_dtype(const std::array<at::ScalarType, 3>& bounds) {
  at::ScalarType dtype = at::kLong;
  for (const at::ScalarType bound : bounds) {
    if (!at::isFloatingType(bound)) continue;
    if (c10::elementSize(bound) == 1) return bound;  // float8 promotes with nothing; refused later
    dtype = c10::promoteTypes(dtype, bound);
  }
  return dtype;
}

TORCH_LIBRARY_FRAGMENT(ext, library) {
  library.set_python_module("torch_ext.ops.range");
  define(library,
         "range(Tensor start, Tensor end, Tensor step, *, ScalarType? dtype=None, "
         "Device? device=None) -> Tensor",
         {at::Tag::dynamic_output_shape, at::Tag::cudagraph_unsafe});
  implement(library, "range", TORCH_FN(range));
}

}  // namespace ext
