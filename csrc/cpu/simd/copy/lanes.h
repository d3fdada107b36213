// Loads, shuffles and extracts the 16-byte lanes of an AVX2 or AVX-512 vector.
#pragma once

#ifdef __AVX2__
// GCC 12 warns about the undefined vectors inside its own AVX-512 intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

#include "cpu/simd/vector.h"

namespace ext::cpu {
namespace {

#ifdef __AVX512BW__
using Lanes = __m512i;

EXT_PORTABLE Lanes pick_bytes(Lanes lanes, __m128i mask) {
  return _mm512_shuffle_epi8(lanes, _mm512_broadcast_i32x4(mask));
}

EXT_PORTABLE Lanes load_lanes(const char* address, int64_t stride) {
  Lanes lanes = _mm512_castsi128_si512(load_element<__m128i>(address));
  lanes = _mm512_inserti32x4(lanes, load_element<__m128i>(address + stride), 1);
  lanes = _mm512_inserti32x4(lanes, load_element<__m128i>(address + 2 * stride), 2);
  return _mm512_inserti32x4(lanes, load_element<__m128i>(address + 3 * stride), 3);
}

template <int kLane>
EXT_PORTABLE __m128i lane_of(Lanes lanes) {
  return _mm512_extracti32x4_epi32(lanes, kLane);
}
#elif defined(__AVX2__)
using Lanes = __m256i;

EXT_PORTABLE Lanes pick_bytes(Lanes lanes, __m128i mask) {
  return _mm256_shuffle_epi8(lanes, _mm256_broadcastsi128_si256(mask));
}

EXT_PORTABLE Lanes load_lanes(const char* address, int64_t stride) {
  return _mm256_set_m128i(load_element<__m128i>(address + stride), load_element<__m128i>(address));
}

template <int kLane>
EXT_PORTABLE __m128i lane_of(Lanes lanes) {
  return _mm256_extracti128_si256(lanes, kLane);
}
#endif

}  // namespace
}  // namespace ext::cpu
