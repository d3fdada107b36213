#include <algorithm>
#include <cstring>

#include "cases.h"
#include "cuda/copy/tiling.cuh"
#include "plans/gather.h"
#include "plans/stack.h"
#include "plans/unbind.h"

using namespace ext;

namespace {

// Half the cases are large enough for tiles.
int64_t draw_bytes(World& world) {
  return world.one_in(2) ? world.magnitude(32 << 10) : world.between(66 << 10, 160 << 10);
}

// Pointers are usually aligned to 16 bytes or to the element size, and sometimes to 1, 2, 4 or 8.
int64_t draw_alignment(World& world, int64_t width) {
  return world.one_in(2) ? 16 : (world.one_in(6) ? world.pick({1, 2, 4, 8}) : width);
}

int64_t draw_shift(World& world, int64_t alignment) {
  return alignment * world.between(0, 17);
}

void slices_case(World& world, bool to_whole) {
  const int64_t width = world.pick({1, 2, 4, 8, 16}), alignment = draw_alignment(world, width);
  const int64_t count = world.one_in(2)   ? world.between(1, 8)
                        : world.one_in(4) ? world.pick({64, 65, 1024, 1025, 2049})
                                          : world.magnitude(300);
  const int64_t bytes = world.one_in(150) && count < 4 ? count << 20 : draw_bytes(world);
  const Sizes sizes = world.sizes(bytes / (count * width), world.one_in(6) ? 11 : 3);
  const int dim = world.one_in(3) ? sizes.size() : world.between(0, sizes.size());
  Sizes whole_sizes = sizes;
  whole_sizes.insert(whole_sizes.begin() + dim, count);
  const Layout whole = world.one_in(3) ? world.any_layout(whole_sizes, width, to_whole)
                                       : world.dense_layout(whole_sizes, width);

  const bool strided = to_whole && world.one_in(2), unlike = strided && world.one_in(2);
  std::vector<char*> parts;
  Sizes part_strides;
  Layout layout = world.dense_layout(sizes, width);
  for (int64_t i = 0; i < count; ++i) {
    if (strided && (i == 0 || (unlike && world.one_in(2)))) {
      do layout = world.any_layout(sizes, width, /*written=*/false);
      while (layout.far_dim >= 0 && count > 65);
    }
    parts.push_back(world.allocate(sizes, width, layout, draw_shift(world, alignment)));
    part_strides.insert(part_strides.end(), layout.strides.begin(), layout.strides.end());
  }

  SlicePlan plan{.shape = to_shape(sizes),
                 .width = width,
                 .count = count,
                 .whole = world.allocate(whole_sizes, width, whole, draw_shift(world, alignment)),
                 .slice_stride = whole.strides[dim],
                 .parts = parts.data(),
                 .part_strides = strided ? part_strides.data() : nullptr};
  std::ranges::copy(without(whole.strides, dim), plan.whole_strides);
  world.most_launches = unlike ? count : (count + 1023) / 1024;
  to_whole ? world.run(cpu::stack, cuda::stack, plan)
           : world.run(cpu::unbind_copy, cuda::unbind_copy, plan);
}

// Runs stack or unbind_copy, and checks that it uses the tiled copy, with at least
// `least_segment_bytes` contiguous bytes of a tile in both the source and the destination.
void run_in_tiles(World& world, const SlicePlan& plan, bool to_whole, int least_segment_bytes) {
  to_whole ? world.run(cpu::stack, cuda::stack, plan)
           : world.run(cpu::unbind_copy, cuda::unbind_copy, plan);
  if (!world.on_gpu()) return;
  const auto* tiling = std::any_cast<cuda::Tiling>(&shim::launches.at(0).first_argument);
  if (tiling == nullptr || tiling->has_few_parts) {
    world.wrong_plan = "not the tiled copy";
    return;
  }
  const int rows = tiling->rows.tile, run = tiling->run.tile;
  const int in_whole = tiling->parts.tile * run * (tiling->is_one_segment ? rows : 1);
  if (const int bytes = std::min(in_whole, rows * run); bytes < least_segment_bytes) {
    world.wrong_plan = "segments of " + std::to_string(bytes) + " bytes";
  }
}

void stack_case(World& world) {
  slices_case(world, /*to_whole=*/true);
}

void unbind_copy_case(World& world) {
  slices_case(world, /*to_whole=*/false);
}

// Interleaves 2 to 8 aligned parts, for which few_parts.cuh has a kernel per count and width.
void few_parts_case(World& world) {
  const int64_t width = world.pick({1, 2, 4, 8}), count = world.between(2, 8);
  const int64_t rows = world.between(66 << 10, 80 << 10) / (width * count);
  std::vector<char*> parts;
  while (std::ssize(parts) < count) parts.push_back(world.allocate(rows * width));
  const SlicePlan plan{.shape = to_shape({rows}),
                       .width = width,
                       .count = count,
                       .whole = world.allocate(rows * width * count),
                       .whole_strides = {width * count},
                       .slice_stride = width,
                       .parts = parts.data()};
  world.one_in(2) ? world.run(cpu::stack, cuda::stack, plan)
                  : world.run(cpu::unbind_copy, cuda::unbind_copy, plan);
}

// Batches of matrices that are transposed between the parts and the whole, in which a row of
// neighbouring parts is too short for a tile of its own.
void transposed_case(World& world) {
  const int64_t width = world.pick({1, 2, 4, 8, 16}), alignment = draw_alignment(world, width);
  const bool to_whole = world.one_in(2), parts_innermost = !world.one_in(4);
  const int64_t short_side = world.between(2, 127 / width);
  const int64_t long_side = world.between(1, 3) * 128 / width / short_side + world.between(2, 9);
  const int64_t count = parts_innermost ? short_side : long_side;
  const int64_t columns = parts_innermost ? long_side : short_side;
  const int64_t batch = world.between(2, 3), row_bytes = count * columns * width;
  const int64_t rows = world.between(66 << 10, 90 << 10) / (batch * row_bytes) + 128 / width;

  // unbind_copy's parts are contiguous, so there it is the whole that is the transposed view.
  const Sizes sizes = {batch, columns, rows}, whole_sizes = {batch, columns, rows, count};
  const int64_t pitch = row_bytes + width * world.pick({0, 0, 1, 16});
  const Layout whole{{rows * pitch, parts_innermost ? count * width : width, pitch,
                      parts_innermost ? width : columns * width}};
  const Layout part = world.dense_layout(sizes, width);
  std::vector<char*> parts;
  while (std::ssize(parts) < count) {
    parts.push_back(world.allocate(sizes, width, part, draw_shift(world, alignment)));
  }
  SlicePlan plan{.shape = to_shape(sizes),
                 .width = width,
                 .count = count,
                 .whole = world.allocate(whole_sizes, width, whole, draw_shift(world, alignment)),
                 .slice_stride = whole.strides.back(),
                 .parts = parts.data()};
  std::ranges::copy(without(whole.strides, 3), plan.whole_strides);
  run_in_tiles(world, plan, to_whole, /*least_segment_bytes=*/2 * cuda::kSectorBytes);
}

// The length of a run is not a power of two, so runs end at varying positions within a vector.
void odd_runs_case(World& world) {
  const int64_t width = world.pick({1, 1, 2, 4}), length = world.pick({3, 3, 5, 6, 7, 15, 17});
  const int64_t count = world.between(2, 9), run = length * width;
  const int64_t rows = world.between(66 << 10, 80 << 10) / (run * count);
  const int64_t alignment = draw_alignment(world, width);
  const auto allocate = [&](int64_t bytes) {
    return world.allocate({bytes}, 1, {{1}}, draw_shift(world, alignment));
  };
  std::vector<char*> parts;
  while (std::ssize(parts) < count) parts.push_back(allocate(rows * run));
  const SlicePlan plan{.shape = to_shape({rows, length}),
                       .width = width,
                       .count = count,
                       .whole = allocate(rows * run * count),
                       .whole_strides = {run * count, width},
                       .slice_stride = run,
                       .parts = parts.data()};
  run_in_tiles(world, plan, /*to_whole=*/world.one_in(2), cuda::kGoodSegmentBytes);
}

void array_case(World& world) {
  const bool writes = world.one_in(2), per_row = world.one_in(2), drop = world.one_in(2);
  const int64_t width = world.pick({1, 2, 4, 8, 16}), alignment = draw_alignment(world, width);
  const int64_t rows = per_row ? world.magnitude(300) : 1, slots = world.between(1, 5);
  const bool empty = world.one_in(20);
  const Sizes slot =
      empty ? Sizes{0} : world.sizes(world.magnitude(40'000) / (rows * width), world.pick({3, 9}));
  Sizes sizes = slot;
  sizes.insert(sizes.begin(), rows);
  Sizes array_sizes = sizes;
  const int dim = world.between(1, sizes.size());
  array_sizes.insert(array_sizes.begin() + dim, slots);
  const Layout array = world.any_layout(array_sizes, width, writes);
  const Layout other = writes && world.one_in(2) ? world.any_layout(sizes, width, false)
                                                 : world.dense_layout(sizes, width);
  char* const array_data = world.allocate(array_sizes, width, array, draw_shift(world, alignment));
  char* const other_data =
      world.allocate(sizes, width, other, writes * draw_shift(world, alignment));

  const bool is_int32 = world.one_in(2);
  const int64_t index_width = is_int32 ? 4 : 8, index_stride = index_width * world.between(1, 2);
  char* const indices = world.allocate({rows}, index_width, {{index_stride}}, index_width);
  const int64_t bad_row = world.one_in(4) ? world.between(0, rows - 1) : -1;
  int64_t index = 0;
  for (int64_t row = 0; row < rows; ++row) {
    const bool bad = row == bad_row || (drop && world.one_in(4));
    index = bad ? world.pick<int64_t>({-1, slots, is_int32 ? INT32_MIN : INT64_MIN,
                                       is_int32 ? INT32_MAX : int64_t{1} << 32})
                : world.between(0, slots - 1);
    std::memcpy(indices + row * index_stride, &index, index_width);
    if (!bad || drop) continue;
    world.expected_assertion = std::string("ext::array_") + (writes ? "write" : "read") +
                               (per_row ? "_rows: index[" + std::to_string(row) + "]" : ": index") +
                               " is " + std::to_string(index) + ", outside [0, " +
                               std::to_string(slots) + ")";
  }

  const bool is_host_index = !per_row && world.one_in(3);
  GatherPlan plan{.copy = {.item = {.shape = to_shape(slot),
                                    .width = width,
                                    .dst = writes ? array_data : other_data,
                                    .src = writes ? other_data : array_data},
                           .rows = {rows, other.strides[0]},
                           .places = {1, 0},
                           .to_grid = !writes},
                  .map = {is_host_index ? SlotIndices{.host_slot = index}
                                        : SlotIndices{{indices, 0, is_int32}, index_stride},
                          array_data,
                          array.strides[0],
                          {slots, array.strides[dim]}},
                  .one_slot = true,
                  .per_row = per_row,
                  .drop = drop,
                  .unique = true};
  CopyPlan& item = plan.copy.item;
  std::ranges::copy(without(without(array.strides, dim), 0),
                    writes ? item.dst_strides : item.src_strides);
  std::ranges::copy(without(other.strides, 0), writes ? item.src_strides : item.dst_strides);
  if (empty && !world.on_gpu()) return;
  writes ? world.run(cpu::array_write, cuda::array_scatter, plan)
         : world.run(cpu::array_read, cuda::array_gather, plan);
}

void upload_case(World& world) {
  const int64_t bytes = world.one_in(3) ? world.between(4000, 4001) : world.magnitude(20'000);
  char *const dst = world.allocate(bytes), *const src = world.allocate(bytes);
  world.most_launches = 1 + bytes / 4000;
  if (!world.on_gpu()) return void(std::memcpy(dst, src, bytes));

  const cuda::Queue queue = world.queue();
  cuda::upload(dst, src, bytes, queue);
  shim::capturing_stream = static_cast<cudaStream_t>(queue.stream);
  if (cuda::prefers_pinned_copy(bytes, queue)) world.wrong_plan = "a pinned copy in a capture";
  shim::capturing_stream = nullptr;
  if (cuda::prefers_pinned_copy(bytes, queue) != (shim::launches.size() > 1)) {
    world.wrong_plan = "a pinned copy must replace several launches, and never one";
  }
}

const AddCases kCases = {
    {"stack", {stack_case, 1500}},        {"unbind_copy", {unbind_copy_case, 500}},
    {"few_parts", {few_parts_case, 400}}, {"transposed", {transposed_case, 200}},
    {"odd_runs", {odd_runs_case, 100}},   {"array", {array_case, 600}},
    {"upload", {upload_case, 60}},
};

}  // namespace
