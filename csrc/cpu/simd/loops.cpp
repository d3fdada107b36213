// Compiled once per instruction set. All that it includes from this folder has internal linkage,
// so the builds cannot be mixed up by the linker.
#include "cpu/isa.h"
#include "cpu/simd/cast.h"
#include "cpu/simd/range.h"
#include "cpu/simd/ranges.h"
#include "cpu/simd/runs.h"
#include "cpu/simd/shard.h"
#include "cpu/simd/weave.h"

#ifndef EXT_ISA
#define EXT_ISA baseline
#endif

namespace ext::cpu::EXT_ISA {

const Loops kLoops = {kIsaName,    weave<true>, weave<false>, copy_runs, stream_runs, copy_listed,
                      repeat_runs, find_cast,   fill_range,   scan_rows, fill_rows,   shard_ids};

}  // namespace ext::cpu::EXT_ISA
