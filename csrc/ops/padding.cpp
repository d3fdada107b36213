// to_padded, to_packed and row_ids. stack_padded is in stack_padded.cpp.
#include "ops/padding.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "ops/stack.h"
#include "ops/support/checks.h"
#include "ops/support/fills.h"
#include "ops/support/memory.h"
#include "ops/support/planning.h"
#include "ops/support/registration.h"
#include "ops/support/slots.h"
#include "plans/padding.h"

namespace ext::ops::padding {
namespace {

void check_data(const char* op, const char* name, const at::Tensor& data, int64_t least_rank) {
  check_readable(op, name, data);
  TORCH_CHECK(data.dim() >= least_rank, op, ": ", name, " has shape ", data.sizes(),
              "; it must have at least ", least_rank, least_rank == 1 ? " dim" : " dims");
}

// Checks offsets, lengths or a mask. They may be on the CPU even if `data` is on a GPU.
void check_beside(const char* op, const char* name, const at::Tensor& tensor, const char* data_name,
                  const at::Tensor& data) {
  check_dense(op, name, tensor);
  if (!tensor.is_cpu()) check_same_device(op, name, tensor, data_name, data);
  check_readable(op, name, tensor);
}

void check_vector(const char* op, const char* name, const at::Tensor& vector,
                  const char* alternative = "") {
  const at::ScalarType dtype = vector.scalar_type();
  TORCH_CHECK((dtype == at::kInt || dtype == at::kLong) && vector.dim() == 1, op, ": ", name,
              " is ", dtype_name(dtype), " with shape ", vector.sizes(),
              "; it must be int32 or int64, and 1-D", alternative);
}

void check_lengths_or_mask(const char* op, const at::Tensor& lengths, const at::Tensor& padded) {
  check_beside(op, "lengths", lengths, "padded", padded);
  if (lengths.scalar_type() == at::kBool) {
    const at::IntArrayRef places = padded.sizes().slice(0, 2);
    TORCH_CHECK(lengths.sizes() == places, op, ": lengths has shape ", lengths.sizes(),
                "; it must have shape ", places, " to be a mask of padded");
    return;
  }
  check_vector(op, "lengths", lengths, ", or else a bool mask");
  TORCH_CHECK(lengths.numel() == padded.size(0), op, ": lengths has shape ", lengths.sizes(),
              "; it must have shape [", padded.size(0), "], one for each row of padded");
}

// Returns the size of the packed values: `output_size` if it is given, or else `total`.
int64_t check_room(const char* op, int64_t total, std::optional<int64_t> output_size) {
  TORCH_CHECK(!output_size || total <= *output_size, op, ": output_size is ", *output_size,
              "; it must be at least ", total);
  return output_size.value_or(total);
}

// Returns the number of rows.
int64_t check_offsets(const char* op, const at::Tensor& offsets, const char* data_name,
                      const at::Tensor& data) {
  check_beside(op, "offsets", offsets, data_name, data);
  check_vector(op, "offsets", offsets);
  TORCH_CHECK(offsets.numel() > 0, op, ": offsets is empty; it must have at least one element");
  return offsets.numel() - 1;
}

// Returns 0 for an empty tensor or a dim of size 1. Such a stride can be any number, and could
// overflow when converted to bytes.
int64_t stride_bytes(const at::Tensor& tensor, int64_t dim) {
  return tensor.numel() > 0 && tensor.size(dim) > 1 ? tensor.stride(dim) * tensor.element_size()
                                                    : 0;
}

Integers integers_of(const at::Tensor& vector) {
  return {input_bytes(vector), stride_bytes(vector, 0), vector.scalar_type() == at::kInt};
}

PackedRows rows_of(const at::Tensor& offsets, int64_t size) {
  return {integers_of(offsets), offsets.numel() - 1, size};
}

// Returns `vector` if it is on `device`, or else a copy that is uploaded there.
c10::MaybeOwned<at::Tensor> placed_on(const char* op, const at::Tensor& vector, at::Device device) {
  using Held = c10::MaybeOwned<at::Tensor>;
  return vector.device() == device ? Held::borrowed(vector)
                                   : Held::owned(upload(op, vector, device));
}

std::vector<int64_t> read_back_words(const char* op, const at::Tensor& words) {
  std::vector<int64_t> copy(words.numel());
  read_back(op, words.device(), copy.data(), words.const_data_ptr(), words.nbytes());
  return copy;
}

// The kernels report only that some offset or length is bad, which keeps valid calls fast. These
// two functions find the first bad one and raise its error.

[[noreturn]] void raise_first_bad_offset(const char* op, const at::Tensor& given, int64_t size,
                                         int64_t max_length) {
  const at::Tensor offsets = given.cpu();
  const OffsetsCheck check{rows_of(offsets, size), max_length};
  for (int64_t i = 0; i <= check.rows.count; ++i) {
    const int64_t before = check.before(i), offset = check.rows.offsets[i];
    const OffsetFault fault = check.fault(before, offset);
    const ArgName arg("offsets", i);
    TORCH_CHECK(fault != OffsetFault::kNegative, op, ": ", arg, " is ", offset,
                "; it must not be negative");
    TORCH_CHECK(fault != OffsetFault::kPastTheEnd, op, ": ", arg, " is ", offset,
                "; it must be at most ", size, ", the length of values");
    TORCH_CHECK(fault != OffsetFault::kDecreasing, op, ": ", arg, " is ", offset,
                "; it must be at least ", before, ", the offset before it");
    TORCH_CHECK(fault != OffsetFault::kTooLong, op, ": length is ", max_length, ", but row ", i - 1,
                " has ", offset - before, " elements; on_overflow='drop' would cut it short");
  }
  TORCH_CHECK(false, op, ": offsets changed during the call");
}

[[noreturn]] void raise_first_bad_length(const char* op, const at::Tensor& given,
                                         const LengthsPlan& plan) {
  const at::Tensor on_cpu = given.cpu();
  const Integers lengths = integers_of(on_cpu);
  for (int64_t row = 0; row < plan.rows; ++row) {
    const int64_t length = lengths[row];
    TORCH_CHECK(plan.is_valid(length), op, ": ", ArgName("lengths", row), " is ", length,
                ", outside [0, ", plan.max_length, "]");
  }
  TORCH_CHECK(false, op, ": lengths changed during the call");
}

struct Measures {
  int64_t longest_row, last_offset;
};

// Raises for bad offsets, and returns the longest row and the last offset. Offsets on a GPU are
// read back only if `synchronizes` is set. Otherwise a device-side assertion checks them, and the
// result is zeros.
Measures check_offset_values(const char* op, const at::Tensor& offsets, int64_t size,
                             int64_t max_length, bool synchronizes) {
  const OffsetsCheck check{rows_of(offsets, size), max_length};
  const bool is_for_ids = std::string_view(op) == kOperator<row_ids>.name;
  Measures measures = {};
  if (offsets.is_cpu()) {
    measures = {cpu::longest_row(check), check.rows.offsets[check.rows.count]};
  } else if (!synchronizes) {
    enqueue<cuda::check_offsets>(op, offsets.device(), check, nullptr, is_for_ids);
  } else {
    const int64_t chunks = cuda::count_row_chunks(check.rows.count);
    const at::Tensor summary = allocate(op, {chunks + 1}, at::kLong, offsets.device());
    enqueue<cuda::check_offsets>(op, offsets.device(), check, summary.mutable_data_ptr<int64_t>(),
                                 is_for_ids);
    const std::vector<int64_t> words = read_back_words(op, summary);
    const auto [least, most] = std::minmax_element(words.begin(), words.end() - 1);
    measures = {*least == kBadRows ? kBadRows : *most, words.back()};
  }
  if (measures.longest_row == kBadRows) raise_first_bad_offset(op, offsets, size, max_length);
  return measures;
}

// Writes the cumulative sum of `lengths` to `offsets`, which is on the same device. Returns the
// size of the packed values: `output_size` if it is given, or else the sum.
int64_t sum_lengths(const char* op, const at::Tensor& lengths, int64_t max_length,
                    std::optional<int64_t> output_size, const at::Tensor& offsets) {
  const LengthsPlan plan{integers_of(lengths), lengths.numel(), max_length, output_bytes(offsets),
                         output_size.value_or(INT64_MAX)};
  const auto check_total = [&](int64_t total) {
    if (total == kBadRows) raise_first_bad_length(op, lengths, plan);
    TORCH_CHECK(!plan.lengths.is_int32 || total <= INT32_MAX, op, ": lengths sum to ", total,
                ", which does not fit int32; they must be int64");
    return check_room(op, total, output_size);
  };
  if (lengths.is_cpu()) return check_total(cpu::sum_lengths(plan));

  const at::Device device = lengths.device();
  const at::Tensor totals = allocate(op, {cuda::count_row_chunks(plan.rows)}, at::kLong, device);
  enqueue<cuda::sum_lengths>(op, device, plan, totals.mutable_data_ptr<int64_t>(),
                             /*asserts=*/output_size.has_value());
  if (!output_size) {
    const std::vector<int64_t> words = read_back_words(op, totals);
    const bool is_bad = std::ranges::count(words, kBadRows) > 0;
    output_size = check_total(is_bad ? kBadRows : std::reduce(words.begin(), words.end()));
  }
  enqueue<cuda::write_offsets>(op, device, plan, totals.const_data_ptr<int64_t>());
  return *output_size;
}

// Allocates a tensor whose sizes are `leading` followed by `source.shape[item_dim:]`. Those
// trailing dims form an "item", which is copied as a unit.
at::Tensor allocate_items(const char* op, at::IntArrayRef leading, const at::Tensor& source,
                          int64_t item_dim) {
  at::DimVector sizes;
  for (const int64_t size : leading) sizes.push_back(size);
  for (const int64_t size : source.sizes().slice(item_dim)) sizes.push_back(size);
  return allocate(op, sizes, source.scalar_type(), source.device());
}

// Fills in all of `plan` but `rows` and `fill`. `grid` is the newly allocated output, which has
// elements. Its `place_dim` indexes the items of a row, and the dims after that are an item's.
void plan_items(SegmentPlan& plan, const at::Tensor& grid, int64_t place_dim,
                const at::Tensor& source, int64_t item_dim) {
  const int64_t width = grid.element_size();
  const at::IntArrayRef strides = grid.strides().slice(place_dim + 1);
  plan_copy(plan.item, grid.sizes().slice(place_dim + 1), width, output_bytes(grid), strides,
            nullptr, source.numel() > 0 ? source.strides().slice(item_dim) : strides);
  plan.places = {grid.size(place_dim), grid.stride(place_dim) * width};
  plan.to_grid = true;
}

// The CPU's loop for short rows needs contiguous values. It is several times as fast as the general
// one, which repays a copy of strided values, such as the expanded gradient of a sum.
bool suits_copying_first(const at::Tensor& values, const at::Tensor& padded) {
  constexpr int64_t kLeastRows = 128, kMostRowBytes = 512;
  return values.is_cpu() && !values.is_contiguous() && values.numel() <= padded.numel() &&
         padded.size(0) >= kLeastRows && padded.stride(0) * padded.element_size() <= kMostRowBytes;
}

at::Tensor pack(const char* op, const at::Tensor& padded, const at::Tensor& offsets, int64_t size,
                bool is_left) {
  at::Tensor values = allocate_items(op, {size}, padded, 2);
  if (values.numel() == 0) return values;
  PackPlan plan;
  plan_items(plan.copy, values, 0, padded, 2);
  plan.copy.rows = {1, 0};
  plan.copy.fill = {};
  // If each row has one item, its stride is unused. This value lets the CPU take its loop for short
  // rows.
  const int64_t stride = padded.size(1) == 1 ? plan.copy.places.stride : stride_bytes(padded, 1);
  plan.map = {rows_of(offsets, size),
              {padded.size(1), is_left},
              input_bytes(padded),
              stride_bytes(padded, 0),
              stride};
  run_kernel<cpu::pack_rows, cuda::pack_rows>(op, padded.device(), plan);
  return values;
}

// The first two dims of a padded tensor as the slots of one array, so that a gather can read any of
// its places without a copy of it. The slots lie as far apart as the greatest common divisor of the
// two strides. So for a transposed or sliced tensor, some slots are never read.
class PlacesAsSlots {
 public:
  // `padded` must have elements.
  explicit PlacesAsSlots(const at::Tensor& padded) : length_(padded.size(1)) {
    const int64_t rows = padded.size(0);
    int64_t row_stride = rows > 1 ? padded.stride(0) : 0, stride = padded.stride(1);
    if (length_ == 1) stride = row_stride;
    if (rows == 1) row_stride = length_ * stride;
    const int64_t unit = std::max<int64_t>(std::gcd(row_stride, stride), 1);
    numbers_ = {row_stride / unit, stride / unit};
    at::DimVector sizes(padded.sizes().slice(1)), strides(padded.strides().slice(1));
    sizes[0] = (rows - 1) * numbers_.row_step + (length_ - 1) * numbers_.step + 1;
    strides[0] = unit;
    array_ = padded.as_strided(sizes, strides);
  }

