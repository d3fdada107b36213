// Moves runs of bytes whose length is known only at run time, without a call for each.
#pragma once

#include "cpu/isa.h"
#include "cpu/simd/vector.h"

namespace ext::cpu {
namespace {

// From here on the C library's memcpy repays its call.
constexpr int64_t kLibraryCopyBytes = 4096;

template <int kBytes>
EXT_PORTABLE void move_bytes(char* dst, const char* src) {
  if constexpr (kBytes <= 8) {
    store(dst, load<Word<kBytes>>(src));
  } else {
    constexpr int kStep = lesser(kBytes, kVectorBytes);
    for (int i = 0; i < kBytes; i += kStep) store(dst + i, load<Vector<char, kStep>>(src + i));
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

// For data that is not in cache, where this beats memcpy. Needs a cache line or more.
void stream_bytes(char* dst, const char* src, int64_t bytes) {
  move_bytes<kCacheLine>(dst, src);
  const int64_t last = bytes - kCacheLine;
  for (int64_t i = -reinterpret_cast<uintptr_t>(dst) % kCacheLine; i < last; i += kCacheLine) {
    prefetch(src + i, 2 * kStreamLookahead);
    prefetch(dst + i, 2 * kStreamLookahead);
    move_bytes<kCacheLine>(dst + i, src + i);
  }
  move_bytes<kCacheLine>(dst + last, src + last);
}

// Packs every kStep-th element, which vectorises for a constant step. Step 0 is a fill.
template <int kWidth, int kStep>
void pack_elements(char* __restrict dst, const char* __restrict src, Axis outer, int64_t count) {
  for (int64_t row = 0; row < outer.size; ++row) {
    char* to = dst + row * outer.dst_stride;
    const char* from = src + row * outer.src_stride;
    for (int64_t i = 0; i < count; ++i) {
      store(to + i * kWidth, load<Word<kWidth>>(from + i * kStep * kWidth));
    }
  }
}

void copy_runs(char* dst, const char* src, Axis outer, Axis inner, int64_t run) {
  if (inner.dst_stride == run && inner.size * run >= kVectorBytes) {
    bool packed = false;
    with_constant<1, 2, 4, 8>(run, [&](auto width) {
      packed = inner.src_stride % width == 0 &&
               with_constant<0, 2, 3, 4>(inner.src_stride / width, [&](auto step) {
                 pack_elements<decltype(width)::value, step>(dst, src, outer, inner.size);
               });
    });
    if (packed) return;
  }
  with_mover(run, [=](auto move) {
    // Local copies: a store through char* could otherwise have changed what was captured.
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
