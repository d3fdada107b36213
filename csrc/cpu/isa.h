// Picks the instruction set that the serial loops run with.
//
// simd/loops.cpp is compiled once for each instruction set. A family lists its loops in a table of
// its own: a struct of function pointers, with a static member for each set, like LoopTarget below.
// simd/<family>.h defines the member named EXT_ISA, and cpu/<family>.cpp calls loops<Table>().
#pragma once

#include <cstdint>

#include "common/export.h"

// Defining EXT_BASELINE_ONLY lets a program link without the wider builds of simd/loops.cpp.
#if defined(__x86_64__) && !defined(EXT_BASELINE_ONLY)
#define EXT_HAS_AVX_LOOPS
#endif

namespace ext::cpu {

inline constexpr int kCacheLine = 64;

// The size of a baseline vector, and of one lane of a wider vector. Shuffles are cheap within a
// lane, and slower across lanes.
inline constexpr int kLaneBytes = 16;

enum class Isa { kBaseline, kAvx2, kAvx512 };

// The widest instruction set that both the processor and ATEN_CPU_CAPABILITY allow.
Isa detect_isa();

// The name of the instruction set that the loops in use were compiled for.
EXT_EXPORT const char* isa_name();

// The table that describes what the loops were compiled for.
struct LoopTarget {
  const char* isa;
  int vector_bytes;
  bool has_byte_shuffle;

  static const LoopTarget baseline, avx2, avx512;
};

// Returns the version of `Table` that was compiled for detect_isa().
template <class Table = LoopTarget>
const Table& loops() {
#ifdef EXT_HAS_AVX_LOOPS
  static constexpr const Table* kByIsa[] = {&Table::baseline, &Table::avx2, &Table::avx512};
  static const Table& chosen = *kByIsa[static_cast<int>(detect_isa())];
  return chosen;
#else
  return Table::baseline;
#endif
}

}  // namespace ext::cpu
