// The copy engine's table of loops.
#pragma once

#include "cpu/copy/loops.h"
#include "cpu/simd/copy/cast.h"
#include "cpu/simd/copy/non_temporal.h"
#include "cpu/simd/copy/runs.h"
#include "cpu/simd/copy/weave.h"

namespace ext::cpu {

const CopyLoops CopyLoops::EXT_ISA = {
    .weave_to_whole = run_weave<true>,
    .weave_to_parts = run_weave<false>,
    .copy_runs = cpu::copy_runs,
    .pack_runs = cpu::pack_runs,
    .stream_runs = cpu::stream_runs,
    .copy_non_temporal = cpu::copy_non_temporal,
    .copy_listed = cpu::copy_listed,
    .repeat_runs = cpu::repeat_runs,
    .transpose_matrix = cpu::transpose_matrix,
    .find_cast = cpu::find_cast,
};

}  // namespace ext::cpu
