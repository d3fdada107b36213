// The compiler's own vector types, sized for the instruction set being built.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "common/portable.h"
#include "cpu/isa.h"

// The build defines it for the wider instruction sets.
#ifndef EXT_ISA
#define EXT_ISA baseline
#endif

namespace ext::cpu {
namespace {

#if defined(__AVX512BW__)
constexpr const char* kIsaName = "avx512";
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr const char* kIsaName = "avx2";
constexpr int kVectorBytes = 32;
#else
constexpr const char* kIsaName = "baseline";
constexpr int kVectorBytes = 16;
#endif

template <int kWidth>
using Word = std::conditional_t<
    kWidth == 1, uint8_t,
    std::conditional_t<kWidth == 2, uint16_t, std::conditional_t<kWidth == 4, uint32_t, uint64_t>>>;

template <class Element, int kBytes>
struct VectorOf {
  typedef Element type __attribute__((vector_size(kBytes)));
};

template <class Element, int kBytes>
using Vector = typename VectorOf<Element, kBytes>::type;

// Tensors may be views of any byte, so nothing assumes alignment.
template <class T>
EXT_PORTABLE void store(char* address, T value) {
  std::memcpy(address, &value, sizeof(T));
}

// How far ahead a loop prefetches in each sequential stream. The hardware prefetcher stops at every
// 4 KiB page; prefetching much further evicts lines before they are used.
constexpr int64_t kPrefetchDistance = 1024;

// Prefetches `bytes` from `address + ahead`, which may be past the buffer: a prefetch never faults.
EXT_PORTABLE void prefetch(const void* address, int64_t ahead, int bytes = kCacheLine) {
  for (int line = 0; line < bytes; line += kCacheLine) {
    __builtin_prefetch(
        reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(address) + ahead + line));
  }
}

// Calls body(i) for each i below kCount, with i a compile-time constant.
template <int kCount, class Body>
EXT_PORTABLE void unrolled(const Body& body) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) EXT_INLINED {
    (body(std::integral_constant<int, kIndex>{}), ...);
  }(std::make_integer_sequence<int, kCount>{});
}

// Calls visit(constant) and returns true if `value` is one of kChoices.
template <int... kChoices, class Visit>
EXT_PORTABLE bool with_constant(int64_t value, const Visit& visit) {
  return ((value == kChoices && (visit(std::integral_constant<int, kChoices>{}), true)) || ...);
}

// Interleaves items of kItem bytes from `a` and `b`, like x86's unpack instructions. Within each
// group of kGroup bytes it takes the low or the high half: a0 a1 a2 a3 and b0 b1 b2 b3 give a0 b0
// a1 b1, or a2 b2 a3 b3 if kHigh.
template <int kItem, int kGroup, bool kHigh, class Vec>
EXT_PORTABLE Vec zip(Vec a, Vec b) {
  using Element = Word<lesser(kItem, 8)>;
  using Elements = Vector<Element, sizeof(Vec)>;
  constexpr int kElements = sizeof(Vec) / sizeof(Element);
  constexpr auto source = [](int i) {
    constexpr int kPerItem = kItem / sizeof(Element), kPerGroup = kGroup / sizeof(Element);
    const int item = i % kPerGroup / kPerItem;
    return item % 2 * kElements + i / kPerGroup * kPerGroup + kHigh * kPerGroup / 2 +
           item / 2 * kPerItem + i % kPerItem;
  };
  return [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) EXT_INLINED {
    const auto first = reinterpret_cast<Elements>(a), second = reinterpret_cast<Elements>(b);
#ifdef __clang__
    return reinterpret_cast<Vec>(__builtin_shufflevector(first, second, source(kIndex)...));
#else  // GCC has that builtin only from version 12
    constexpr Elements kMask = {static_cast<Element>(source(kIndex))...};
    return reinterpret_cast<Vec>(__builtin_shuffle(first, second, kMask));
#endif
  }(std::make_integer_sequence<int, kElements>{});
}

#ifdef __clang__

// Item i of the result, of kItem bytes, is item kSource(i) of the concatenation of up to four
// vectors. GCC finds such shuffles in a plain loop, but clang often moves element by element.
template <int kItem, int (*kSource)(int), class Vec, int kCount>
EXT_PORTABLE Vec pick_items(const Vec (&vectors)[kCount]) {
  using Element = Word<lesser(kItem, 8)>;
  using Elements = Vector<Element, sizeof(Vec)>;
  constexpr int kElements = sizeof(Vec) / sizeof(Element), kPerItem = kItem / sizeof(Element);
  return [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) EXT_INLINED {
    const auto at = [&](int k) EXT_INLINED { return Elements(vectors[k % kCount]); };
    const auto low = __builtin_shufflevector(at(0), at(1), kIndex..., (kElements + kIndex)...);
    const auto high = __builtin_shufflevector(at(2), at(3), kIndex..., (kElements + kIndex)...);
    return Vec(__builtin_shufflevector(
        low, high, (kSource(kIndex / kPerItem) * kPerItem + kIndex % kPerItem)...));
  }(std::make_integer_sequence<int, kElements>{});
}

// A kSource for pick_items.
template <int kFirst, int kStep>
constexpr int stepping(int i) {
  return kFirst + i * kStep;
}

#endif

}  // namespace
}  // namespace ext::cpu
