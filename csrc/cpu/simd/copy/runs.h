// Loops that copy many runs of bytes, whose common length is known only at run time.
//
// A call of memcpy would cost more than moving a short run. So with_mover dispatches on the length
// once, outside the loop, and the loop is compiled for each kind of fixed-size move. A length that
// is not a power of two uses moves that overlap: 11 bytes are copied as bytes [0, 8) and [3, 11).
#pragma once

#ifdef __aarch64__
#include <arm_neon.h>
#endif

#include "cpu/copy/loops.h"
#include "cpu/simd/vector.h"

namespace ext::cpu {
namespace {

// From this many bytes per run, calling the C library's memcpy is faster than inline moves.
constexpr int64_t kLibraryCopyBytes = 4096;

// Plain moves use at most 256 bits, because 512-bit stores are slower and lower the clock. The
// wider vectors pay only in loops that shuffle.
constexpr int kMovedBytes = lesser(kVectorBytes, 32);
using Moved = Vector<char, kMovedBytes>;

template <int kBytes>
EXT_PORTABLE void move_bytes(char* dst, const char* src) {
  if constexpr (kBytes <= 8) {
    store(dst, load_element<Word<kBytes>>(src));
  } else {
#ifdef __aarch64__
    // GCC would use general registers. Two loads or two stores in a row become one instruction.
    uint8x16_t lanes[kBytes / kLaneBytes];
    const auto from = reinterpret_cast<const uint8_t*>(src);
    const auto to = reinterpret_cast<uint8_t*>(dst);
    for (int i = 0; i < kBytes; i += kLaneBytes) lanes[i / kLaneBytes] = vld1q_u8(from + i);
    for (int i = 0; i < kBytes; i += kLaneBytes) vst1q_u8(to + i, lanes[i / kLaneBytes]);
#else
    constexpr int kStep = lesser(kBytes, kMovedBytes);
    for (int i = 0; i < kBytes; i += kStep) {
      store(dst + i, load_element<Vector<char, kStep>>(src + i));
    }
#endif
  }
}

// Calls use(move), where move(dst, src) copies `run` bytes in the way best for that length.
template <class Use>
EXT_PORTABLE void with_mover(int64_t run, const Use& use) {
  const auto use_one_move = [&](auto bytes) {
    use([](char* dst, const char* src) { move_bytes<decltype(bytes)::value>(dst, src); });
  };
  const auto use_two_overlapping_moves = [&](auto bytes) {
    use([last = run - bytes](char* dst, const char* src) {
      move_bytes<decltype(bytes)::value>(dst, src);
      move_bytes<decltype(bytes)::value>(dst + last, src + last);
    });
  };
  if (with_constant<1, 2, 4, 8, 16, 32, 64>(run, use_one_move)) return;
  const int64_t power_below = int64_t{1} << (63 - __builtin_clzll(run));
  if (with_constant<2, 4, 8, 16, 32>(power_below, use_two_overlapping_moves)) return;
  if (run >= kLibraryCopyBytes) {
    return use([run](char* dst, const char* src) { std::memcpy(dst, src, run); });
  }
  use([last = run - kCacheLine](char* dst, const char* src) {
    for (int64_t i = 0; i < last; i += kCacheLine) move_bytes<kCacheLine>(dst + i, src + i);
    move_bytes<kCacheLine>(dst + last, src + last);
  });
}

// How many copied bytes ahead stream_runs prefetches.
constexpr int64_t kRunsPrefetchDistance = 2 * kPrefetchDistance;

// For runs this long, prefetch within the run; for shorter ones, prefetch a later run.
constexpr int64_t kLeastRunToPrefetchWithin = 4 * kRunsPrefetchDistance;

RunOffsets find_prefetch_offsets(Axis outer, Axis inner, int64_t run) {
  if (run >= kLeastRunToPrefetchWithin || inner.size == 1) {
    return {kRunsPrefetchDistance, kRunsPrefetchDistance};
  }
  const bool stays_in_row = outer.size == 1 || inner.size * run >= kLeastRunToPrefetchWithin;
  const Axis axis = stays_in_row ? inner : outer;
  const int64_t turns = divide_up(kRunsPrefetchDistance, stays_in_row ? run : inner.size * run);
  return {turns * axis.dst_stride, turns * axis.src_stride};
}

void stream_runs(char* dst, const char* src, Axis outer, Axis inner, int64_t run) {
  const RunOffsets ahead = find_prefetch_offsets(outer, inner, run);
  const int64_t last = run - kCacheLine;
  for (int64_t row = 0; row < outer.size; ++row) {
    for (int64_t column = 0; column < inner.size; ++column) {
      char* const to = dst + row * outer.dst_stride + column * inner.dst_stride;
      const char* const from = src + row * outer.src_stride + column * inner.src_stride;
      const auto move_line = [&](int64_t at) EXT_INLINED {
        prefetch(from + at, ahead.src);
        prefetch(to + at, ahead.dst);
        move_bytes<kCacheLine>(to + at, from + at);
      };
      move_line(0);
      const int64_t aligned = kCacheLine - reinterpret_cast<uintptr_t>(to) % kCacheLine;
      for (int64_t at = aligned; at < last; at += kCacheLine) move_line(at);
      move_line(last);
    }
  }
}

void copy_listed(char* dst, const char* src, Axis runs, const RunOffsets* list, int64_t listed,
                 int64_t run) {
  with_mover(run, [=](auto move) {
    // Copied to the stack, or each store through char* would force a reload of the captures.
    const RunOffsets* const offsets = list;
    for (int64_t turn = 0; turn * listed < runs.size; ++turn) {
      char* const to = dst + turn * runs.dst_stride;
      const char* const from = src + turn * runs.src_stride;
      const int64_t count = lesser(listed, runs.size - turn * listed);
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) move(to + offsets[i].dst, from + offsets[i].src);
    }
  });
}

// Repeats one run along each row, with stores of kBytes. A row must be at least that long.
template <int kRun, int kBytes>
void repeat_in_rows(char* dst, const char* src, Axis outer, int64_t row_bytes) {
  using Element = Word<lesser(kRun, 8)>;
  using Pattern = Vector<Element, kBytes>;
  const int64_t last = row_bytes - kBytes;
  for (int64_t row = 0; row < outer.size; ++row) {
    char* const to = dst + row * outer.dst_stride;
    const char* const from = src + row * outer.src_stride;
    Pattern pattern = Pattern{} + load_element<Element>(from);
    if constexpr (kRun == 16) {
      pattern = zip<8, 16, false>(pattern, Pattern{} + load_element<Element>(from + 8));
    }
    store(to, pattern);
    if (last <= kBytes) {
      store(to + last, pattern);
      continue;
    }
    int64_t at = kBytes - reinterpret_cast<uintptr_t>(to) % kBytes / kRun * kRun;
    for (; at + kCacheLine <= row_bytes; at += kCacheLine) {
      prefetch(to + at, kRunsPrefetchDistance);
      for (int i = 0; i < kCacheLine; i += kBytes) store(to + at + i, pattern);
    }
    for (; at < last; at += kBytes) store(to + at, pattern);
    store(to + last, pattern);
  }
}

void repeat_runs(char* dst, const char* src, Axis outer, int64_t row_bytes, int64_t run) {
  with_constant<1, 2, 4, 8, 16>(run, [&](auto width) {
    if constexpr (width < 8) {
      if (row_bytes < kLaneBytes) return repeat_in_rows<width, 8>(dst, src, outer, row_bytes);
    }
    row_bytes >= kMovedBytes ? repeat_in_rows<width, kMovedBytes>(dst, src, outer, row_bytes)
                             : repeat_in_rows<width, kLaneBytes>(dst, src, outer, row_bytes);
  });
}

// Packs every kStep-th element, which vectorises for a constant step.
template <int kWidth, int kStep>
void pack_elements(char* __restrict dst, const char* __restrict src, Axis outer, int64_t count) {
  for (int64_t row = 0; row < outer.size; ++row) {
    char* to = dst + row * outer.dst_stride;
    const char* from = src + row * outer.src_stride;
    int64_t i = 0;
#ifdef __clang__
    // The loads include the gap after their last element, so another element must follow.
    for (constexpr int kPacked = kMovedBytes / kWidth; i + kPacked < count; i += kPacked) {
      Moved in[kStep];
      for (int k = 0; k < kStep; ++k)
        in[k] = load_element<Moved>(from + (i * kStep + k * kPacked) * kWidth);
      store(to + i * kWidth, pick_items<kWidth, stepping<0, kStep>>(in));
    }
#pragma clang loop vectorize(disable)
#endif
    for (; i < count; ++i) {
      store(to + i * kWidth, load_element<Word<kWidth>>(from + i * kStep * kWidth));
    }
  }
}

void pack_runs(char* dst, const char* src, Axis outer, Axis inner, int64_t run) {
  with_constant<1, 2, 4, 8>(run, [&](auto width) {
    with_constant<2, 3, 4>(inner.src_stride / width, [&](auto step) {
      pack_elements<decltype(width)::value, step>(dst, src, outer, inner.size);
    });
  });
}

void copy_runs(char* dst, const char* src, Axis outer, Axis inner, int64_t run) {
  with_mover(run, [=](auto move) {
    // Copied to the stack, or each store through char* would force a reload of the captures.
    const Axis rows = outer, columns = inner;
    for (int64_t row = 0; row < rows.size; ++row) {
      char* to = dst + row * rows.dst_stride;
      const char* from = src + row * rows.src_stride;
#pragma GCC unroll 4
      for (int64_t i = 0; i < columns.size; ++i) {
        move(to + i * columns.dst_stride, from + i * columns.src_stride);
      }
    }
  });
}

}  // namespace
}  // namespace ext::cpu
