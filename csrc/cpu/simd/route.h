// Turns contiguous ids into the sort keys of common/route_keys.h, and validates them in the same
// pass. A key needs a division by the shard size. Where valid ids fit in 32 bits, vectors do that
// by a multiplication and a shift; larger ids, and the last few, take a scalar loop.
#pragma once

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "cpu/route.h"
#include "cpu/simd/vector.h"

namespace ext::cpu {
namespace {

using KeyVector = Vector<uint64_t, kVectorBytes>;
using SignedKeyVector = Vector<int64_t, kVectorBytes>;

// Multiplies the low 32 bits of each element by `factor`. For a plain `*`, the compiler would emit
// three multiplications.
EXT_PORTABLE KeyVector times(KeyVector a, uint32_t factor) {
#if defined(__AVX512BW__)
  return KeyVector(_mm512_maskz_mul_epu32(0xFF, __m512i(a), _mm512_set1_epi64(factor)));
#elif defined(__AVX2__)
  return KeyVector(_mm256_mul_epu32(__m256i(a), _mm256_set1_epi64x(factor)));
#elif defined(__x86_64__)
  return KeyVector(_mm_mul_epu32(__m128i(a), _mm_set1_epi64x(factor)));
#elif defined(__aarch64__)
  return KeyVector(vmull_n_u32(vmovn_u64(uint64x2_t(a)), factor));
#else
  return (a & UINT32_MAX) * factor;
#endif
}

EXT_PORTABLE KeyVector quotients(KeyVector dividends, const Divisor<uint32_t>& divisor) {
  return ((times(dividends, divisor.magic) >> 32) + dividends) >> divisor.shift;
}

// Computes KeyRule::key of each id. Needs `plan.is_narrow`.
template <bool kUneven>
EXT_PORTABLE KeyVector keys_of(KeyVector ids, const KeyPlan& plan) {
  const KeyRule& rule = plan.rule;
  const KeyVector if_long = quotients(ids, plan.by_long_size);
  KeyVector keys = ids + times(if_long, rule.gap);
  if constexpr (kUneven) {
    const KeyVector rest = ids - rule.long_shards;
    const auto is_long = SignedKeyVector(if_long - rule.long_shards) < 0;
    keys = is_long ? keys - if_long : rest + times(quotients(rest, plan.by_size), rule.gap);
  }
  const auto has_no_owner = SignedKeyVector(ids | (rule.owned - 1 - ids)) < 0;
  return has_no_owner ? rule.first_key(rule.nshards) : keys;
}

// The plan is passed by value, so that the stores cannot alias it.
template <class Id, bool kUneven>
bool make_keys_of(uint64_t* keys, const char* ids, int64_t count, const KeyPlan plan) {
  constexpr int kLanes = kVectorBytes / sizeof(uint64_t);
  const uint64_t last_id = plan.index_num - 1;
  KeyVector lane_signs = {};  // the top bit is set by a negative id, or one too large
  int64_t i = 0;
  for (; plan.is_narrow && i + kLanes <= count; i += kLanes) {
    using Ids = Vector<Id, kLanes * sizeof(Id)>;
    const KeyVector given =
        __builtin_convertvector(load_element<Ids>(ids + i * sizeof(Id)), KeyVector);
    lane_signs |= given | (last_id - given);
    store(reinterpret_cast<char*>(keys + i), keys_of<kUneven>(given, plan));
  }
  uint64_t signs = 0;
  for (int lane = 0; lane < kLanes; ++lane) signs |= lane_signs[lane];
  for (; i < count; ++i) {
    const uint64_t id = load_element<Id>(ids + i * sizeof(Id));
    signs |= id | (last_id - id);
    keys[i] = plan.rule.key<kUneven>(id);
  }
  return static_cast<int64_t>(signs) >= 0;
}

bool make_keys(uint64_t* keys, const char* ids, int64_t count, const KeyPlan& plan) {
  const bool uneven = plan.rule.long_shards > 0;
  const auto of_int32 = uneven ? make_keys_of<int32_t, true> : make_keys_of<int32_t, false>;
  const auto of_int64 = uneven ? make_keys_of<int64_t, true> : make_keys_of<int64_t, false>;
  return (plan.width == 4 ? of_int32 : of_int64)(keys, ids, count, plan);
}

}  // namespace

const RouteLoops RouteLoops::EXT_ISA = {cpu::make_keys};

}  // namespace ext::cpu
