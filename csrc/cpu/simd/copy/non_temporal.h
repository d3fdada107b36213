// The copy loop with non-temporal stores; cpu/copy/non_temporal.h says what they are for.
#pragma once

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "cpu/simd/copy/runs.h"

namespace ext::cpu {
namespace {

EXT_PORTABLE void move_line_non_temporal(char* dst, const char* src) {
  for (int i = 0; i < kCacheLine; i += kMovedBytes) {
#if defined(__AVX2__)
    _mm256_stream_si256(reinterpret_cast<__m256i*>(dst + i), load_element<__m256i>(src + i));
#elif defined(__x86_64__)
    _mm_stream_si128(reinterpret_cast<__m128i*>(dst + i), load_element<__m128i>(src + i));
#else
    move_bytes<kMovedBytes>(dst + i, src + i);
#endif
  }
}

// The partial cache lines at either end get ordinary stores.
void copy_non_temporal(char* dst, const char* src, int64_t bytes) {
  const int64_t to_line = -reinterpret_cast<uintptr_t>(dst) % kCacheLine;
  int64_t at = lesser(bytes, to_line);
  if (at > 0) std::memcpy(dst, src, at);
  for (; at + kCacheLine <= bytes; at += kCacheLine) {
    prefetch(src + at, kRunsPrefetchDistance);
    move_line_non_temporal(dst + at, src + at);
  }
  if (at < bytes) std::memcpy(dst + at, src + at, bytes - at);
}

}  // namespace
}  // namespace ext::cpu
