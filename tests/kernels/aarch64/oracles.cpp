// Each kernel as a plain loop over its elements. They take the place of the CUDA kernels, so that
// the cases in tests/kernels/cuda_on_host serve as they are.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "common/range_rows.h"
#include "plans/cat.h"
#include "plans/gather.h"
#include "plans/route.h"
#include "plans/shard.h"
#include "plans/stack.h"
#include "plans/stack_padded.h"
#include "plans/unbind.h"
#include "world.h"

namespace ext::cuda {
namespace {

// Where an element lies, by its row-major number.
int64_t offset_of(int64_t number, const Shape& shape, const int64_t* strides) {
  int64_t offset = 0;
  for (int d = shape.rank - 1; d >= 0; number /= shape.sizes[d--]) {
    offset += number % shape.sizes[d] * strides[d];
  }
  return offset;
}

// Without a source, each element gets `fill`.
void copy_item(const CopyPlan& item, char* dst, const char* src, const Fill& fill = {}) {
  for (int64_t i = 0, count = item.shape.numel(); i < count; ++i) {
    const char* element = src ? src + offset_of(i, item.shape, item.src_strides) : fill.bytes;
    std::memcpy(dst + offset_of(i, item.shape, item.dst_strides), element, item.width);
  }
}

void put_integer(char* vector, int64_t index, int64_t width, int64_t value) {
  std::memcpy(vector + index * width, &value, width);
}

int64_t width_of(const Integers& integers) {
  return integers.is_int32 ? 4 : 8;
}

void check_index(int64_t index, uint64_t count, Queue queue) {
  static_cast<World*>(queue.stream)->found_bad_input |= index < 0 || uint64_t(index) >= count;
}

void copy_slices(const SlicePlan& plan, bool to_whole) {
  const int64_t count = plan.shape.numel();
  for (int64_t part = 0; part < plan.count; ++part) {
    const int64_t* strides =
        plan.part_strides ? plan.part_strides + part * plan.shape.rank : nullptr;
    for (int64_t i = 0; i < count; ++i) {
      char* dst =
          plan.whole + part * plan.slice_stride + offset_of(i, plan.shape, plan.whole_strides);
      char* src = plan.parts[part] + (strides ? offset_of(i, plan.shape, strides) : i * plan.width);
      if (!to_whole) std::swap(dst, src);
      std::memcpy(dst, src, plan.width);
    }
  }
}

// Goes through the grid in order, with partner_of(row, place) null where there is none.
void copy_grid(const SegmentPlan& plan, const auto& partner_of) {
  for (int64_t row = 0; row < plan.rows.size; ++row) {
    for (int64_t place = 0; place < plan.places.size; ++place) {
      char* const in_grid = plan.grid() + row * plan.rows.stride + place * plan.places.stride;
      char* const partner = partner_of(row, place);
      if (plan.to_grid) copy_item(plan.item, in_grid, partner, plan.fill);
      if (!plan.to_grid && partner) copy_item(plan.item, partner, in_grid);
    }
  }
}

// Which of a row's items a place holds, or -1.
int64_t item_at(int64_t place, int64_t row_length, Padding padding) {
  const int64_t kept = std::min(row_length, padding.length);
  const int64_t item = padding.is_left ? place - (padding.length - kept) : place;
  return 0 <= item && item < kept ? item : -1;
}

int64_t id_at(const CopyPlan& ids, int64_t position) {
  return Integers{ids.src + offset_of(position, ids.shape, ids.src_strides), 0, ids.width == 4}[0];
}

// The nearest bfloat16, by division where the kernels use the bits.
uint16_t to_bfloat16(float value) {
  int exponent;
  const double fraction = std::frexp(value, &exponent);
  return std::bit_cast<uint32_t, float>(std::ldexp(std::rint(fraction * 256), exponent - 8)) >> 16;
}

void put_number(void* out, int64_t index, RangeType type, auto value) {
  using enum RangeType;
  if (type == kInt32) static_cast<int32_t*>(out)[index] = value;
  if (type == kInt64) static_cast<int64_t*>(out)[index] = value;
  if (type == kFloat) static_cast<float*>(out)[index] = value;
  if (type == kDouble) static_cast<double*>(out)[index] = value;
  if (type == kHalf) static_cast<__fp16*>(out)[index] = static_cast<float>(value);
  if (type == kBFloat16) static_cast<uint16_t*>(out)[index] = to_bfloat16(value);
}

}  // namespace

void stack(const SlicePlan& plan, Queue) {
  copy_slices(plan, /*to_whole=*/true);
}

void unbind_copy(const SlicePlan& plan, Queue) {
  copy_slices(plan, /*to_whole=*/false);
}

void cat(const CatPlan& plan, Queue) {
  for (int64_t part = 0; part < plan.count; ++part) {
    CopyPlan copy{.shape = plan.shape, .width = plan.width};
    copy.shape.sizes[plan.dim] = plan.length_of(part);
    std::copy_n(plan.whole_strides, plan.shape.rank, copy.dst_strides);
    std::copy_n(plan.strides_of(part), plan.shape.rank, copy.src_strides);
    copy_item(copy, plan.whole + plan.start_of(part) * plan.whole_strides[plan.dim],
              plan.parts[part]);
  }
}

void array_gather(const GatherPlan& plan, Queue queue) {
  if (plan.copy.item.shape.numel() == 0) return;
  copy_grid(plan.copy, [&, map = plan.map](int64_t row, int64_t place) -> char* {
    const int64_t slot = map.index.at(row, place);
    if (plan.copy.to_grid) check_index(slot, map.slots.size, queue);
    if (slot < 0 || slot >= map.slots.size) return nullptr;
    return map.array + row * map.row_stride + slot * map.slots.stride;
  });
}

void array_scatter(const GatherPlan& plan, Queue queue) {
  array_gather(plan, queue);  // the plan says which way
}

void sum_slots(const SlotSumPlan& plan, Queue) {
  const Shape shape{4, {plan.rows.size, plan.planes.size, plan.places.size, plan.elements.size}};
  const Strides strides{plan.rows.stride, plan.planes.stride, plan.places.stride,
                        plan.elements.stride};
  for (int64_t i = 0; i < shape.numel(); ++i) {
    const int64_t item = i / plan.elements.size, plane = item / plan.places.size;
    const int64_t slot = plan.index.of_row(plane / plan.planes.size)[item % plan.places.size];
    if (slot < 0 || slot >= plan.slots) continue;
    const int64_t at = (plane * plan.slots + slot) * plan.elements.size + i % plan.elements.size;
    const char* const term = plan.terms + offset_of(i, shape, strides);
    if (plan.is_double) reinterpret_cast<double*>(plan.sums)[at] += load_element<double>(term);
    if (!plan.is_double) reinterpret_cast<float*>(plan.sums)[at] += load_element<float>(term);
  }
}

void pad_rows(const PadPlan& plan, Queue) {
  copy_grid(plan.copy, [map = plan.map](int64_t row, int64_t place) {
    const int64_t item = item_at(place, map.rows[row].length, map.padding);
    const int64_t cut = std::max<int64_t>(map.rows[row].length - map.padding.length, 0);
    const int64_t first = map.rows[row].start + (map.keeps_last ? cut : 0);
    return item < 0 ? nullptr : map.values + (first + item) * map.stride;
  });
}

void pack_rows(const PackPlan& plan, Queue) {
  const PackingMap& map = plan.map;
  std::vector<char*> partners(map.rows.size);
  for (int64_t row = 0; row < map.rows.count; ++row) {
    for (int64_t place = 0; place < map.padding.length; ++place) {
      const int64_t item = item_at(place, map.rows[row].length, map.padding);
      if (item < 0) continue;
      partners[map.rows[row].start + item] = map.padded + row * map.row_stride + place * map.stride;
    }
  }
  copy_grid(plan.copy, [&](int64_t, int64_t position) { return partners[position]; });
}

void mark_rows(const MarkPlan& plan, Queue) {
  const int64_t length = plan.padding.length;
  for (int64_t i = 0; i < plan.rows.count * length; ++i) {
    plan.mask[i] = item_at(i % length, plan.rows[i / length].length, plan.padding) >= 0;
  }
}

void row_ids(const RowIdsPlan& plan, Queue) {
  const int64_t width = width_of(plan.rows.offsets);
  for (int64_t i = 0; i < plan.rows.size; ++i) put_integer(plan.ids, i, width, plan.fill);
  for (int64_t row = 0; row < plan.rows.count; ++row) {
    const RowSpan span = plan.rows[row];
    for (int64_t i = 0; i < span.length; ++i) put_integer(plan.ids, span.start + i, width, row);
  }
}

void check_offsets(const OffsetsCheck& check, int64_t* summary, bool, Queue) {
  if (summary == nullptr) return;
  const auto& [offsets, rows, size] = check.rows;
  int64_t longest = 0, least = offsets[0];
  for (int64_t row = 0; row < rows; ++row) {
    longest = std::max(longest, offsets[row + 1] - offsets[row]);
    least = std::min(least, offsets[row + 1] - offsets[row]);
  }
  const bool is_valid = least >= 0 && longest <= check.max_length && offsets[rows] <= size;
  *std::fill_n(summary, count_row_chunks(rows), is_valid ? longest : kBadRows) = offsets[rows];
}

// The CPU has no totals of chunks, and writes the offsets in one step.
void sum_lengths(const LengthsPlan&, int64_t*, bool, Queue) {}

void write_offsets(const LengthsPlan& plan, const int64_t*, Queue) {
  for (int64_t row = 0, total = 0; row <= plan.rows; ++row) {
    put_integer(plan.offsets, row, width_of(plan.lengths), total);
    if (row < plan.rows) total += plan.lengths[row];
  }
}

void stack_padded(const StackPaddedPlan& plan, Queue) {
  const int64_t count = plan.shape.numel();
  for (int64_t i = 0; i < plan.count * count; ++i) {
    const PaddedPart part = plan.part(i / count);
    const char* src = part.data();
    for (int64_t d = plan.shape.rank - 1, rest = i; src && d >= 0; rest /= plan.shape.sizes[d--]) {
      const int64_t size = plan.shape.sizes[d];
      const int64_t item = item_at(rest % size, part.sizes()[d], {size, plan.pads_left});
      src = item < 0 ? nullptr : src + item * part.strides()[d];
    }
    std::memcpy(plan.whole + i * plan.width, src ? src : plan.fill.bytes, plan.width);
  }
}

void mark_parts(const StackPaddedPlan& plan, Queue queue) {
  stack_padded(plan, queue);
}

void range(const RangePlan& plan, Queue) {
  for (int64_t i = 0; i < plan.length; ++i) {
    plan.integral
        ? put_number(plan.out, i, plan.type, plan.integer_start + i * plan.integer_step)
        : put_number(plan.out, i, plan.type, std::fma(i, plan.float_step, plan.float_start));
  }
}

// The rows' lengths are those of common/range_rows.h, which has no loop and no code for any one
// processor.
void scan_ranges(const RangesPlan& plan, uint64_t*, bool, Queue) {
  plan.offsets[0] = 0;
  for (int64_t row = 0; row < plan.rows; ++row) {
    const auto length = (plan.integral ? row_length<true> : row_length<false>)(plan, row).length;
    plan.offsets[row + 1] = plan.offsets[row] + length;
  }
}

void fill_ranges(const RangesPlan& plan, uint64_t*, Queue queue) {
  int64_t width = 0;
  visit_range_type(plan.type, [&](auto element) { width = sizeof(element); });
  char* const values = static_cast<char*>(plan.values);
  for (int64_t i = 0; i < plan.size; ++i) std::memcpy(values + i * width, plan.fill, width);
  for (int64_t row = 0; row < plan.rows; ++row) {
    const int64_t first = plan.offsets[row];
    const int64_t length = std::min(plan.offsets[row + 1], plan.size) - first;
    if (length <= 0) continue;
    range({values + first * width, length, plan.type, plan.integral,
           plan.integral ? load_integer(plan.starts, row) : 0,
           plan.integral ? load_integer(plan.steps, row) : 0, load_float(plan.starts, row),
           load_float(plan.steps, row)},
          queue);
  }
}

void shard(const ShardPlan& plan, Queue queue) {
  const ShardRule& rule = plan.rule;
  for (int64_t i = 0; i < plan.ids.shape.numel(); ++i) {
    const int64_t id = id_at(plan.ids, i), start = rule.start;
    const bool is_owned = id >= start && id - start < static_cast<int64_t>(rule.size);
    put_integer(plan.ids.dst, i, plan.ids.width, is_owned ? id - start : rule.fill);
    plan.foreign ? void(plan.foreign[i] = !is_owned) : check_index(id, rule.id_count, queue);
  }
}

void route(const RoutePlan& plan, uint64_t*, Queue queue) {
  std::fill_n(plan.counts, plan.nshards, 0);
  Sizes owners(plan.count, plan.nshards), locals(plan.count, -1);
  const auto [size, long_shards, owned] = plan.sizes;
  for (int64_t i = 0; i < plan.count; ++i) {
    const int64_t id = id_at(plan.ids, i);
    if (!plan.drop) check_index(id, plan.index_num, queue);
    if (id < 0 || id >= owned) continue;
    const bool is_long = long_shards > 0 && id / (size + 1) < long_shards;
    owners[i] = is_long ? id / (size + 1) : (id - long_shards) / size;
    locals[i] = is_long ? id % (size + 1) : (id - long_shards) % size;
    ++plan.counts[owners[i]];
  }
  std::iota(plan.order, plan.order + plan.count, 0);
  std::stable_sort(plan.order, plan.order + plan.count,
                   [&](int64_t a, int64_t b) { return owners[a] < owners[b]; });
  for (int64_t k = 0; k < plan.count; ++k) {
    plan.inverse[plan.order[k]] = k;
    put_integer(plan.ids.dst, k, plan.ids.width, locals[plan.order[k]]);
  }
}

}  // namespace ext::cuda
