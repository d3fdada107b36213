// cat's loops for short rows. Both join the parts row by row, so that the output is written in
// order. move_rows copies each part's run with whole vectors, and shuffle_rows builds several rows
// at once.
#pragma once

#include "cpu/cat.h"
#include "cpu/simd/copy/lanes.h"
#include "cpu/simd/copy/runs.h"

namespace ext::cpu {
namespace {

// Each run is rounded up to whole vector moves, and the next run overwrites the excess. Prefetching
// would cost up to 10% here, because the processor already follows each stream.
int64_t move_rows(const CatPlan& plan, int64_t begin, int64_t end) {
  // Copied to the stack, or each store through char* would force a reload.
  const int64_t count = plan.count, width = plan.width, pitch = plan.whole_strides[0];
  char* const* const parts = plan.parts;
  const int64_t *const ends = plan.ends, *const strides = plan.part_strides;
  char* const whole = plan.whole;

  int64_t shortest_run = pitch;
  for (int64_t part = 0; part < count; ++part) {
    shortest_run = lesser(shortest_run, (ends[part] - (part ? ends[part - 1] : 0)) * width);
  }
  const int64_t last = end - divide_up(kCacheLine, shortest_run);
  int64_t row = begin;
  for (; row < last; ++row) {
    char* const in_whole = whole + row * pitch;
    char* dst = in_whole;
    for (int64_t part = 0; part < count; ++part) {
      const char* src = parts[part] + row * strides[2 * part];
      char* const run_end = in_whole + ends[part] * width;
      for (; run_end - dst > kMovedBytes; dst += kCacheLine, src += kCacheLine) {
        move_bytes<kCacheLine>(dst, src);
      }
      if (dst < run_end) move_bytes<kMovedBytes>(dst, src);
      dst = run_end;
    }
  }
  return row;
}

#ifdef EXT_HAS_BYTE_SHUFFLE

// Each lane takes as many whole rows as it holds. One shuffle for each part puts that part's bytes
// in their places and zeros elsewhere, and the results are ORed:
//
//     rgb     r g b r g b r g b ...   ->   r g b . r g b . r g b . r g b .
//     alpha   a a a a ...             ->   . . . a . . . a . . . a . . . a
//
// A kCount of 0 stands for any number of parts.
template <int kCount>
int64_t shuffle_rows_of(const CatPlan& plan, int64_t begin, int64_t end) {
  constexpr int kLanes = kVectorBytes / kLaneBytes, kMostParts = kCount ? kCount : kLaneBytes;
  const int count = kCount ? kCount : plan.count;
  const int64_t pitch = plan.whole_strides[0], lane_rows = kLaneBytes / pitch;
  const int64_t lane_bytes = lane_rows * pitch;

  Lane masks[kMostParts];
  const char* sources[kMostParts];
  int64_t steps[kMostParts];  // from one lane to the next
  for (int64_t part = 0, start = 0; part < count; ++part) {
    const int64_t run = plan.ends[part] * plan.width - start;
    char mask[kLaneBytes];
    std::memset(mask, -1, kLaneBytes);
    for (int row = 0; row < lane_rows; ++row) {
      for (int byte = 0; byte < run; ++byte) mask[row * pitch + start + byte] = row * run + byte;
    }
    masks[part] = load_element<Lane>(mask);
    sources[part] = plan.parts[part] + begin * run;
    steps[part] = lane_rows * run;
    start += run;
  }

  // A lane reads and writes past its own rows, by fewer than kLaneBytes rows.
  char* dst = plan.whole + begin * pitch;
  int64_t row = begin;
  for (; row + kLanes * lane_rows + kLaneBytes <= end; row += kLanes * lane_rows) {
    Lanes rows = {};
    for (int part = 0; part < count; ++part) {
      rows |= pick_bytes(load_lanes(sources[part], steps[part]), masks[part]);
      sources[part] += kLanes * steps[part];
    }
    if (lane_bytes == kLaneBytes) {
      store(dst, rows);
    } else {
      unrolled<kLanes>([&](auto lane) { store(dst + lane * lane_bytes, lane_of<lane>(rows)); });
    }
    dst += kLanes * lane_bytes;
  }
  return row;
}

int64_t shuffle_rows(const CatPlan& plan, int64_t begin, int64_t end) {
  if (plan.count == 2) return shuffle_rows_of<2>(plan, begin, end);
  if (plan.count == 3) return shuffle_rows_of<3>(plan, begin, end);
  return shuffle_rows_of<0>(plan, begin, end);
}

#else

constexpr std::nullptr_t shuffle_rows = nullptr;

#endif

}  // namespace

const CatLoops CatLoops::EXT_ISA = {.move_rows = cpu::move_rows, .shuffle_rows = cpu::shuffle_rows};

}  // namespace ext::cpu
