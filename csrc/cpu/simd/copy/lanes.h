// Loads, shuffles and extracts the 16-byte lanes of a vector. AVX-512 has four lanes, AVX2 two, and
// NEON one.
#pragma once

#if defined(__AVX2__) && defined(__clang__)
#include <immintrin.h>
#elif defined(__AVX2__)
// GCC 12 warns about the undefined vectors inside its own AVX-512 intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "cpu/simd/vector.h"

// x86's baseline has no shuffle of bytes by a mask.
#if defined(__AVX2__) || defined(__aarch64__)
#define EXT_HAS_BYTE_SHUFFLE
#endif

namespace ext::cpu {
namespace {

#ifdef EXT_HAS_BYTE_SHUFFLE
constexpr bool kHasByteShuffle = true;
#else
constexpr bool kHasByteShuffle = false;
#endif

// Byte i of each lane of pick_bytes(lanes, mask) is that lane's byte mask[i], which is below 16, or
// zero for a mask of 0xFF.
#ifdef __AVX512BW__
using Lane = __m128i;
using Lanes = __m512i;

EXT_PORTABLE Lanes pick_bytes(Lanes lanes, Lane mask) {
  return _mm512_shuffle_epi8(lanes, _mm512_broadcast_i32x4(mask));
}

EXT_PORTABLE Lanes load_lanes(const char* address, int64_t stride) {
  Lanes lanes = _mm512_castsi128_si512(load_element<Lane>(address));
  lanes = _mm512_inserti32x4(lanes, load_element<Lane>(address + stride), 1);
  lanes = _mm512_inserti32x4(lanes, load_element<Lane>(address + 2 * stride), 2);
  return _mm512_inserti32x4(lanes, load_element<Lane>(address + 3 * stride), 3);
}

template <int kLane>
EXT_PORTABLE Lane lane_of(Lanes lanes) {
  return _mm512_extracti32x4_epi32(lanes, kLane);
}
#elif defined(__AVX2__)
using Lane = __m128i;
using Lanes = __m256i;

EXT_PORTABLE Lanes pick_bytes(Lanes lanes, Lane mask) {
  return _mm256_shuffle_epi8(lanes, _mm256_broadcastsi128_si256(mask));
}

EXT_PORTABLE Lanes load_lanes(const char* address, int64_t stride) {
  return _mm256_set_m128i(load_element<Lane>(address + stride), load_element<Lane>(address));
}

template <int kLane>
EXT_PORTABLE Lane lane_of(Lanes lanes) {
  return _mm256_extracti128_si256(lanes, kLane);
}
#elif defined(__aarch64__)
using Lane = uint8x16_t;
using Lanes = Lane;

EXT_PORTABLE Lanes pick_bytes(Lanes lanes, Lane mask) {
  return vqtbl1q_u8(lanes, mask);
}

EXT_PORTABLE Lanes load_lanes(const char* address, int64_t /*stride*/) {
  return load_element<Lane>(address);
}

template <int kLane>
EXT_PORTABLE Lane lane_of(Lanes lanes) {
  return lanes;
}

// Byte i of the result is byte picks[i] of all of `lanes`. One instruction searches up to four.
template <int kCount>
EXT_PORTABLE Lane pick_bytes_among(const Lane (&lanes)[kCount], Lane picks) {
  Lane picked = {};
  unrolled<divide_up(kCount, 4)>([&](auto group) EXT_INLINED {
    constexpr int kFirst = 4 * group, kLeft = kCount - kFirst;
    const Lane* const from = lanes + kFirst;
    const Lane at = picks - static_cast<uint8_t>(kFirst * kLaneBytes);
    if constexpr (kLeft == 1) picked = vqtbx1q_u8(picked, from[0], at);
    if constexpr (kLeft == 2) picked = vqtbx2q_u8(picked, (uint8x16x2_t{from[0], from[1]}), at);
    if constexpr (kLeft == 3)
      picked = vqtbx3q_u8(picked, (uint8x16x3_t{from[0], from[1], from[2]}), at);
    if constexpr (kLeft >= 4)
      picked = vqtbx4q_u8(picked, (uint8x16x4_t{from[0], from[1], from[2], from[3]}), at);
  });
  return picked;
}
#endif

// Byte i of the result is byte picks[i], which is below 32, of `low` followed by `high`.
#if defined(__AVX2__)
EXT_PORTABLE Lane pick_bytes_of_two(Lane low, Lane high, Lane picks) {
  const Lane is_high = _mm_cmpgt_epi8(picks, _mm_set1_epi8(kLaneBytes - 1));
  return _mm_blendv_epi8(_mm_shuffle_epi8(low, picks), _mm_shuffle_epi8(high, picks), is_high);
}
#elif defined(__aarch64__)
EXT_PORTABLE Lane pick_bytes_of_two(Lane low, Lane high, Lane picks) {
  return vqtbl2q_u8((uint8x16x2_t{low, high}), picks);
}
#endif

}  // namespace
}  // namespace ext::cpu
