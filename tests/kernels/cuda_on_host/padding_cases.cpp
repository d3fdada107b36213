#include <algorithm>
#include <cstring>
#include <numeric>

#include "cases.h"
#include "expectations.h"
#include "plans/stack_padded.h"

using namespace ext;
using std::to_string;

namespace {

// So many rows that each block of the scan loops more than once over its chunk.
constexpr int64_t kManyRows = (1 << 20) + 77;

Integers draw_vector(World& world, const Sizes& values, int64_t width) {
  const int64_t count = values.size(), stride = width * world.pick({1, 1, 3});
  char* const data = world.allocate({count}, width, {{stride}}, width * world.between(0, 3));
  for (int64_t i = 0; i < count; ++i) std::memcpy(data + i * stride, &values[i], width);
  return {data, stride, width == 4};
}

// In some draws most rows are empty, which a search must step over.
Sizes draw_lengths(World& world, int64_t rows, int64_t longest) {
  const int64_t odds = world.pick({1, 1, 2, 30});
  Sizes lengths(rows);
  for (int64_t& length : lengths) length = world.one_in(odds) ? world.between(0, longest) : 0;
  return lengths;
}

Sizes draw_offsets(World& world, int64_t rows, int64_t longest) {
  Sizes offsets = draw_lengths(world, rows + 1, longest);
  if (world.one_in(2)) offsets[0] = 0;
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  return offsets;
}

// If `spoils`, some offsets are invalid. Kernels can see those before a device assertion fires.
PackedRows draw_rows(World& world, int64_t rows, int64_t longest, bool spoils) {
  Sizes offsets = draw_offsets(world, rows, longest);
  const int64_t size = std::max<int64_t>(offsets.back() + world.pick({0, 0, 1, 9}), 1);
  for (int64_t& offset : offsets) {
    if (!spoils || !world.one_in(3)) continue;
    offset = world.pick<int64_t>({-1, world.between(0, size), size + 1, INT64_MIN, INT64_MAX});
  }
  return {draw_vector(world, offsets, world.pick({4, 8})), rows, size};
}

Fill draw_fill(World& world, int64_t width) {
  Fill fill = {};
  if (world.one_in(3)) return fill;
  for (int64_t i = 0; i < std::ssize(fill.bytes); ++i) {
    fill.bytes[i] = i < width ? world.between(0, 255) : fill.bytes[i - width];
  }
  return fill;
}

Sizes with_leading(Sizes leading, const Sizes& item) {
  leading.insert(leading.end(), item.begin(), item.end());
  return leading;
}

// Clears a result to exclude it from the comparison. With bad offsets the two devices may write
// different bytes, and the only requirement is that the sanitizers find no bad access.
void forget(char* data, int64_t bytes) {
  std::memset(data, 0, bytes);
}

// Tests to_padded if `kPads`, and otherwise the copy from padded to packed.
template <bool kPads>
void copy_case(World& world) {
  const bool spoils = world.one_in(6);
  const int64_t width = world.pick({1, 2, 4, 8, 16}), count = world.magnitude(100);
  const Padding padding{world.magnitude(1000 / count), world.one_in(2)};
  const PackedRows rows = draw_rows(world, count, padding.length + world.pick({0, 0, 3}), spoils);
  const int64_t elements = world.magnitude(8000 / count / padding.length);
  const Sizes item = world.sizes(elements, world.pick({1, 3, 9}));
  const Sizes packed = with_leading({rows.size}, item);
  const Sizes padded = with_leading({count, padding.length}, item);

  const Sizes &from = kPads ? packed : padded, &to = kPads ? padded : packed;
  const Layout source = world.one_in(2) ? world.dense_layout(from, width)
                                        : world.any_layout(from, width, /*written=*/false);
  const Layout grid = world.dense_layout(to, width);
  char* const src = world.allocate(from, width, source, width * world.pick({0, 0, 1}));
  char* const dst = world.allocate(to, width, grid, 0);
  SegmentPlan copy{.item = {.shape = to_shape(item), .width = width, .dst = dst}, .to_grid = true};
  std::copy(grid.strides.end() - item.size(), grid.strides.end(), copy.item.dst_strides);
  std::copy(source.strides.end() - item.size(), source.strides.end(), copy.item.src_strides);

  if (kPads) {
    copy.rows = {count, grid.strides[0]};
    copy.places = {padding.length, grid.strides[1]};
    copy.fill = draw_fill(world, width);
    world.run(
        cpu::pad_rows, cuda::pad_rows,
        PadPlan{copy, {rows, padding, src, source.strides[0], /*keeps_last=*/world.one_in(2)}});
  } else {
    copy.rows = {1, 0};
    copy.places = {rows.size, grid.strides[0]};
    world.run(cpu::pack_rows, cuda::pack_rows,
              PackPlan{copy, {rows, padding, src, source.strides[0], source.strides[1]}});
  }
  if (spoils) forget(dst, product(to) * width);
}

void mask_case(World& world) {
  const bool spoils = world.one_in(6);
  const int64_t count = world.magnitude(200);
  const Padding padding{world.magnitude(8000 / count), world.one_in(2)};
  const PackedRows rows = draw_rows(world, count, padding.length + world.pick({0, 3}), spoils);
  char* const mask = world.allocate(count * padding.length);
  world.run(cpu::mark_rows, cuda::mark_rows,
            MarkPlan{rows, padding, reinterpret_cast<bool*>(mask)});
  if (spoils) forget(mask, count * padding.length);
}

void ids_case(World& world) {
  const bool spoils = world.one_in(6);
  const int64_t count = world.magnitude(2000) - 1;
  PackedRows rows = draw_rows(world, count, world.magnitude(8000 / (count + 1)), spoils);
  if (world.one_in(3)) rows.size = world.between(1, 2 * rows.size);
  const int64_t bytes = rows.size * (rows.offsets.is_int32 ? 4 : 8);
  const RowIdsPlan plan{rows, world.allocate(bytes), world.between(-9, 9)};
  world.run(cpu::row_ids, cuda::row_ids, plan);
  if (spoils) forget(plan.ids, bytes);
}

// Rows of a few elements, enough of them for a block's search to take three steps. In some draws a
// block also spans more empty rows than it counts, and searches for each position after all.
template <bool kIds>
void short_rows_case(World& world) {
  constexpr int64_t kLongest = 8;
  const int64_t count = world.pick({255, 256, 257, 3000, 65'536, 65'537});
  const bool is_sparse = count > 3000;
  Sizes offsets(count + 1);
  for (int64_t row = 0; row < count; ++row) {
    const bool is_empty = is_sparse && row % 30'000 > 400 && row < count - 3;
    offsets[row + 1] = offsets[row] + (is_empty ? 0 : world.between(0, kLongest));
  }
  const int64_t size = offsets.back() + world.pick({0, 2000});
  const PackedRows rows{draw_vector(world, offsets, 8), count, size};
  if (kIds) {
    world.run(cpu::row_ids, cuda::row_ids, RowIdsPlan{rows, world.allocate(8 * size), -1});
  } else {
    const SegmentPlan copy{.item = {.width = 1, .dst = world.allocate(size)},
                           .rows = {1, 0},
                           .places = {size, 1},
                           .to_grid = true};
    const Padding padding{kLongest, world.one_in(2)};
    world.run(cpu::pack_rows, cuda::pack_rows,
              PackPlan{copy, {rows, padding, world.allocate(count * kLongest), kLongest, 1}});
  }
  // A block reads each of its rows' offsets, and four more for each thread to find which those are.
  // Clamped repeats bring the first kind to four for each thread too.
  const int64_t reads = shim::accesses[8] - kIds * size, threads = divide_up(size, 1024) * 256;
  expect(world, is_sparse || (count <= reads && reads <= 8 * threads),
         to_string(reads) + " reads of the offsets by whole blocks");
}

// Makes one offset invalid, and returns the expected assertion text without the operator's name.
std::string spoil_an_offset(World& world, Sizes& offsets, OffsetsCheck& check, bool is_for_ids) {
  const int64_t rows = check.rows.count, at = world.between(0, rows);
  const int kind = world.between(0, is_for_ids ? 1 : 3);
  const auto is = [&](int64_t i) {
    return "offsets[" + to_string(i) + "] is " + to_string(offsets[i]);
  };
  if (kind == 1 && at > 0 && offsets[at - 1] > 0) {
    std::fill(offsets.begin() + at, offsets.end(), offsets[at - 1] - 1);
    return is(at) + "; it must be at least " + to_string(offsets[at - 1]) +
           ", the offset before it";
  }
  if (kind == 2) {
    offsets[at] = check.rows.size + 1;
    return is(at) + "; it must be at most " + to_string(check.rows.size) + ", the length of values";
  }
  if (kind == 3 && at > 0) {
    for (int64_t i = at; i <= rows; ++i) offsets[i] += 10;
    check.rows.size += 10;
    check.max_length = 9;
    return "length is 9, but row " + to_string(at - 1) + " has " +
           to_string(offsets[at] - offsets[at - 1]) + " elements";
  }
  offsets[at] = world.pick({-1, INT32_MIN});
  return is(at) + "; it must not be negative";
}

void check_rows(World& world, int64_t rows, bool synchronizes, bool spoils) {
  const bool is_for_ids = world.one_in(3);
  Sizes offsets = draw_offsets(world, rows, world.between(1, 9));
  OffsetsCheck check{{.count = rows, .size = is_for_ids ? INT64_MAX : offsets.back()},
                     is_for_ids || world.one_in(2) ? INT64_MAX : 9};
  if (spoils) {
    const std::string fault = spoil_an_offset(world, offsets, check, is_for_ids);
    if (!synchronizes)
      world.expected_assertion = (is_for_ids ? "ext::row_ids: " : "ext::to_padded: ") + fault;
  }
  check.rows.offsets = draw_vector(world, offsets, world.pick({4, 8}));

  // The longest row and the last offset.
  int64_t* const measures = reinterpret_cast<int64_t*>(world.allocate(2 * sizeof(int64_t)));
  if (!synchronizes) {
    if (world.on_gpu()) cuda::check_offsets(check, nullptr, is_for_ids, world.queue());
  } else if (world.on_gpu()) {
    Sizes summary(cuda::count_row_chunks(rows) + 1, INT64_MAX);
    cuda::check_offsets(check, summary.data(), is_for_ids, world.queue());
    const auto [least, most] = std::minmax_element(summary.begin(), summary.end() - 1);
    measures[0] = *least == kBadRows ? kBadRows : *most;
    measures[1] = summary.back();
    if ((measures[0] == kBadRows) != spoils) world.wrong_plan = "the offsets were misjudged";
  } else {
    measures[0] = cpu::longest_row(check);
    measures[1] = offsets.back();
  }
}

void offsets_case(World& world) {
  const int64_t rows = world.magnitude(5000) - 1;
  const bool synchronizes = world.one_in(2);
  check_rows(world, rows, synchronizes, /*spoils=*/world.one_in(2));
}

enum class LengthsFault { kNone, kBadLength, kSmallOutput, kPastInt32 };

void sum_rows(World& world, int64_t rows, LengthsFault fault) {
  using enum LengthsFault;
  const int64_t width = fault == kPastInt32 ? 4 : world.pick({4, 8});
  const int64_t most = width == 8 && world.one_in(4) ? int64_t{1} << 40 : world.magnitude(1000);
  Sizes lengths = fault == kPastInt32 ? Sizes(rows + 2, 1 << 30) : draw_lengths(world, rows, most);
  const int64_t total = std::reduce(lengths.begin(), lengths.end());
  LengthsPlan plan{.rows = std::ssize(lengths),
                   .max_length = fault == kPastInt32 ? INT32_MAX : most,
                   .output_size = total + world.pick({0, 5})};
  if (fault == kPastInt32) {
    world.expected_assertion = "ext::to_packed: lengths sum to " + to_string(total) +
                               ", which does not fit int32; they must be int64";
  } else if (fault == kBadLength && rows > 0) {
    const int64_t row = world.between(0, rows - 1);
    lengths[row] = world.pick<int64_t>({-1, most + 1, INT32_MIN});
    world.expected_assertion = "ext::to_packed: lengths[" + to_string(row) + "] is " +
                               to_string(lengths[row]) + ", outside [0, " + to_string(most) + "]";
  } else if (fault == kSmallOutput && total > 0) {
    plan.output_size = total - 1;
    world.expected_assertion = "ext::to_packed: output_size is " + to_string(total - 1) +
                               "; it must be at least " + to_string(total);
  }
  plan.lengths = draw_vector(world, lengths, width);
  plan.offsets = world.allocate((plan.rows + 1) * width);

  world.most_launches = 2;
  const auto on_gpu = [&](const LengthsPlan&, cuda::Queue queue) {
    Sizes totals(cuda::count_row_chunks(plan.rows), INT64_MAX);
    cuda::sum_lengths(plan, totals.data(), /*asserts=*/true, queue);
    const bool is_right = fault == kBadLength && rows > 0
                              ? std::ranges::count(totals, kBadRows) == 1
                              : std::reduce(totals.begin(), totals.end()) == total;
    if (!is_right) world.wrong_plan = "the chunks' totals are wrong";
    cuda::write_offsets(plan, totals.data(), queue);
  };
  world.run(cpu::sum_lengths, on_gpu, plan);
}

void lengths_case(World& world) {
  using enum LengthsFault;
  const int64_t rows = world.magnitude(5000) - 1;
  sum_rows(world, rows, world.pick({kNone, kNone, kNone, kBadLength, kSmallOutput, kPastInt32}));
}

void many_offsets_case(World& world) {
  check_rows(world, kManyRows, /*synchronizes=*/true, /*spoils=*/false);
}

void many_lengths_case(World& world) {
  sum_rows(world, kManyRows, LengthsFault::kNone);
}

// stack_padded, or its mask.
template <bool kIsMask>
void stack_case(World& world) {
  const int64_t width = kIsMask ? 1 : world.pick({1, 2, 4, 8, 16});
  const int64_t count = world.one_in(10) ? world.pick({204, 341, 342, 700}) : world.between(1, 6);
  Sizes slice = world.sizes(world.magnitude(2000 / count), world.pick({1, 1, 3, 9}));
  if (slice.empty()) slice = {1};
  // Rows with a common factor let narrow elements move several at a time.
  const int64_t factor = world.pick({1, 1, 2, 4, 16});
  const bool is_strided = world.one_in(2);
  const int64_t alignment = world.one_in(2) ? 16 : width;

  Sizes words;
  for (int64_t index = 0; index < count; ++index) {
    Sizes sizes = slice;
    for (int64_t& size : sizes) size = world.one_in(2) ? size : world.between(1, size);
    sizes.back() *= factor;
    Layout layout = kIsMask ? Layout{Sizes(sizes.size())} : world.dense_layout(sizes, width);
    while (!kIsMask && is_strided && (world.one_in(2) || (layout.far_dim >= 0 && count > 6))) {
      layout = world.any_layout(sizes, width, /*written=*/false);
    }
    const void* data = &kMarked;
    if (!kIsMask) data = world.allocate(sizes, width, layout, alignment * world.between(0, 3));
    words.push_back(world.one_in(8) ? 0 : reinterpret_cast<intptr_t>(data));
    words.insert(words.end(), sizes.begin(), sizes.end());
    words.insert(words.end(), layout.strides.begin(), layout.strides.end());
  }
  slice.back() *= factor;

  const StackPaddedPlan plan{.shape = to_shape(slice),
                             .width = width,
                             .count = count,
                             .whole = world.allocate(count * product(slice) * width),
                             .part_words = words.data(),
                             .fill = kIsMask ? Fill{} : draw_fill(world, width),
                             .pads_left = world.one_in(2)};
  world.most_launches = divide_up(count, 1024 / PaddedPart::count_words(plan.shape.rank));
  kIsMask ? world.run(cpu::mark_parts, cuda::mark_parts, plan)
          : world.run(cpu::stack_padded, cuda::stack_padded, plan);
}

const AddCases kCases = {{"to_padded", {copy_case<true>, 500}},
                         {"to_padded_mask", {mask_case, 150}},
                         {"to_packed", {copy_case<false>, 500}},
                         {"row_ids", {ids_case, 150}},
                         {"offsets", {offsets_case, 150}},
                         {"offsets_many", {many_offsets_case, 1}},
                         {"lengths", {lengths_case, 100}},
                         {"lengths_many", {many_lengths_case, 1}},
                         {"stack_padded", {stack_case<false>, 500}},
                         {"stack_padded_mask", {stack_case<true>, 150}},
                         {"to_packed_short_rows", {short_rows_case<false>, 25}},
                         {"row_ids_short_rows", {short_rows_case<true>, 25}}};

}  // namespace
