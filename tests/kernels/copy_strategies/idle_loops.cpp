// Stands in for the vector loops, which are slow to compile, as those for VECTOR_BYTES and
// HAS_BYTE_SHUFFLE. They do nothing.
#include "cpu/copy/loops.h"

namespace ext::cpu {

constexpr auto kNothing = [](auto...) {};

const LoopTarget LoopTarget::baseline = {"idle", VECTOR_BYTES, HAS_BYTE_SHUFFLE};

const CopyLoops CopyLoops::baseline = {
    .weave_to_whole = [](const Weave&, WeaveChoice) {},
    .weave_to_parts = [](const Weave&, WeaveChoice) {},
    .copy_runs = kNothing,
    .pack_runs = kNothing,
    .stream_runs = kNothing,
    .copy_non_temporal = kNothing,
    .copy_listed = kNothing,
    .repeat_runs = kNothing,
    .transpose_matrix = kNothing,
    .find_cast = [](ElementType, ElementType) -> CastLoop { return kNothing; },
};

}  // namespace ext::cpu
