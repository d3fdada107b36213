// Small helpers that host and device share, and the macro that marks such a function.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

// Forced inline: an out-of-line copy built for AVX-512 must never be linked into baseline code.
// EXT_INLINED does the same for a lambda.
#define EXT_INLINED __attribute__((always_inline))
#ifdef __CUDACC__
#define EXT_PORTABLE __host__ __device__ __forceinline__
#else
#define EXT_PORTABLE inline EXT_INLINED
#endif

namespace ext {

// A CPU tensor may start at any byte of a buffer; a GPU tensor is aligned to its dtype.
template <class T>
EXT_PORTABLE T load_element(const char* address) {
#ifdef __CUDA_ARCH__
  return *reinterpret_cast<const T*>(address);
#else
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
#endif
}

// std::min, for device code too, and always inlined.
template <class A, class B>
EXT_PORTABLE constexpr std::common_type_t<A, B> lesser(A a, B b) {
  return a < b ? a : b;
}

EXT_PORTABLE constexpr int64_t divide_up(int64_t count, int64_t divisor) {
  return (count + divisor - 1) / divisor;
}

}  // namespace ext
