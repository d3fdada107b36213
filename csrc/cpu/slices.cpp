// stack and unbind_copy: one walk over a SlicePlan, in either direction.
#include <algorithm>
#include <cstring>
#include <memory>

#include "cpu/isa.h"
#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/strided_copy.h"

namespace ext::cpu {
namespace {

// From here on a run is copied alone as fast as in a weave, and threads may have to share one.
constexpr int64_t kLongRun = 16 << 10;

// From here on a strided part is copied straight to its slice; shorter runs repay staging.
constexpr int64_t kUnstagedRun = 64;

// Bytes of the whole that are worked on at a time when slices share cache lines. Larger tiles
// transpose better; smaller ones stay in L2.
constexpr int64_t kTileBytes = 256 << 10;

// Parts staged together: enough for a cache line of bytes, few enough to leave each a long piece.
constexpr int64_t kStagedParts = 64;

// What starting on a strided part costs, in bytes that could be copied in that time.
constexpr int64_t kStridedPartCost = 512;

// The whole, seen as rows in which the slices' runs may lie side by side.
struct Rows {
  int64_t run;  // adjacent bytes of one slice
  Shape shape;  // of the dims outside the run; at least rank 1
  Strides strides;
  int64_t count;

  explicit Rows(const SlicePlan& plan) : run(plan.width) {
    int outer_rank = plan.shape.rank;
    while (outer_rank > 0 && plan.whole_strides[outer_rank - 1] == run) {
      run *= plan.shape.sizes[--outer_rank];
    }
    shape.rank = 0;
    for (int d = 0; d < outer_rank; ++d) {
      int64_t size = plan.shape.sizes[d];
      if (d > 0 && plan.whole_strides[d - 1] == size * plan.whole_strides[d]) {
        size *= shape.sizes[--shape.rank];
      }
      strides[shape.rank] = plan.whole_strides[d];
      shape.sizes[shape.rank++] = size;
    }
    if (shape.rank == 0) {
      strides[0] = plan.count * run;
      shape.sizes[shape.rank++] = 1;
    }
    count = shape.numel();
  }

  int64_t pitch() const { return strides[shape.rank - 1]; }