  PlaceNumbers numbers() const { return numbers_; }

  // Converts row-major positions of places to slots. A position of -1 stays -1.
  at::Tensor slots_at(const at::Tensor& positions) const {
    if (numbers_.row_step == length_ && numbers_.step == 1) return positions;
    const at::Tensor wide = positions.to(at::kLong);
    const at::Tensor row_starts = wide.div(length_, "trunc").mul_(numbers_.row_step);
    return row_starts.add_(wide.remainder(length_), numbers_.step).masked_fill_(wide.lt(0), -1);
  }

  // A slot of -1 gives zeros.
  at::Tensor gather(const char* op, const at::Tensor& slots) const {
    return read_slots(op, Indexing::kManySlots, array_, slots, 0, "drop");
  }

 private:
  int64_t length_;
  PlaceNumbers numbers_;
  at::Tensor array_;
};

// Both of these pack by a mask, and return the offsets on the mask's device.

// For a mask on the CPU whose rows are contiguous. One that only marks padding needs no gather.
TensorPair pack_by_bytes(const char* op, const at::Tensor& padded, const at::Tensor& mask,
                         std::optional<int64_t> output_size) {
  const int64_t rows = mask.size(0);
  at::Tensor offsets = allocate(op, {rows + 1}, at::kLong, at::kCPU);
  const MaskPlan plan{input_bytes(mask), rows, mask.size(1), stride_bytes(mask, 0),
                      offsets.mutable_data_ptr<int64_t>()};
  const PaddedSides sides = cpu::count_true_places(plan);
  const int64_t total = plan.offsets[rows], size = check_room(op, total, output_size);
  if (sides.right || sides.left || padded.numel() == 0) {
    return {pack(op, padded, *placed_on(op, offsets, padded.device()), size, !sides.right),
            offsets};
  }
  const PlacesAsSlots places(padded);
  const at::Tensor slots = allocate(op, {size}, at::kLong, at::kCPU);
  int64_t* const index = slots.mutable_data_ptr<int64_t>();
  cpu::list_true_places(plan, places.numbers(), index);
  std::fill(index + total, index + size, -1);
  return {places.gather(op, slots), std::move(offsets)};
}

// For any mask. Each place counts as a row of length 0 or 1, so the row ids of the packed values
// are the positions of the true places:
//
//     mask   1 0 1 | 0 1 0      starts   0 1 1 | 2 2 3 | 3      row ids   0 2 4
TensorPair pack_by_scan(const char* op, const at::Tensor& padded, const at::Tensor& mask,
                        std::optional<int64_t> output_size) {
  const at::Device device = mask.device();
  const int64_t count = mask.numel();
  const at::ScalarType dtype = count <= INT32_MAX ? at::kInt : at::kLong;
  const at::Tensor starts = allocate(op, {count + 1}, dtype, device);
  const int64_t size = sum_lengths(
      op, allocate(op, mask.sizes(), dtype, device).copy_(mask).view(-1), 1, output_size, starts);
  at::Tensor offsets = allocate(op, {mask.size(0) + 1}, at::kLong, device);
  offsets.copy_(starts.as_strided(offsets.sizes(), {mask.size(1)}));
  if (size == 0 || padded.numel() == 0) {
    return {allocate_items(op, {size}, padded, 2).zero_(), std::move(offsets)};
  }
  const at::Tensor positions = allocate(op, {size}, dtype, device);
  const RowIdsPlan plan{rows_of(starts, size), output_bytes(positions), -1};
  run_kernel<cpu::row_ids, cuda::row_ids>(op, device, plan);
  const PlacesAsSlots places(padded);
  return {places.gather(op, places.slots_at(positions)), std::move(offsets)};
}

}  // namespace

bool pads_left(const char* op, std::string_view side) {
  TORCH_CHECK_VALUE(side == "right" || side == "left", op, ": side is '", side,
                    "'; it must be 'left' or 'right'");
  return side == "left";
}

TensorPair to_padded(const at::Tensor& values, const at::Tensor& given_offsets,
                     const at::Scalar& fill, std::optional<c10::SymInt> asked_length,
                     std::string_view side, std::string_view on_overflow) {
  constexpr const char* kOp = kOperator<to_padded>.name;
  const bool is_left = pads_left(kOp, side), keeps_last = on_overflow == "keep_last";
  const bool truncates = keeps_last || on_overflow == "drop";
  TORCH_CHECK_VALUE(truncates || on_overflow == "error", kOp, ": on_overflow is '", on_overflow,
                    "'; it must be 'error', 'drop' or 'keep_last'");
  check_data(kOp, "values", values, 1);
  const int64_t rows = check_offsets(kOp, given_offsets, "values", values), size = values.size(0);
  const std::optional<int64_t> length = check_optional_size(kOp, "length", asked_length);
  const Fill element = plan_fill(kOp, fill, values.scalar_type());
  const Measures measures = check_offset_values(
      kOp, given_offsets, size, length && !truncates ? *length : INT64_MAX, !length);
  const Padding padding{length.value_or(measures.longest_row), is_left};

  const at::Device device = values.device();
  at::Tensor padded = allocate_items(kOp, {rows, padding.length}, values, 1);
  at::Tensor mask = allocate(kOp, {rows, padding.length}, at::kBool, device);
  if (mask.numel() == 0) return {std::move(padded), std::move(mask)};
  const auto offsets = placed_on(kOp, given_offsets, device);
  const MarkPlan marks{rows_of(*offsets, size), padding, mask.mutable_data_ptr<bool>()};
  run_kernel<cpu::mark_rows, cuda::mark_rows>(kOp, device, marks);
  if (padded.numel() > 0) {
    const at::Tensor items = suits_copying_first(values, padded)
                                 ? stack::stack({values}, 0).view(values.sizes())
                                 : values;
    PadPlan plan;
    plan_items(plan.copy, padded, 1, items, 1);
    plan.copy.rows = {rows, padding.length * plan.copy.places.stride};
    plan.copy.fill = element;
    // As in `pack`, a stride that is unused gets the value that the loop for short rows needs.
    const int64_t stride = size <= 1 ? plan.copy.places.stride : stride_bytes(items, 0);
    plan.map = {marks.rows, padding, input_bytes(items), stride, keeps_last};
    run_kernel<cpu::pad_rows, cuda::pad_rows>(kOp, device, plan);
  }
  return {std::move(padded), std::move(mask)};
}

TensorPair to_packed(const at::Tensor& padded, const at::Tensor& lengths,
                     std::optional<c10::SymInt> asked_size, std::string_view side) {
  constexpr const char* kOp = kOperator<to_packed>.name;
  const bool is_left = pads_left(kOp, side);
  check_data(kOp, "padded", padded, 2);
  check_lengths_or_mask(kOp, lengths, padded);
  const int64_t rows = padded.size(0), length = padded.size(1);
  const std::optional<int64_t> output_size = check_optional_size(kOp, "output_size", asked_size);
  // Only a tensor with no elements can have sizes that fail this check.
  TORCH_CHECK(rows < INT64_MAX / std::max<int64_t>(length, 1), kOp, ": padded has shape ",
              padded.sizes(), ", whose places cannot be counted in int64");

  if (lengths.scalar_type() == at::kBool) {
    const bool has_bytes = lengths.is_cpu() && (length <= 1 || lengths.stride(1) == 1);
    auto [values, offsets] =
        (has_bytes ? pack_by_bytes : pack_by_scan)(kOp, padded, lengths, output_size);
    if (offsets.device() != padded.device()) offsets = upload(kOp, offsets, padded.device());
    return {std::move(values), std::move(offsets)};
  }
  at::Tensor offsets = allocate(kOp, {rows + 1}, lengths.scalar_type(), lengths.device());
  const int64_t size = sum_lengths(kOp, lengths, length, output_size, offsets);
  if (offsets.device() != padded.device()) offsets = upload(kOp, offsets, padded.device());
  at::Tensor values = pack(kOp, padded, offsets, size, is_left);
  return {std::move(values), std::move(offsets)};
}

at::Tensor from_padded(const at::Tensor& padded, const at::Tensor& offsets, c10::SymInt size,
                       std::string_view side) {
  constexpr const char* kOp = kOperator<from_padded>.name;
  const bool is_left = pads_left(kOp, side);
  check_data(kOp, "padded", padded, 2);
  TORCH_CHECK(check_offsets(kOp, offsets, "padded", padded) == padded.size(0), kOp,
              ": offsets has shape ", offsets.sizes(), "; it must have one element more than the ",
              padded.size(0), " rows of padded");
  return pack(kOp, padded, *placed_on(kOp, offsets, padded.device()),
              *check_optional_size(kOp, "size", size), is_left);
}

at::Tensor row_ids(const at::Tensor& offsets, std::optional<c10::SymInt> asked_size,
                   c10::SymInt asked_fill) {
  constexpr const char* kOp = kOperator<row_ids>.name;
  const int64_t rows = check_offsets(kOp, offsets, "offsets", offsets);
  const at::ScalarType dtype = offsets.scalar_type();
  TORCH_CHECK(dtype == at::kLong || rows - 1 <= INT32_MAX, kOp, ": offsets has ", rows,
              " rows, whose ids do not fit int32; it must be int64");
  const std::optional<int64_t> output_size = check_optional_size(kOp, "output_size", asked_size);
  const int64_t fill = asked_fill.expect_int();
  plan_fill(kOp, fill, dtype);
  const Measures measures = check_offset_values(kOp, offsets, INT64_MAX, INT64_MAX, !output_size);
  const int64_t size = output_size.value_or(measures.last_offset);

  at::Tensor ids = allocate(kOp, {size}, dtype, offsets.device());
  if (size == 0) return ids;
  const RowIdsPlan plan{rows_of(offsets, size), output_bytes(ids), fill};
  run_kernel<cpu::row_ids, cuda::row_ids>(kOp, offsets.device(), plan);
  return ids;
}

TORCH_LIBRARY_FRAGMENT(ext, library) {
  implement<to_padded>(library);
  implement<to_packed>(library);
  implement<row_ids>(library);
  implement<from_padded>(library);
}

}  // namespace ext::ops::padding
