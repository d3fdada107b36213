#include "cpu/copy/crossed_stack.h"

#include <algorithm>

#include "cpu/copy/footprint.h"
#include "cpu/copy/slice_tiling.h"
#include "cpu/isa.h"
#include "cpu/parallel.h"

namespace ext::cpu {
namespace {

// A smaller transposition does not repay its start.
constexpr int64_t kLeastMatrixBytes = 1024;

// A weave asks ahead only for its later rows, so those in this much of a column are asked for
// first.
constexpr int64_t kColumnHeadBytes = 256;

// Pointers made at a time: enough for long stretches of the whole, few enough for the stack.
constexpr int64_t kMostColumns = 512;

// Threads share out pieces of about this size.
constexpr int64_t kPieceBytes = 256 << 10;

// Everything that the whole has inside the dim of the rows. Each element of it starts a column,
// which is adjacent memory in some part.
class Columns {
 public:
  Columns(const SlicePlan& plan, int row_dim) : parts_(plan.parts) {
    const auto add = [&](int64_t size, int64_t whole_stride, int64_t part_stride) {
      are_adjacent_ &= whole_stride == count_ * plan.width;
      count_ *= size;
      sizes_[rank_] = size;
      strides_[rank_++] = part_stride;
    };
    int d = plan.shape.rank - 1;
    for (; d > row_dim && plan.whole_strides[d] < plan.slice_stride; --d) {
      add(plan.shape.sizes[d], plan.whole_strides[d], plan.part_strides[d]);
    }
    part_dim_ = rank_;
    add(plan.count, plan.slice_stride, 0);
    for (; d > row_dim; --d) add(plan.shape.sizes[d], plan.whole_strides[d], plan.part_strides[d]);
  }

  int64_t count() const { return count_; }
  bool are_adjacent() const { return are_adjacent_; }

  void list(int64_t first, int64_t count, char** starts) const {
    int64_t index[kMaxRank], offset = 0;
    for (int d = 0; d < rank_; first /= sizes_[d++]) {
      index[d] = first % sizes_[d];
      offset += index[d] * strides_[d];
    }
    for (int64_t i = 0; i < count; ++i) {
      starts[i] = parts_[index[part_dim_]] + offset;
      for (int d = 0; d < rank_; index[d++] = 0) {
        offset += strides_[d];
        if (++index[d] < sizes_[d]) break;
        offset -= sizes_[d] * strides_[d];
      }
    }
  }

 private:
  char* const* parts_;
  int rank_ = 0, part_dim_;
  Strides sizes_, strides_;  // innermost first
  int64_t count_ = 1;
  bool are_adjacent_ = true;
};

// A part with many more columns than rows is transposed better alone, and without a list.
bool is_worth_crossing(const SlicePlan& plan, int64_t rows, int64_t columns) {
  return std::min(rows, columns) * plan.width >= kLeastVectorBytes &&
         rows * columns * plan.width >= kLeastMatrixBytes && columns <= 2 * rows * plan.count;
}

bool share_one_layout(const SlicePlan& plan) {
  const int64_t* strides = plan.part_strides;
  return std::equal(strides + plan.shape.rank, strides + plan.count * plan.shape.rank, strides);
}

void ask_for_first_rows(const Weave& weave) {
  const int64_t rows = std::min(weave.rows, kColumnHeadBytes / weave.run);
  for (int64_t i = 0; i < weave.count; ++i) {
    prefetch_into_l2(weave.parts[i] + weave.part_offset, rows * weave.run);
  }
  for (int64_t row = 0; row < rows; ++row) {
    prefetch_into_l2(weave.whole + row * weave.pitch, weave.count * weave.run);
  }
}

void weave_columns(const SlicePlan& plan, int row_dim, const Columns& columns) {
  const int64_t width = plan.width, rows = plan.shape.sizes[row_dim];
  const int64_t pitch = plan.whole_strides[row_dim];
  const int64_t matrices = plan.shape.numel() * plan.count / rows / columns.count();
  const int64_t batches = divide_up(columns.count(), kMostColumns);
  const int64_t batch_columns = even_extent(columns.count(), kMostColumns);
  const int64_t piece_rows = even_extent(rows, kPieceBytes / width / batch_columns);
  const int64_t row_pieces = divide_up(rows, piece_rows), batch_pieces = matrices * row_pieces;
  const bool is_cold = plan.count * plan.shape.numel() * width >= kColdJobBytes;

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
      const Weave weave{
          starts, in_part, count, plan.whole + in_whole, pitch, std::min(piece_rows, rows - row),
          width};
      if (is_cold && row == 0) ask_for_first_rows(weave);
      loops().interleave(weave);
    }
  };
  parallel_ranges(batches * batch_pieces, piece_rows * batch_columns * width, weave_pieces);
}

}  // namespace

bool try_stack_crossed(const SlicePlan& plan) {
  if (!plan.part_strides || plan.part_types || plan.count == 1 || plan.shape.rank < 2) {
    return false;
  }
  // The last dim is left out: if that is adjacent in the parts, they are copied in runs.
  const int64_t *strides = plan.part_strides, *last = strides + plan.shape.rank - 1;
  const int64_t* found = std::find(strides, last, plan.width);
  const int row_dim = found - strides;
  if (found == last || plan.whole_strides[row_dim] < plan.slice_stride) return false;
  if (*last == 0) return false;  // expanded rows need only a fill
  const Columns columns(plan, row_dim);
  if (!is_worth_crossing(plan, plan.shape.sizes[row_dim], columns.count())) return false;
  if (!columns.are_adjacent() || !share_one_layout(plan)) return false;
  weave_columns(plan, row_dim, columns);
  return true;
}

}  // namespace ext::cpu
