// Weaves (interleaves) a few parts, element by element, with a whole that has no gaps between its
// rows. Each step loads one vector from each part, shuffles them, and stores as many vectors, or
// the reverse:
//
//     parts   r0 r1 r2 r3 | g0 g1 g2 g3 | b0 b1 b2 b3
//     whole   r0 g0 b0 r1 | g1 b1 r2 g2 | b2 r3 g3 b3
//
// weave_unrolled leaves the shuffles for 2 to 4 parts to the compiler. weave_lanes handles up to 15
// parts of 1-byte or 2-byte elements, with byte shuffles whose masks are computed at compile time.
#pragma once

#include "cpu/copy/loops.h"
#include "cpu/simd/copy/lanes.h"
#include "cpu/simd/copy/runs.h"

namespace ext::cpu {
namespace {

#ifdef __clang__

// A kSource for pick_items. It says where item kFirst + i of the whole lies among kCount
// concatenated parts of kRows items each.
template <int kFirst, int kCount, int kRows>
constexpr int woven(int i) {
  return (kFirst + i) % kCount * kRows + (kFirst + i) / kCount;
}

// If the last vector would not be full, it is moved back to overlap earlier rows, which must exist.
template <bool kToWhole, int kWidth, int kCount>
EXT_PORTABLE void weave_few(char* whole, char* const (&parts)[kCount], int64_t first,
                            int64_t rows) {
  constexpr int kRows = kMovedBytes / kWidth;
  for (int64_t next = 0; next < rows; next += kRows) {
    const int64_t offset = (first + lesser(next, rows - kRows)) * kWidth;
    const auto address = [&](bool in_whole, int k) EXT_INLINED {
      return in_whole ? whole + offset * kCount + k * kMovedBytes : parts[k] + offset;
    };
    Moved in[kCount];
    for (int k = 0; k < kCount; ++k) in[k] = load_element<Moved>(address(!kToWhole, k));
    unrolled<kCount>([&](auto k) EXT_INLINED {
      constexpr auto kSource = kToWhole ? woven<k * kRows, kCount, kRows> : stepping<k, kCount>;
      store(address(kToWhole, k), pick_items<kWidth, kSource>(in));
    });
  }
}

#else

// With a constant count, GCC turns this loop into shuffles, or Arm's st2 to st4.
template <bool kToWhole, int kWidth, int kCount>
EXT_PORTABLE void weave_few(char* whole, char* const (&parts)[kCount], int64_t first,
                            int64_t rows) {
#pragma GCC ivdep
  for (int64_t i = 0; i < rows; ++i) {
#pragma GCC unroll 4
    for (int k = 0; k < kCount; ++k) {
      char* in_part = parts[k] + (first + i) * kWidth;
      char* in_whole = whole + ((first + i) * kCount + k) * kWidth;
      move_bytes<kWidth>(kToWhole ? in_whole : in_part, kToWhole ? in_part : in_whole);
    }
  }
}

#endif

// Each part must be at least one vector long.
template <bool kToWhole, int kWidth, int kCount>
void weave_unrolled(const Weave weave) {
  char* parts[kCount];
  for (int k = 0; k < kCount; ++k) parts[k] = weave.parts[k] + weave.part_offset;
  constexpr int kStepBytes = 2 * kCacheLine, kRows = kStepBytes / kWidth;
  int64_t row = 0;
  for (; row + kRows <= weave.rows; row += kRows) {
    for (char* part : parts) prefetch(part + row * kWidth, kPrefetchDistance, kStepBytes);
    prefetch(weave.whole + row * kWidth * kCount, 2 * kPrefetchDistance, kStepBytes * kCount);
    weave_few<kToWhole, kWidth>(weave.whole, parts, row, kRows);
  }
  weave_few<kToWhole, kWidth>(weave.whole, parts, row, weave.rows - row);
}

#ifdef EXT_HAS_BYTE_SHUFFLE

// The shuffle masks that turn one lane from each of kCount parts into kCount lanes of the whole, or
// the reverse. bytes[to][from] picks the bytes that input lane `from` gives to output lane `to`,
// and zeroes the rest. sources[to] is the form for Arm: one mask that indexes the bytes of all
// input lanes.
template <bool kToWhole, int kWidth, int kCount>
struct LaneMasks {
  alignas(kLaneBytes) int8_t bytes[kCount][kCount][kLaneBytes];
  alignas(kLaneBytes) uint8_t sources[kCount][kLaneBytes];

