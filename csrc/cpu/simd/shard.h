// Maps contiguous ids to a shard's local ids, and in the same pass validates them or marks those of
// other shards. The loop has no branch, so it vectorises: an invalid id only sets the sign bit of
// an accumulator, which is tested at the end.
#pragma once

#include "common/shard_math.h"
#include "cpu/shard.h"
#include "cpu/simd/vector.h"

namespace ext::cpu {
namespace {

template <class Id, bool kMarks>
bool shard_ids_of(char* out, bool* foreign, const char* ids, int64_t count, const ShardRule& rule) {
  const Id last_id = rule.id_count - 1, start = rule.start, size = rule.size, fill = rule.fill;
  Id signs = 0;
#ifdef __clang__
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
  for (int64_t i = 0; i < count; ++i) {
    const Id id = load_element<Id>(ids + i * sizeof(Id));
    if constexpr (kMarks) {
      reinterpret_cast<uint8_t*>(foreign)[i] = id - start >= size;
    } else {
      signs |= id | (last_id - id);  // the top bit is set by a negative id, or one too large
    }
    store(out + i * sizeof(Id), local_id(id, start, size, fill));
  }
  return static_cast<std::make_signed_t<Id>>(signs) >= 0;
}

bool shard_ids(char* out, bool* foreign, const char* ids, int64_t count, int64_t width,
               const ShardRule& rule) {
  const auto narrow = foreign ? shard_ids_of<uint32_t, true> : shard_ids_of<uint32_t, false>;
  const auto wide = foreign ? shard_ids_of<uint64_t, true> : shard_ids_of<uint64_t, false>;
  return (width == 4 ? narrow : wide)(out, foreign, ids, count, rule);
}

}  // namespace

const ShardLoops ShardLoops::EXT_ISA = {cpu::shard_ids};

}  // namespace ext::cpu
