// Loops over a mask, which read it 64 bytes at a time and turn those into the bits of one word. A
// word of zeros is skipped at once, and the true elements of any other are found by counting zeros.
#pragma once

#include <bit>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "cpu/mask.h"
#include "cpu/simd/vector.h"

namespace ext::cpu {
namespace {

constexpr int kMaskBlock = 64;

// Bit i says whether byte i is true.
EXT_PORTABLE uint64_t bits_of_block(const char* mask) {
  uint64_t bits = 0;
#ifdef __SSE2__
  for (int at = 0; at < kMaskBlock; at += kLaneBytes) {
    const __m128i is_false = _mm_cmpeq_epi8(load_element<__m128i>(mask + at), __m128i{});
    bits |= static_cast<uint64_t>(_mm_movemask_epi8(is_false)) << at;
  }
  return ~bits;
#else
  // The sum sets the top bit of each true byte, and the product collects those bits in one byte.
  constexpr uint64_t kLowBits = 0x7F7F7F7F7F7F7F7F, kCollector = 0x0002040810204081;
  for (int at = 0; at < kMaskBlock; at += 8) {
    const uint64_t word = load_element<uint64_t>(mask + at);
    bits |= ((((word & kLowBits) + kLowBits) | word) & ~kLowBits) * kCollector >> 56 << at;
  }
  return bits;
#endif
}

int64_t count_true_bytes(const char* mask, int64_t size) {
  // Sums of one byte fill the most lanes, and this many terms cannot overflow one.
  constexpr int64_t kTermsPerSum = 255, kBytes = lesser(kVectorBytes, 32);
  using Bytes = Vector<uint8_t, kBytes>;
  int64_t count = 0, at = 0;
  while (size - at >= kBytes) {
    Bytes sums = {};
    for (int64_t left = lesser((size - at) / kBytes, kTermsPerSum); left > 0;
         --left, at += kBytes) {
      sums -= reinterpret_cast<Bytes>(load_element<Bytes>(mask + at) != 0);
    }
    for (int lane = 0; lane < kBytes; ++lane) count += sums[lane];
  }
  for (; at < size; ++at) count += mask[at] != 0;
  return count;
}

// Turns the row-major numbers in the last row of `positions` into coordinates. They ascend, so most
// lie in the same line as the one before, and need no division.
void split_numbers(const NonzeroPlan& plan) {
  for (int d = plan.rank - 1; d > 0; --d) {
    int64_t* __restrict const inner = plan.positions + d * plan.stride;
    int64_t* __restrict const outer = inner - plan.stride;
    const int64_t size = plan.sizes[d], count = plan.count;
    for (int64_t i = 0, line = 0, line_start = 0; i < count; ++i) {
      if (inner[i] - line_start >= size) {
        line = inner[i] - line_start < 2 * size ? line + 1 : inner[i] / size;
        line_start = line * size;
      }
      outer[i] = line;
      inner[i] -= line_start;
    }
  }
}

void list_true_bytes(const NonzeroPlan& plan) {
  int64_t* next = plan.positions + (plan.rank - 1) * plan.stride;
  int64_t* const full = next + plan.count;
  const char* const mask = plan.mask;
  int64_t at = plan.begin;
  for (const int64_t end = plan.end; end - at >= kMaskBlock; at += kMaskBlock) {
    uint64_t bits = bits_of_block(mask + at);
#pragma GCC unroll 4
    for (int64_t left = lesser<int64_t>(std::popcount(bits), full - next); left > 0; --left) {
      *next++ = at + std::countr_zero(bits);
      bits &= bits - 1;
    }
  }
  for (; at < plan.end && next < full; ++at) {
    if (mask[at] != 0) *next++ = at;
  }
  while (next < full) *next++ = plan.end - 1;  // another thread has changed the mask
  split_numbers(plan);
}

// For 64 adjacent elements with adjacent bytes of the mask.
template <class Element>
EXT_PORTABLE void fill_block(char* __restrict data, const char* __restrict mask, Element fill) {
  constexpr int kWidth = sizeof(Element);
  // With fewer true elements than this, filling them one by one is quicker than selecting vectors.
  constexpr int kMinBitsToSelect = 2 * kWidth;
  uint64_t bits = bits_of_block(mask);
  if constexpr (kWidth <= 8) {
    if (std::popcount(bits) >= kMinBitsToSelect) {
      for (int i = 0; i < kMaskBlock; ++i) {
        const Element kept = -static_cast<Element>(mask[i] == 0);
        const Element old = load_element<Element>(data + i * kWidth);
        store<Element>(data + i * kWidth, (old & kept) | (fill & ~kept));
      }
      return;
    }
  }
  for (; bits != 0; bits &= bits - 1) store(data + std::countr_zero(bits) * kWidth, fill);
}

template <class Element>
void fill_elements(char* data, const char* mask, Axis outer, Axis inner, Element fill) {
  constexpr int64_t kWidth = sizeof(Element);
  const auto for_each_row = [&](const auto& visit) EXT_INLINED {
    for (int64_t row = 0; row < outer.size; ++row) {
      visit(data + row * outer.dst_stride, mask + row * outer.src_stride);
    }
  };
  if (inner.dst_stride == kWidth && inner.src_stride == 0) {
    for_each_row([&](char* row, const char* flag) EXT_INLINED {
      if (*flag == 0) return;
      for (int64_t i = 0; i < inner.size; ++i) store(row + i * kWidth, fill);
    });
  } else if (inner.dst_stride == kWidth && inner.src_stride == 1 && inner.size >= kMaskBlock) {
    // The last block overlaps the one before it.
    for_each_row([&](char* row, const char* flags) EXT_INLINED {
      for (int64_t next = 0; next < inner.size; next += kMaskBlock) {
        const int64_t at = lesser(next, inner.size - kMaskBlock);
        fill_block(row + at * kWidth, flags + at, fill);
      }
    });
  } else {
    for_each_row([&](char* element, const char* flag) EXT_INLINED {
#pragma GCC unroll 4
      for (int64_t left = inner.size; left > 0; --left) {
        if (*flag != 0) store(element, fill);
        element += inner.dst_stride;
        flag += inner.src_stride;
      }
    });
  }
}

void fill_masked(char* data, const char* mask, Axis outer, Axis inner, int64_t width,
                 const Fill& fill) {
  with_constant<1, 2, 4, 8, 16>(width, [&](auto bytes) {
    using Element = std::conditional_t<bytes == 16, Vector<uint64_t, 16>, Word<bytes>>;
    fill_elements(data, mask, outer, inner, load_element<Element>(fill.bytes));
  });
}

}  // namespace

const MaskLoops MaskLoops::EXT_ISA = {count_true_bytes, list_true_bytes, fill_masked};

}  // namespace ext::cpu