  // Calls visit(first row, rows, offset in the whole) for each evenly spaced group of rows.
  template <class Visit>
  void for_each_group(int64_t begin, int64_t end, const Visit& visit) const {
    if (shape.rank == 1) return visit(begin, end - begin, begin * pitch());
    const int64_t group = shape.sizes[shape.rank - 1];
    while (begin < end) {
      int64_t offset = 0;
      for (int64_t d = shape.rank - 1, rest = begin; d >= 0; rest /= shape.sizes[d--]) {
        offset += rest % shape.sizes[d] * strides[d];
      }
      const int64_t rows = std::min(end - begin, group - begin % group);
      visit(begin, rows, offset);
      begin += rows;
    }
  }
};

struct Span {
  int64_t begin, end;
};

// Threads share out the longer of rows and parts, and each gets all of the other.
template <class Task>
void parallel_grid(int64_t rows, int64_t parts, int64_t cell_bytes, const Task& task) {
  if (rows >= parts) {
    parallel_ranges(rows, parts * cell_bytes,
                    [&](int64_t begin, int64_t end) { task(Span{begin, end}, Span{0, parts}); });
  } else {
    parallel_ranges(parts, rows * cell_bytes,
                    [&](int64_t begin, int64_t end) { task(Span{0, rows}, Span{begin, end}); });
  }
}

void weave_contiguous(const SlicePlan& plan, const Rows& rows, void (*weave)(const Weave&)) {
  parallel_grid(rows.count, plan.count, rows.run, [&](Span row_span, Span parts) {
    rows.for_each_group(row_span.begin, row_span.end, [&](int64_t row, int64_t n, int64_t offset) {
      weave({plan.parts + parts.begin, row * rows.run, parts.end - parts.begin,
             plan.whole + offset + parts.begin * rows.run, rows.pitch(), n, rows.run});
    });
  });
}

// Gathers a tile of each strided part into a buffer that stays in cache, and interleaves those.
void interleave_staged(const SlicePlan& plan, const Rows& rows) {
  const int64_t run = rows.run;
  const int64_t run_elements = run / plan.width;
  parallel_grid(rows.count, plan.count, run, [&](Span row_span, Span parts) {
    const int64_t batch = std::min(kStagedParts, parts.end - parts.begin);
    const int64_t tile_rows = std::min(row_span.end - row_span.begin, kTileBytes / (batch * run));
    const std::unique_ptr<char[]> buffer(new char[batch * tile_rows * run]);
    char* sources[kStagedParts];

    for (int64_t tile = row_span.begin; tile < row_span.end; tile += tile_rows) {
      const int64_t tile_end = std::min(tile + tile_rows, row_span.end);
      for (int64_t first = parts.begin; first < parts.end; first += batch) {
        const int64_t count = std::min(batch, parts.end - first);
        for (int64_t i = 0; i < count; ++i) {
          const int64_t* strides = plan.part_strides + (first + i) * plan.shape.rank;
          if (is_contiguous(plan.shape, plan.width, strides)) {
            sources[i] = plan.parts[first + i] + tile * run;
          } else {
            sources[i] = buffer.get() + i * tile_rows * run;
            gather_elements(plan.shape, plan.width, sources[i], plan.parts[first + i], strides,
                            tile * run_elements, tile_end * run_elements);
          }
        }
        rows.for_each_group(tile, tile_end, [&](int64_t row, int64_t n, int64_t offset) {
          loops().interleave({sources, (row - tile) * run, count, plan.whole + offset + first * run,
                              rows.pitch(), n, run});
        });
      }
    }
  });
}

// The path for every layout: a strided copy between each part and its slice.
void copy_slices(const SlicePlan& plan, bool to_whole) {
  Strides dense;
  fill_contiguous_strides(plan.shape, plan.width, dense);
  const int64_t numel = plan.shape.numel();
  const int64_t job_bytes = plan.count * numel * plan.width;
  const auto copy = [&](int64_t index, int64_t begin, int64_t end) {
    const int64_t* strides =
        plan.part_strides ? plan.part_strides + index * plan.shape.rank : dense;
    char* const slice = plan.whole + index * plan.slice_stride;
    char* const part = plan.parts[index];
    CopyLayout layout{plan.shape, plan.width, plan.whole_strides, strides, job_bytes};
    if (!to_whole) std::swap(layout.dst_strides, layout.src_strides);
    copy_elements(layout, to_whole ? slice : part, to_whole ? part : slice, begin, end);
  };

  if (plan.slice_stride < kUnstagedRun && numel >= plan.count) {
    // The slices share cache lines, so all are visited while a tile of the whole is in cache.
    const int64_t tile = std::max(kTileBytes / (plan.count * plan.width), kStridedPartCost);
    parallel_ranges(numel, plan.count * plan.width, [&](int64_t begin, int64_t end) {
      for (; begin < end; begin += tile) {
        for (int64_t i = 0; i < plan.count; ++i) copy(i, begin, std::min(begin + tile, end));
      }
    });
    return;
  }
  const int64_t element_cost = plan.width + kStridedPartCost / numel;
  parallel_ranges(plan.count * numel, element_cost, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin / numel; i * numel < end; ++i) {
      copy(i, std::max<int64_t>(begin - i * numel, 0), std::min(end - i * numel, numel));
    }
  });
}

bool can_weave(const SlicePlan& plan, const Rows& rows) {
  return plan.count > 1 && plan.slice_stride == rows.run && rows.run < kLongRun;
}

}  // namespace

void stack(const SlicePlan& plan) {
  const Rows rows(plan);
  if (can_weave(plan, rows)) {
    if (!plan.part_strides) return weave_contiguous(plan, rows, loops().interleave);
    if (rows.run < kUnstagedRun) return interleave_staged(plan, rows);
  }
  copy_slices(plan, /*to_whole=*/true);
}

void unbind_copy(const SlicePlan& plan) {
  const Rows rows(plan);
  if (can_weave(plan, rows) && !plan.part_strides) {
    return weave_contiguous(plan, rows, loops().deinterleave);
  }
  copy_slices(plan, /*to_whole=*/false);
}

}  // namespace ext::cpu
