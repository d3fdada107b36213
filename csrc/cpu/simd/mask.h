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
    for (uint64_t bits = bits_of_block(mask + at); bits != 0 && next < full; bits &= bits - 1) {
      *next++ = at + std::countr_zero(bits);
    }
  }
  for (; at < plan.end && next < full; ++at) {
    if (mask[at] != 0) *next++ = at;
  }
  while (next < full) *next++ = plan.end - 1;  // another thread has changed the mask
  split_numbers(plan);
}

template <class Element>
void fill_elements(char* data, int64_t stride, const char* mask, int64_t mask_stride, int64_t count,
                   Element fill) {
  constexpr int64_t kWidth = sizeof(Element);
  // A block with fewer true elements than this is quicker to fill one by one than by vectors.
  constexpr int kMinBitsToSelect = 2 * kWidth;
  int64_t at = 0;
  if (mask_stride == 0) {
    if (*mask == 0) return;
    for (; stride == kWidth && at < count; ++at) store(data + at * kWidth, fill);
  }
  for (; mask_stride == 1 && count - at >= kMaskBlock; at += kMaskBlock) {
    uint64_t bits = bits_of_block(mask + at);
    if constexpr (kWidth <= 8) {
      if (stride == kWidth && std::popcount(bits) >= kMinBitsToSelect) {
        char* __restrict const block = data + at * kWidth;
        const char* __restrict const flags = mask + at;
        for (int i = 0; i < kMaskBlock; ++i) {
          const Element kept = -static_cast<Element>(flags[i] == 0);
          const Element old = load_element<Element>(block + i * kWidth);
          store<Element>(block + i * kWidth, (old & kept) | (fill & ~kept));
        }
        continue;
      }
    }
    for (; bits != 0; bits &= bits - 1) store(data + (at + std::countr_zero(bits)) * stride, fill);
  }
  // A branch on the mask would often be mispredicted.
  Element discarded;
  for (; at < count; ++at) {
    char* const targets[] = {reinterpret_cast<char*>(&discarded), data + at * stride};
    store(targets[mask[at * mask_stride] != 0], fill);
  }
}

void fill_masked(char* data, int64_t stride, const char* mask, int64_t mask_stride, int64_t count,
                 int64_t width, const Fill& fill) {
  with_constant<1, 2, 4, 8, 16>(width, [&](auto bytes) {
    using Element = std::conditional_t<bytes == 16, Vector<uint64_t, 16>, Word<bytes>>;
    fill_elements(data, stride, mask, mask_stride, count, load_element<Element>(fill.bytes));
  });
}

}  // namespace

const MaskLoops MaskLoops::EXT_ISA = {count_true_bytes, list_true_bytes, fill_masked};

}  // namespace ext::cpu
