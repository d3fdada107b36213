// Lists the start of each column of each part, and weaves those columns as if they were the parts.
// For two transposed parts a and b, each with two contiguous columns, stacked on the last dim:
//
//     columns   a[:, 0]  b[:, 0]  a[:, 1]  b[:, 1]
//     row r     a[r, 0]  b[r, 0]  a[r, 1]  b[r, 1]     adjacent in the whole
#include "cpu/copy/column_weave.h"

#include <algorithm>

#include "cpu/copy/layout.h"
#include "cpu/copy/loops.h"
#include "cpu/parallel.h"

namespace ext::cpu {
namespace {

// How many columns are listed at a time: enough to write long stretches of the whole, and few
// enough for the stack.
constexpr int64_t kMostColumns = 512;

// The work is divided among threads in pieces of about this size.
constexpr int64_t kPieceBytes = 256 << 10;

}  // namespace

// The dims before `row_dim` are batch dims, with one matrix at each position. A piece is a range of
// rows and a batch of columns in one of those matrices.
void weave_columns(const SlicePlan& plan, int row_dim) {
  const PartColumns columns(plan, row_dim);
  const int64_t width = plan.width, rows = plan.shape.sizes[row_dim];
  const int64_t pitch = plan.whole_strides[row_dim];
  const int64_t matrices = plan.shape.numel() * plan.count / rows / columns.count();
  const int64_t batches = divide_up(columns.count(), kMostColumns);
  const int64_t batch_columns = even_extent(columns.count(), kMostColumns);
  const int64_t piece_rows = even_extent(rows, kPieceBytes / width / batch_columns);
  const int64_t row_pieces = divide_up(rows, piece_rows), batch_pieces = matrices * row_pieces;

  const auto weave_pieces = [&](int64_t begin, int64_t end) {
    char* starts[kMostColumns];
    for (int64_t piece = begin; piece < end; ++piece) {
      const int64_t column = piece / batch_pieces * batch_columns, in_batch = piece % batch_pieces;
      const int64_t count = std::min(batch_columns, columns.count() - column);
      if (piece == begin || in_batch == 0) columns.list(column, count, starts);
      const int64_t row = in_batch % row_pieces * piece_rows;
      int64_t in_part = row * width, in_whole = row * pitch + column * width;
      for (int64_t d = row_dim - 1, rest = in_batch / row_pieces; d >= 0;
           rest /= plan.shape.sizes[d--]) {
        in_part += rest % plan.shape.sizes[d] * plan.part_strides[d];
        in_whole += rest % plan.shape.sizes[d] * plan.whole_strides[d];
      }
      const int64_t taken_rows = std::min(piece_rows, rows - row);
      copy_weave({starts, in_part, count, plan.whole + in_whole, pitch, taken_rows, width},
                 /*to_whole=*/true);
    }
  };
  parallel_ranges(batches * batch_pieces, piece_rows * batch_columns * width, weave_pieces);
}

}  // namespace ext::cpu
