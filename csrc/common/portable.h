// Marks arithmetic that host and device share.
#pragma once

// Forced inline: an out-of-line copy built for AVX-512 must never be linked into baseline code.
#ifdef __CUDACC__
#define EXT_PORTABLE __host__ __device__ __forceinline__
#else
#define EXT_PORTABLE inline __attribute__((always_inline))
#endif
