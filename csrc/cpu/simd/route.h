// Turns contiguous ids into sort keys, and in the same pass validates them.
#pragma once

#include "cpu/route.h"
#include "cpu/simd/vector.h"

namespace ext::cpu {
namespace {

template <class Id, class Key>
bool make_keys_of(uint64_t* __restrict keys, const char* __restrict ids, int64_t count,
                  Key index_num, const KeyRule<Key> rule) {
  Key signs = 0;
  for (int64_t i = 0; i < count; ++i) {
    const Id given = load_element<Id>(ids + i * sizeof(Id));
    Key id = static_cast<Key>(given);
    // An id that a key cannot hold must not pass for its low half.
    if constexpr (sizeof(Id) > sizeof(Key)) id |= -Key{static_cast<Key>(given >> 32) != 0};
    signs |= id | (index_num - 1 - id);  // the top bit is set by a negative id, or one too large
    keys[i] = rule.key(id);
  }
  return static_cast<std::make_signed_t<Key>>(signs) >= 0;
}

template <class Key>
bool make_keys(uint64_t* keys, const char* ids, int64_t count, int64_t width, int64_t index_num,
               const KeyRule<Key>& rule) {
  const auto loop = width == 4 ? make_keys_of<int32_t, Key> : make_keys_of<int64_t, Key>;
  return loop(keys, ids, count, static_cast<Key>(index_num), rule);
}

}  // namespace

const RouteLoops RouteLoops::EXT_ISA = {make_keys<uint32_t>, make_keys<uint64_t>};

}  // namespace ext::cpu
