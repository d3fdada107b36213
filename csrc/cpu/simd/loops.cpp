// Compiled once for each instruction set, which EXT_ISA names. Each header defines its table of
// loops for that set; see cpu/isa.h. Everything else in the headers has internal linkage, so that
// the linker cannot mix up the builds.
#include "cpu/simd/cat.h"
#include "cpu/simd/copy.h"
#include "cpu/simd/gather.h"
#include "cpu/simd/gather_sum.h"
#include "cpu/simd/mask.h"
#include "cpu/simd/padding.h"
#include "cpu/simd/range.h"
#include "cpu/simd/ranges.h"
#include "cpu/simd/route.h"
#include "cpu/simd/shard.h"

namespace ext::cpu {

const LoopTarget LoopTarget::EXT_ISA = {kIsaName, kVectorBytes, kHasByteShuffle};

}  // namespace ext::cpu
