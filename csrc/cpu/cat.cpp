// cat of inputs (parts) of unequal lengths into one output (the whole). Parts of one shape are a
// stack, and do not come here.
//
// In the usual case, each row of the whole is one run of adjacent bytes from every part. The method
// depends on how long those runs are:
//
//   1. Long runs, or few rows: a segment copy, which calls memcpy for each run.
//   2. Rows of at most 16 bytes, such as RGB joined with alpha: byte shuffles.
//   3. Other rows, unless their runs are very short: inline vector moves, in the whole's order.
//   4. Anything else, such as strided or cast parts: tiles of the whole, each copied part by part.
#include "cpu/cat.h"

#include "cpu/copy/segments.h"
#include "cpu/copy/unequal_tiles.h"

namespace ext::cpu {
namespace {

// Each segment costs a search and a call of memcpy. From this many bytes per run, that is as fast
// as inline moves.
constexpr int64_t kLeastSegmentBytes = 32 << 10;

// The fewest rows that are worth setting up a loop over rows, and worth computing shuffle masks.
constexpr int64_t kLeastRowsToLoop = 8, kLeastRowsToShuffle = 64;

// If the mean run is shorter than this, tiles are faster: they give each part a loop that is
// specialised for its run length.
constexpr int64_t kLeastRunToMoveInOrder = 24;

enum class CatMethod { kSegments, kShuffles, kMoves, kTiles };

int64_t count_rows(const CatPlan& plan) {
  return plan.dim == 0 ? 1 : plan.shape.sizes[0];
}

template <class Predicate>
bool holds_for_each_part(const CatPlan& plan, const Predicate& holds) {
  for (int64_t part = 0; part < plan.count; ++part) {
    if (!holds(part)) return false;
  }
  return true;
}

// Whether the whole is evenly spaced rows, each of which is one run of every part.
bool is_rows_of_runs(const CatPlan& plan) {
  const int dim = plan.dim;
  const auto has_runs = [&](int64_t part) { return plan.strides_of(part)[dim] == plan.width; };
  return !plan.part_types && dim <= 1 && dim == plan.shape.rank - 1 &&
         plan.whole_strides[dim] == plan.width && holds_for_each_part(plan, has_runs);
}

CatMethod choose_method(const CatPlan& plan) {
  if (!is_rows_of_runs(plan)) return CatMethod::kTiles;
  const int64_t rows = count_rows(plan), row_bytes = plan.shape.sizes[plan.dim] * plan.width;
  if (rows < kLeastRowsToLoop || row_bytes >= plan.count * kLeastSegmentBytes) {
    return CatMethod::kSegments;
  }
  if (plan.whole_strides[0] != row_bytes) return CatMethod::kTiles;

  const auto gap_of = [&](int64_t part) {
    return plan.strides_of(part)[0] - plan.length_of(part) * plan.width;
  };
  if (row_bytes <= kLaneBytes) {
    const bool shuffles =
        rows >= kLeastRowsToShuffle && loops<CatLoops>().shuffle_rows &&
        holds_for_each_part(plan, [&](int64_t part) { return gap_of(part) == 0; });
    return shuffles ? CatMethod::kShuffles : CatMethod::kTiles;
  }
  const bool moves = row_bytes >= plan.count * kLeastRunToMoveInOrder &&
                     holds_for_each_part(plan, [&](int64_t part) { return gap_of(part) >= 0; });
  return moves ? CatMethod::kMoves : CatMethod::kTiles;
}

// The map of the segment copy (see plans/segments.h). A place is one element of the whole.
struct PartsInRow {
  const CatPlan& plan;

  Segment segment_at(int64_t row, int64_t place, int64_t& hint) const {
    const auto end_of = [ends = plan.ends](int64_t part) { return ends[part]; };
    const int64_t part = find_interval(end_of, plan.count, place, hint);
    const int64_t offset =
        row * plan.strides_of(part)[0] + (place - plan.start_of(part)) * plan.width;
    return {plan.parts[part] + offset, end_of(part) - place, plan.width};
  }
};

void join_segments(const CatPlan& plan) {
  SegmentPlan segments;
  segments.item.shape.rank = 0;
  segments.item.width = plan.width;
  segments.item.dst = plan.whole;
  segments.item.src = nullptr;
  segments.rows = {count_rows(plan), plan.whole_strides[0]};
  segments.places = {plan.shape.sizes[plan.dim], plan.width};
  segments.to_grid = true;
  segments.fill = {};
  copy_segments(segments, PartsInRow{plan});
}

// `loop` writes past the end of each run, so it leaves out the last rows of a thread's chunk. Those
// are copied exactly, part by part.
void join_rows(const CatPlan& plan, RowsLoop loop) {
  const int64_t pitch = plan.whole_strides[0];
  parallel_ranges(count_rows(plan), pitch, [&](int64_t begin, int64_t end) {
    const int64_t row = loop(plan, begin, end);
    for (int64_t part = 0; part < plan.count; ++part) {
      const int64_t stride = plan.strides_of(part)[0];
      loops<CopyLoops>().copy_runs(plan.whole + row * pitch + plan.start_of(part) * plan.width,
                                   plan.parts[part] + row * stride, {1, 0, 0},
                                   {end - row, pitch, stride}, plan.length_of(part) * plan.width);
    }
  });
}

}  // namespace

void cat(const CatPlan& plan) {
  switch (choose_method(plan)) {
    case CatMethod::kSegments:
      return join_segments(plan);
    case CatMethod::kShuffles:
      return join_rows(plan, loops<CatLoops>().shuffle_rows);
    case CatMethod::kMoves:
      return join_rows(plan, loops<CatLoops>().move_rows);
    case CatMethod::kTiles:
      return copy_unequal_tiles(plan);
  }
}

}  // namespace ext::cpu
