// Aligned accesses of up to 16 bytes.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "common/portable.h"

namespace ext::cuda {

inline constexpr int kVectorBytes = 16;

template <int kBytes>
using Word = std::conditional_t<
    kBytes == 1, uint8_t,
    std::conditional_t<
        kBytes == 2, uint16_t,
        std::conditional_t<kBytes == 4, uint32_t, std::conditional_t<kBytes == 8, uint2, uint4>>>>;

// Adjacent elements that move in one access.
template <class Element, int kCount = kVectorBytes / sizeof(Element)>
struct alignas(sizeof(Element) * kCount) Vector {
  static constexpr int kLanes = kCount;
  Element lanes[kCount];
};

// load and store tell the compiler that the address is in global memory. It cannot infer that for a
// pointer read from a table, and would emit a generic load or store.
template <class T>
__device__ __forceinline__ T load(const void* address) {
  __builtin_assume(__isGlobal(address));
  const Word<sizeof(T)> word = *static_cast<const Word<sizeof(T)>*>(address);
  T value;
  std::memcpy(&value, &word, sizeof(T));
  return value;
}

template <class T>
__device__ __forceinline__ void store(void* address, T value) {
  __builtin_assume(__isGlobal(address));
  Word<sizeof(T)> word;
  std::memcpy(&word, &value, sizeof(T));
  *static_cast<Word<sizeof(T)>*>(address) = word;
}

EXT_PORTABLE uintptr_t address_bits(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

// The widest access, in bytes, that divides every address, stride and length that was ORed into
// `bits`.
inline int widest_access(uint64_t bits) {
  return 1 << __builtin_ctzll(bits | kVectorBytes);
}

// Turns an access size into a compile-time constant: calls `visit` with a std::integral_constant of
// the largest power of two that exceeds neither `bytes` nor kMaxBytes.
template <int kMaxBytes, class Visit>
void with_access(int bytes, const Visit& visit) {
  if constexpr (kMaxBytes > 1) {
    if (bytes < kMaxBytes) return with_access<kMaxBytes / 2>(bytes, visit);
  }
  visit(std::integral_constant<int, kMaxBytes>{});
}

}  // namespace ext::cuda
