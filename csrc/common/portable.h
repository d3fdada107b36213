// EXT_PORTABLE, which marks a function that both host and device code call, and a few such helpers.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

// These functions are always inlined. Otherwise the linker could pick an out-of-line copy that was
// compiled for AVX-512, and call it on a CPU without AVX-512. EXT_INLINED does the same for
// lambdas.
#define EXT_INLINED __attribute__((always_inline))
#ifdef __CUDACC__
#define EXT_PORTABLE __host__ __device__ __forceinline__
#else
#define EXT_PORTABLE inline EXT_INLINED
#endif

namespace ext {

// Uses memcpy on the host, because a CPU tensor's data may be misaligned. A GPU tensor's data is
// always aligned to its dtype.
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

// Like std::min, but callable from device code, and always inlined.
template <class A, class B>
EXT_PORTABLE constexpr std::common_type_t<A, B> lesser(A a, B b) {
  return a < b ? a : b;
}

EXT_PORTABLE constexpr int64_t divide_up(int64_t count, int64_t divisor) {
  return (count + divisor - 1) / divisor;
}

}  // namespace ext
