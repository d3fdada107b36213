// The vector loops of array_gather and array_scatter, which copy runs at offsets that were computed
// from the index. cpu/gather_runs.cpp and cpu/gather_pattern.cpp compute those, and pick the loop.
#pragma once

#include <limits>

#include "cpu/gather.h"
#include "cpu/simd/copy/lanes.h"
#include "cpu/simd/copy/runs.h"

namespace ext::cpu {
namespace {

// The sign of `slot | (last - slot)` says whether a slot is out of range. Unlike a comparison of
// 64-bit numbers, that has vector instructions on every processor.
template <class Index>
bool are_slots_of(Integers index, int64_t count, int64_t slots) {
  using Bits = std::make_unsigned_t<Index>;
  constexpr int64_t kMostIndex = std::numeric_limits<Index>::max();
  const Bits last = lesser(slots - 1, kMostIndex);
  Bits signs = 0;
  const auto scan = [&](int64_t step) EXT_INLINED {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
      const Bits slot = load_element<Index>(index.data + i * step);
      signs |= slot | (last - slot);
    }
  };
  index.stride == sizeof(Index) ? scan(sizeof(Index)) : scan(index.stride);
  return static_cast<Index>(signs) >= 0;
}

bool are_slots(Integers index, int64_t count, int64_t slots) {
  return (index.is_int32 ? are_slots_of<int32_t> : are_slots_of<int64_t>)(index, count, slots);
}

// Copies the listed runs a cache line at a time. The hardware cannot predict where the next run
// lies, so both sides are prefetched kRunsPrefetchDistance bytes ahead, following the list.
void stream_lines(char* dst, const char* src, const RunOffsets* list, int64_t count, int64_t run) {
  const int64_t last = run - kCacheLine;
  const int64_t within = lesser(run, kRunsPrefetchDistance), turns = kRunsPrefetchDistance / within;
  for (int64_t i = 0; i < count; ++i) {
    const RunOffsets now = list[i], later = list[lesser(i + turns, count - 1)];
    char* const to = dst + now.dst;
    const char* const from = src + now.src;
    const auto move_line = [&](int64_t at, RunOffsets ahead) EXT_INLINED {
      prefetch(from + at, ahead.src);
      prefetch(to + at, ahead.dst);
      move_bytes<kCacheLine>(to + at, from + at);
    };
    // From `turn` on, the bytes to prefetch lie in the later run.
    const int64_t turn = run - within;
    const RunOffsets across{later.dst - now.dst - turn, later.src - now.src - turn};
    int64_t at = 0;
    for (; at < lesser(turn, last); at += kCacheLine) move_line(at, {within, within});
    for (; at < last; at += kCacheLine) move_line(at, across);
    move_line(last, {across.dst + kCacheLine - 1, across.src + kCacheLine - 1});
  }
}

// Fills each vector with scalar loads, because gather instructions are slower on many processors.
template <int kWidth>
void pack_words_of(char* dst, const char* src, Axis steps, const uint32_t* offsets, int64_t count) {
  constexpr int kWords = kLaneBytes / kWidth;
  for (int64_t step = 0; step < steps.size; ++step) {
    char* const to = dst + step * steps.dst_stride;
    const char* const from = src + step * steps.src_stride;
    const auto word = [&](int64_t i)
                          EXT_INLINED { return load_element<Word<kWidth>>(from + offsets[i]); };
    int64_t i = 0;
#pragma GCC unroll 2
    for (; i + kWords <= count; i += kWords) {
      [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) EXT_INLINED {
        store(to + i * kWidth, Vector<Word<kWidth>, kLaneBytes>{word(i + kIndex)...});
      }(std::make_integer_sequence<int, kWords>{});
    }
    for (; i < count; ++i) store(to + i * kWidth, word(i));
  }
}

void pack_words(char* dst, const char* src, Axis steps, const uint32_t* offsets, int64_t count,
                int64_t width) {
  with_constant<1, 2, 4, 8>(
      width, [&](auto bytes) { pack_words_of<bytes>(dst, src, steps, offsets, count); });
}

#ifdef EXT_HAS_BYTE_SHUFFLE

void shuffle_window(char* dst, const char* src, Axis steps, const uint8_t* picks) {
  const char* const bytes = reinterpret_cast<const char*>(picks);
  const Lane first = load_element<Lane>(bytes), second = load_element<Lane>(bytes + kLaneBytes);
  for (int64_t step = 0; step < steps.size; ++step) {
    const char* const from = src + step * steps.src_stride;
    const Lane low = load_element<Lane>(from), high = load_element<Lane>(from + kLaneBytes);
    char* const to = dst + step * steps.dst_stride;
    store(to, pick_bytes_of_two(low, high, first));
    if (steps.dst_stride > kLaneBytes) store(to + kLaneBytes, pick_bytes_of_two(low, high, second));
  }
}

#else

constexpr std::nullptr_t shuffle_window = nullptr;

#endif

}  // namespace

const GatherLoops GatherLoops::EXT_ISA = {cpu::are_slots, cpu::stream_lines, cpu::pack_words,
                                          cpu::shuffle_window};

}  // namespace ext::cpu
