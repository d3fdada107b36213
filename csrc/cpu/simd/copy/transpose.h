// Weaves (interleaves) many parts, element by element. That is a matrix transposition, and it is
// done in squares that fit in registers: load one vector from each of n parts, transpose them in
// log2(n) rounds of zips, and store n rows of the whole. A round zips vectors i and i + n/2:
//
//     a0 a1 a2 a3        a0 c0 a1 c1        a0 b0 c0 d0
//     b0 b1 b2 b3   ->   a2 c2 a3 c3   ->   a1 b1 c1 d1
//     c0 c1 c2 c3        b0 d0 b1 d1        a2 b2 c2 d2
//     d0 d1 d2 d3        b2 d2 b3 d3        a3 b3 c3 d3
#pragma once

#include "cpu/copy/loops.h"
#include "cpu/simd/copy/lanes.h"

namespace ext::cpu {
namespace {

// Squares are visited in blocks, and the next block is prefetched meanwhile. A block takes a piece
// of several cache lines from each part, since memory serves adjacent lines fastest. Its size is
// limited because two blocks must fit in L2.
constexpr int64_t kMostSquareBlockParts = 512;
constexpr int64_t kSquareBlockBytes = 128 << 10;
constexpr int64_t kLongestPiece = 512, kShortestPiece = 256;

// Each column of a band keeps a source line in cache for the next band, so more would leave L2.
constexpr int64_t kMostBandColumns = 1024;

// Splits `rows` into columns of kGroup bytes, and transposes each as a square of kItem-byte items.
template <int kItem, int kGroup, class Vec>
EXT_PORTABLE void transpose_groups(Vec (&rows)[kGroup / kItem]) {
  constexpr int kRows = kGroup / kItem;
  if constexpr (kRows > 1) {
#pragma GCC unroll 4
    for (int stage = 1; stage < kRows; stage *= 2) {
      Vec zipped[kRows];
#pragma GCC unroll 8
      for (int i = 0; i < kRows / 2; ++i) {
        zipped[2 * i] = zip<kItem, kGroup, false>(rows[i], rows[i + kRows / 2]);
        zipped[2 * i + 1] = zip<kItem, kGroup, true>(rows[i], rows[i + kRows / 2]);
      }
#pragma GCC unroll 16
      for (int i = 0; i < kRows; ++i) rows[i] = zipped[i];
    }
  }
}

// Transposes a square with kBytes a side: first the elements within lanes, then the lanes. Each row
// is touched once, whole, so rows that compete for one cache set cost nothing extra.
template <int kWidth, int kBytes, class Dst, class Src>
EXT_PORTABLE void transpose_square(const Dst& dst_row, const Src& src_row) {
  using Vec = Vector<uint64_t, kBytes>;
  constexpr int kPerLane = kLaneBytes / kWidth, kLanes = kBytes / kLaneBytes;
  Vec square[kLanes][kPerLane];
#pragma GCC unroll 4
  for (int group = 0; group < kLanes; ++group) {
#pragma GCC unroll 16
    for (int i = 0; i < kPerLane; ++i) {
      square[group][i] = load_element<Vec>(src_row(group * kPerLane + i));
    }
    transpose_groups<kWidth, kLaneBytes>(square[group]);
  }
#pragma GCC unroll 16
  for (int i = 0; i < kPerLane; ++i) {
    Vec lanes[kLanes];
#pragma GCC unroll 4
    for (int group = 0; group < kLanes; ++group) lanes[group] = square[group][i];
    transpose_groups<kLaneBytes, kBytes>(lanes);
#pragma GCC unroll 4
    for (int lane = 0; lane < kLanes; ++lane) store(dst_row(lane * kPerLane + i), lanes[lane]);
  }
}

// Needs at least as many rows and parts as a square has. A ragged edge is covered by a square that
// overlaps the one before it.
template <bool kToWhole, int kWidth, int kBytes>
void weave_squares(const Weave weave) {
  constexpr int64_t kSide = kBytes / kWidth;
  const bool has_few_parts = weave.count * kLongestPiece <= kSquareBlockBytes;
  const int64_t piece = has_few_parts ? kLongestPiece : kShortestPiece, block_rows = piece / kWidth;
  // If the whole's next block is contiguous, prefetch it in address order.
  const bool is_contiguous =
      weave.pitch == weave.count * kWidth && weave.count <= kMostSquareBlockParts;
  const int64_t prefetch_stride = is_contiguous ? kBytes : weave.pitch;
  for (int64_t part_block = 0; part_block < weave.count; part_block += kMostSquareBlockParts) {
    const int64_t part_end = lesser(part_block + kMostSquareBlockParts, weave.count);
    for (int64_t row_block = 0; row_block < weave.rows; row_block += block_rows) {
      const int64_t row_end = lesser(row_block + block_rows, weave.rows);
      int64_t prefetch_at = row_end * weave.pitch;
      for (int64_t next_part = part_block; next_part < part_end; next_part += kSide) {
        const int64_t part = lesser(next_part, weave.count - kSide);
        for (int64_t next_row = row_block; next_row < row_end; next_row += kSide) {
          const int64_t row = lesser(next_row, weave.rows - kSide);
          const auto in_part = [&](int i) {
            return weave.parts[part + i] + weave.part_offset + row * kWidth;
          };
          const auto in_whole = [&](int i) {
            return weave.whole + (row + i) * weave.pitch + part * kWidth;
          };
          if (!is_contiguous) prefetch_at = (row + block_rows) * weave.pitch + part * kWidth;
#pragma GCC unroll 16
          for (int i = 0; i < kSide; ++i, prefetch_at += prefetch_stride) {
            prefetch(in_part(i), piece);
            prefetch(weave.whole, prefetch_at);
          }
          if constexpr (kToWhole) {
            transpose_square<kWidth, kBytes>(in_whole, in_part);
          } else {
            transpose_square<kWidth, kBytes>(in_part, in_whole);
          }
        }
      }
    }
  }
}

// Transposes one matrix that has at least a square's side each way. It fills a band of destination
// rows from end to end before the next, so each line is written in full while it is in L1.
template <int kWidth, bool kPrefetches>
void transpose_bands(char* dst, const char* src, Axis rows, Axis columns) {
  constexpr int kBytes = kWidth <= 2 ? lesser(kVectorBytes, kWidestNarrowSquare) : kVectorBytes;
  constexpr int64_t kSide = kBytes / kWidth, kSquaresPerLine = kCacheLine / kBytes;
  const int64_t dst_pitch = rows.dst_stride, src_pitch = columns.src_stride;
  for (int64_t first = 0; first < columns.size; first += kMostBandColumns) {
    const int64_t end = lesser(first + kMostBandColumns, columns.size);
    for (int64_t next_row = 0; next_row < rows.size; next_row += kSide) {
      const int64_t row = lesser(next_row, rows.size - kSide);
      for (int64_t next_column = first; next_column < end; next_column += kSide) {
        const int64_t column = lesser(next_column, columns.size - kSide);
        const auto dst_row = [&](int i) { return dst + (row + i) * dst_pitch + column * kWidth; };
        const auto src_row = [&](int i) { return src + (column + i) * src_pitch + row * kWidth; };
        if constexpr (kPrefetches) {
          // Squares that share cache lines take turns, so that each line is prefetched once.
#pragma GCC unroll 16
          for (int i = 0; i < kSide; i += kSquaresPerLine) {
            prefetch(src_row(i), next_row / kSide % kSquaresPerLine * src_pitch + 2 * kCacheLine);
            prefetch(dst_row(i), (next_column / kSide % kSquaresPerLine + kSide) * dst_pitch);
          }
        }
        transpose_square<kWidth, kBytes>(dst_row, src_row);
      }
    }
  }
}

void transpose_matrix(char* dst, const char* src, Axis rows, Axis columns, bool prefetches) {
  with_constant<1, 2, 4, 8>(columns.dst_stride, [&](auto width) {
    (prefetches ? transpose_bands<width, true> : transpose_bands<width, false>)(dst, src, rows,
                                                                                columns);
  });
}

#ifdef __AVX2__

// For rows of the whole that are narrower than a vector. A strip is a lane wide and a vector long,
// so each shuffle serves several squares.
template <bool kToWhole, int kWidth>
void weave_strips(const Weave weave) {
  constexpr int kSide = kLaneBytes / kWidth, kRows = kVectorBytes / kWidth;
  const int64_t lane_stride = kSide * weave.pitch;
  for (int64_t next_row = 0; next_row < weave.rows; next_row += kRows) {
    const int64_t row = lesser(next_row, weave.rows - kRows);
    if (weave.pitch <= kCacheLine) {
      prefetch(weave.whole + row * weave.pitch, 2 * kPrefetchDistance, kRows * weave.pitch);
    }
    for (int64_t next_part = 0; next_part < weave.count; next_part += kSide) {
      const int64_t part = lesser(next_part, weave.count - kSide);
      const auto in_part = [&](int i) {
        return weave.parts[part + i] + weave.part_offset + row * kWidth;
      };
      char* in_whole = weave.whole + row * weave.pitch + part * kWidth;
      const auto take_row = [&]() EXT_INLINED {
        asm("" : "+r"(in_whole));  // keeps GCC from spilling an offset for each row
        return std::exchange(in_whole, in_whole + weave.pitch);
      };
      Lanes strip[kSide];
#pragma GCC unroll 16
      for (int i = 0; i < kSide; ++i) {
        prefetch(in_part(i), 4 * kCacheLine);
        strip[i] = kToWhole ? load_element<Lanes>(in_part(i)) : load_lanes(take_row(), lane_stride);
      }
      transpose_groups<kWidth, kLaneBytes>(strip);
      if constexpr (kToWhole) {
        unrolled<kVectorBytes / kLaneBytes>([&](auto lane) EXT_INLINED {
#pragma GCC unroll 16
          for (int i = 0; i < kSide; ++i) store(take_row(), lane_of<lane>(strip[i]));
        });
      } else {
#pragma GCC unroll 16
        for (int i = 0; i < kSide; ++i) store(in_part(i), strip[i]);
      }
    }
  }
}

#endif  // __AVX2__

// Compiles weave_squares for each side that choose_weave_loop can pick for this width.
template <bool kToWhole, int kWidth>
void weave_squares_of_side(const Weave& weave, int side_bytes) {
  constexpr int kWidest = kWidth <= 2 ? lesser(kVectorBytes, kWidestNarrowSquare) : kVectorBytes;
  with_constant<16, 32, 64>(side_bytes, [&](auto side) {
    if constexpr (kWidth < side && side <= kWidest) weave_squares<kToWhole, kWidth, side>(weave);
  });
}

}  // namespace
}  // namespace ext::cpu
