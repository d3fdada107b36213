// cat of the shapes for which the launcher must choose well: its launches, and its access widths.
#include <numeric>

#include "cases.h"
#include "cuda/copy/uneven_weave.cuh"
#include "expectations.h"
#include "plans/cat.h"

using namespace ext;

namespace {

// A cat of matrices on their last dim, or of vectors if there is one row.
struct Matrices {
  int64_t width, rows;
  Sizes lengths;
  int64_t alignment = 256;
  int64_t gap = 0;  // elements between the rows of a part

  // Returns the bytes of the output.
  int64_t run(World& world) const {
    const int rank = rows == 1 ? 1 : 2;
    const auto allocate = [&](int64_t length, int64_t pitch) {
      return world.allocate({rows, length}, width, {{pitch, width}},
                            alignment * world.between(0, 17));
    };
    std::vector<char*> parts;
    Sizes ends(lengths.size()), strides;
    std::partial_sum(lengths.begin(), lengths.end(), ends.begin());
    for (const int64_t length : lengths) {
      parts.push_back(allocate(length, (length + gap) * width));
      if (rank == 2) strides.push_back((length + gap) * width);
      strides.push_back(width);
    }
    const int64_t total = ends.back();
    const CatPlan plan{.shape = to_shape(rank == 2 ? Sizes{rows, total} : Sizes{total}),
                       .dim = rank - 1,
                       .width = width,
                       .whole = allocate(total, total * width),
                       .whole_strides = {rank == 2 ? total * width : width, width},
                       .count = std::ssize(parts),
                       .parts = parts.data(),
                       .ends = ends.data(),
                       .part_strides = strides.data()};
    world.run(cpu::cat, cuda::cat, plan);
    return rows * total * width;
  }
};

void insert_anywhere(World& world, Sizes& lengths, int64_t length) {
  lengths.insert(lengths.begin() + world.between(0, lengths.size()), length);
}

// One large float32 part and 199 of 3 KiB. A scalar before the large part misaligns it, which takes
// a launch of tiles. Elsewhere the scalar costs nothing. The large part moves as vectors either
// way.
void one_large_part_case(World& world) {
  constexpr int64_t kLarge = 3 << 19;
  Sizes lengths(199, 768);
  insert_anywhere(world, lengths, kLarge);
  const int64_t scalars = world.between(0, 2);
  if (scalars > 0) lengths.push_back(1);
  if (scalars > 1) lengths.insert(lengths.begin(), 1);
  Matrices{4, 1, lengths}.run(world);
  expect_launches(world, scalars > 1 ? 2 : 1);
  expect_vectors(world, 4 * kLarge, 99);
}

// Aligned parts share a launch however large they are, up to what a list holds.
void many_parts_case(World& world) {
  const bool are_large = world.one_in(3);
  const int64_t rows = world.pick({1, 3}), in_launch = rows == 1 ? 256 : 192;
  Sizes lengths(are_large ? 4 : world.pick<int64_t>({48, 49, 64, 65, in_launch, in_launch + 1}));
  for (int64_t& length : lengths) length = are_large ? (1 << 18) / rows / 4 * 4 : 128;
  for (int64_t& length : lengths) length += 4 * world.between(1, 300);
  const int64_t bytes = Matrices{4, rows, lengths}.run(world);
  expect_launches(world, divide_up(lengths.size(), in_launch));
  expect_vectors(world, bytes, 100);
}

// RGB and alpha, and its kin, in registers.
void two_parts_case(World& world) {
  const int64_t run = world.pick({1, 2, 4, 8}), width = world.one_in(2) ? run : 1;
  const int64_t columns = world.between(2, 3);
  Sizes lengths{run / width};
  insert_anywhere(world, lengths, columns * run / width);
  const int64_t rows = world.between(66 << 10, 80 << 10) / ((columns + 1) * run);
  const int64_t bytes = Matrices{width, rows, lengths, 16}.run(world);
  expect_kernel<cuda::TwoParts>(world, "the weave in registers");
  expect_vectors(world, bytes, 99);
}

// Any other short runs, in tiles. Only the vectors at the ends of a tile's segments are partial.
void uneven_tiles_case(World& world) {
  const int64_t width = world.pick({1, 1, 2, 4, 8});
  Sizes lengths(world.one_in(4) ? world.pick({26, 64}) : world.between(2, 9));
  const int64_t longest = world.magnitude(4000 / width / lengths.size() - 5);
  for (int64_t& length : lengths) length = world.between(1, longest);
  const bool is_aligned = lengths.size() > 2 && world.one_in(2);
  lengths[0] |= 1;
  const int64_t row_bytes = std::reduce(lengths.begin(), lengths.end()) * width;
  const int64_t rows = world.between(70 << 10, 90 << 10) / row_bytes;
  // Two parts that happen to be aligned would go in registers, unless they have many columns.
  if (lengths.size() == 2) lengths[0] += 4;
  const int64_t bytes = Matrices{width, rows, lengths, is_aligned ? 16 : width}.run(world);
  expect_kernel<cuda::UnevenWeave>(world, "the weave in tiles");
  expect_vectors(world, bytes, lengths.size() > 9 ? 90 : 98);
}

// Many short runs that no weave takes, beside a long run. They get a batch if they are worth a
// launch, and in neither case narrow the long run's accesses.
void long_and_short_runs_case(World& world) {
  constexpr int64_t kLong = 512, kShortParts = 100, kShort = 3;
  const bool is_large = world.one_in(2);
  const int64_t rows = is_large ? 440 : 30;
  Sizes lengths(kShortParts, kShort);
  lengths.insert(world.one_in(2) ? lengths.begin() : lengths.end(), kLong);
  Matrices{8, rows, lengths, 16, /*gap=*/2}.run(world);
  expect_launches(world, is_large ? 2 : 1);
  expect_vectors(world, 8 * rows * kLong, 100);
}

const AddCases kCases = {{"cat_one_large_part", {one_large_part_case, 9}},
                         {"cat_many_parts", {many_parts_case, 40}},
                         {"cat_two_parts", {two_parts_case, 120}},
                         {"cat_uneven_tiles", {uneven_tiles_case, 200}},
                         {"cat_long_and_short_runs", {long_and_short_runs_case, 8}}};

}  // namespace