  constexpr LaneMasks() : bytes(), sources() {
    for (auto& to : bytes) {
      for (auto& from : to) {
        for (int8_t& byte : from) byte = -1;
      }
    }
    for (int in_whole = 0; in_whole < kCount * kLaneBytes; ++in_whole) {
      const int element = in_whole / kWidth;
      const int part = element % kCount;
      const int in_part = element / kCount * kWidth + in_whole % kWidth;
      if (kToWhole) {
        bytes[in_whole / kLaneBytes][part][in_whole % kLaneBytes] = in_part;
        sources[in_whole / kLaneBytes][in_whole % kLaneBytes] = part * kLaneBytes + in_part;
      } else {
        bytes[part][in_whole / kLaneBytes][in_part] = in_whole % kLaneBytes;
        sources[part][in_part] = in_whole;
      }
    }
  }

  EXT_INLINED Lanes make_lane(int to, const Lanes (&in)[kCount]) const {
#ifdef __aarch64__
    return pick_bytes_among(in, vld1q_u8(sources[to]));
#else
    Lanes picked = {};
#pragma GCC unroll 16
    for (int from = 0; from < kCount; ++from) {
      const char* mask = reinterpret_cast<const char*>(bytes[to][from]);
      picked |= pick_bytes(in[from], load_element<Lane>(mask));
    }
    return picked;
#endif
  }
};

// For rows shorter than a lane, which are too short for the squares of transpose.h. Each part must
// be at least one vector long.
template <bool kToWhole, int kWidth, int kCount>
void weave_lanes(const Weave weave) {
  static constexpr LaneMasks<kToWhole, kWidth, kCount> kMasks;
  constexpr int kLaneStride = kCount * kLaneBytes;
  const int64_t part_bytes = weave.rows * kWidth;
  for (int64_t next = 0; next < part_bytes; next += kVectorBytes) {
    const int64_t offset = lesser(next, part_bytes - kVectorBytes);
    char* const whole = weave.whole + offset * kCount;
    const auto in_part = [&](int k) { return weave.parts[k] + weave.part_offset + offset; };

    Lanes in[kCount], out[kCount];
#pragma GCC unroll 16
    for (int k = 0; k < kCount; ++k) {
      in[k] = kToWhole ? load_element<Lanes>(in_part(k))
                       : load_lanes(whole + k * kLaneBytes, kLaneStride);
    }
#pragma GCC unroll 4
    for (int to = 0; to < kCount; ++to) {
      out[to] = kMasks.make_lane(to, in);
      if (!kToWhole) store(in_part(to), out[to]);
    }
    if constexpr (kToWhole) {
      unrolled<kVectorBytes / kLaneBytes>([&](auto lane) EXT_INLINED {
#pragma GCC unroll 16
        for (int k = 0; k < kCount; ++k) {
          store(whole + lane * kLaneStride + k * kLaneBytes, lane_of<lane>(out[k]));
        }
      });
    }
  }
}

// Compiles weave_lanes for each count that choose_weave_loop can send to it.
template <bool kToWhole>
void weave_lanes_of_any_count(const Weave& weave) {
  if (weave.run == 1) {
    with_constant<3, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15>(
        weave.count, [&](auto count) { weave_lanes<kToWhole, 1, count>(weave); });
  } else {
    with_constant<3, 5, 6, 7>(weave.count,
                              [&](auto count) { weave_lanes<kToWhole, 2, count>(weave); });
  }
}

#endif  // EXT_HAS_BYTE_SHUFFLE

}  // namespace
}  // namespace ext::cpu
