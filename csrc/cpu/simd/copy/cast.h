// Promotes contiguous elements to another dtype, with the same bits as Tensor.to gives on the CPU.
// There is one loop for each pair of types that promotes, and find_cast looks it up in a table. The
// conversions use masks in place of branches, so that the compiler vectorises those loops.
#pragma once

#include <tuple>

#include "common/range_element.h"
#include "cpu/copy/loops.h"
#include "cpu/simd/copy/lanes.h"

namespace ext::cpu {
namespace {

enum class BoolByte : uint8_t {};

template <class Real>
struct Complex {
  using Component = Real;
  Component real, imaginary;
};

// In the order of ElementType.
using ElementTypes = std::tuple<BoolByte, uint8_t, int8_t, int16_t, int32_t, int64_t, HalfBits,
                                BFloat16Bits, float, double, Complex<float>, Complex<double>>;

// A NaN becomes quiet, as in the processor's own conversion.
EXT_PORTABLE float widen(HalfBits value) {
#ifdef __aarch64__
  // Compilers vectorise Arm's instruction for this, though GCC does not for float to half.
  return bits_as<__fp16>(value);
#else
  constexpr uint32_t kRebias = (127 - 15) << 23, kInfinity = 31 << 23, kQuiet = 1 << 22;
  const uint32_t bits = static_cast<uint16_t>(value);
  const uint32_t magnitude = (bits & 0x7FFF) << 13;
  const uint32_t is_special = -static_cast<uint32_t>(magnitude >= kInfinity);
  const uint32_t is_nan = -static_cast<uint32_t>(magnitude > kInfinity);
  const uint32_t is_subnormal = -static_cast<uint32_t>(magnitude < 1 << 23);
  const uint32_t normal = (magnitude + kRebias + (kRebias & is_special)) | (kQuiet & is_nan);
  const uint32_t subnormal = bits_as<uint32_t>(static_cast<int32_t>(bits & 0x3FF) * 0x1p-24f);
  return bits_as<float>((bits & 0x8000) << 16 | (subnormal & is_subnormal) |
                        (normal & ~is_subnormal));
#endif
}

EXT_PORTABLE float widen(BFloat16Bits value) {
  return bits_as<float>(static_cast<uint32_t>(value) << 16);
}

// Gives 1 for any nonzero byte. With `!= 0`, GCC would pick 0.0 or 1.0 with a branch.
EXT_PORTABLE uint8_t widen(BoolByte value) {
  const uint8_t byte = static_cast<uint8_t>(value);
  return static_cast<uint8_t>(byte | -byte) >> 7;
}

template <class Number>
EXT_PORTABLE Number widen(Number value) {
  return value;
}

// Like round_to_half without its subnormal case, which no integer needs.
template <class Integer>
EXT_PORTABLE HalfBits integer_to_half(Integer value) {
  constexpr int32_t kRebias = (127 - 15) << 23, kInfinity = 31 << 10;
  const int32_t bits = bits_as<int32_t>(static_cast<float>(value));
  int32_t magnitude = (bits & 0x7FFFFFFF) - kRebias;
  if constexpr (sizeof(Integer) > 1) magnitude += 0xFFF + ((magnitude >> 13) & 1);
  magnitude = (magnitude & ~(magnitude >> 31)) >> 13;  // only zero was negative
  if constexpr (sizeof(Integer) > 2) magnitude = lesser(magnitude, kInfinity);
  return static_cast<HalfBits>(((bits >> 16) & 0x8000) | magnitude);
}

template <class To, class From>
EXT_PORTABLE To promote(From value) {
  if constexpr (std::is_same_v<From, BoolByte> && sizeof(To) == 2) {
    // Selects between 0 and the bit pattern of 1 by a mask, which avoids widening to 32 bits.
    return static_cast<To>(-widen(value) & static_cast<uint16_t>(cast_element<To>(1)));
  } else if constexpr (std::is_same_v<To, HalfBits>) {
    if constexpr (sizeof(From) == 8) {
      // Only AVX-512 converts int64 to float in vectors, so clamp to 2^16, which is infinity too.
      constexpr int64_t kLimit = 1 << 16;
      return integer_to_half<int32_t>(value > kLimit ? kLimit
                                                     : (value < -kLimit ? -kLimit : value));
    } else {
      return integer_to_half(value);
    }
  } else {
    return cast_element<To>(widen(value));
  }
}

template <class To, class From>
EXT_PORTABLE void cast_block(char* __restrict dst, const char* __restrict src, int64_t count) {
  int64_t i = 0;
#ifdef __F16C__
  if constexpr (std::is_same_v<From, HalfBits> && std::is_same_v<To, float>) {
    for (; i + 8 <= count; i += 8) {
      store(dst + i * sizeof(To), _mm256_cvtph_ps(load_element<__m128i>(src + i * sizeof(From))));
    }
  }
#endif
  for (; i < count; ++i) {
    const From value = load_element<From>(src + i * sizeof(From));
    if constexpr (requires { typename To::Component; }) {
      using Component = typename To::Component;
      store(dst + i * sizeof(To), promote<Component>(value));
      store(dst + i * sizeof(To) + sizeof(Component), Component{0});
    } else {
      store(dst + i * sizeof(To), promote<To>(value));
    }
  }
}

template <class To, class From>
void cast_run(char* dst, const char* src, int64_t count) {
  if constexpr (requires { typename From::Component; }) {
    cast_run<typename To::Component, typename From::Component>(dst, src, 2 * count);
  } else {
    constexpr int64_t kBlock = 128;  // elements between two rounds of prefetches
    for (int64_t at = 0; at < count; at += kBlock) {
      const int64_t block = lesser(kBlock, count - at);
      prefetch(src + at * sizeof(From), 2 * kPrefetchDistance, block * sizeof(From));
      prefetch(dst + at * sizeof(To), 2 * kPrefetchDistance, block * sizeof(To));
      cast_block<To, From>(dst + at * sizeof(To), src + at * sizeof(From), block);
    }
  }
}

constexpr int kElementTypes = std::tuple_size_v<ElementTypes>;

struct CastTable {
  CastLoop loops[kElementTypes][kElementTypes] = {};

  template <int... kPair>
  constexpr CastTable(std::integer_sequence<int, kPair...>) {
    (add<kPair / kElementTypes, kPair % kElementTypes>(), ...);
  }

  template <int kFrom, int kTo>
  constexpr void add() {
    if constexpr (promotes(ElementType{kFrom}, ElementType{kTo})) {
      loops[kFrom][kTo] = cast_run<std::tuple_element_t<kTo, ElementTypes>,
                                   std::tuple_element_t<kFrom, ElementTypes>>;
    }
  }
};

CastLoop find_cast(ElementType from, ElementType to) {
  static constexpr CastTable kTable(
      std::make_integer_sequence<int, kElementTypes * kElementTypes>{});
  return kTable.loops[static_cast<int>(from)][static_cast<int>(to)];
}

}  // namespace
}  // namespace ext::cpu
