// The loops of array_gather's gradient. cpu/gather_sum.cpp explains the terms, and picks the loop.
#pragma once

#include "cpu/gather.h"
#include "cpu/gather_sum.h"
#include "cpu/simd/copy/cast.h"

namespace ext::cpu {
namespace {

// Adds kBytes of terms. Which of two NaNs an addition keeps depends on how the compiler orders its
// operands, so a sum that is NaN gets a term of 0. Returns which of those terms were NaN.
template <class Float, int kBytes>
EXT_PORTABLE auto add_vector(char* sums, const char* terms) {
  using Floats = Vector<Float, kBytes>;
  const Floats sum = load_element<Floats>(sums), term = load_element<Floats>(terms);
  const auto is_nan = sum != sum;
  store(sums, sum + reinterpret_cast<Floats>(reinterpret_cast<decltype(is_nan)>(term) & ~is_nan));
  return is_nan & (term != term);
}

template <class Float>
bool add_runs_of(char* sums, const char* terms, const RunOffsets* list, int64_t count,
                 int64_t run) {
  // The sums lie anywhere, so they are prefetched about this many bytes of runs ahead.
  constexpr int64_t kBytesAhead = 2048, kMaxRunsAhead = 24, kMaxPrefetchedBytes = 512;
  constexpr int kWide = lesser(kVectorBytes, 32);
  const int64_t ahead = lesser(kBytesAhead / run + 1, kMaxRunsAhead);
  const int prefetched = lesser(run, kMaxPrefetchedBytes);
  decltype(add_vector<Float, kWide>(sums, terms)) wide_clashes = {};
  decltype(add_vector<Float, kLaneBytes>(sums, terms)) lane_clashes = {};
  bool clashes = false;
  for (int64_t i = 0; i < count; ++i) {
    const RunOffsets later = list[lesser(i + ahead, count - 1)];
    prefetch(sums, later.dst, prefetched);
    prefetch(terms, later.src, prefetched);
    char* const to = sums + list[i].dst;
    const char* const from = terms + list[i].src;
    int64_t at = 0;
    for (; at + kWide <= run; at += kWide) {
      wide_clashes |= add_vector<Float, kWide>(to + at, from + at);
    }
    if (at + kLaneBytes <= run) {
      lane_clashes |= add_vector<Float, kLaneBytes>(to + at, from + at);
      at += kLaneBytes;
    }
    for (; at < run; at += sizeof(Float)) {
      const Float sum = load_element<Float>(to + at), term = load_element<Float>(from + at);
      clashes |= sum != sum && term != term;
      store<Float>(to + at, sum + (sum != sum ? sum : term));
    }
  }
  for (size_t i = 0; i < kWide / sizeof(Float); ++i) clashes |= wide_clashes[i] != 0;
  for (size_t i = 0; i < kLaneBytes / sizeof(Float); ++i) clashes |= lane_clashes[i] != 0;
  return clashes;
}

bool add_runs(char* sums, const char* terms, const RunOffsets* list, int64_t count, int64_t run,
              bool is_double) {
  return (is_double ? add_runs_of<double> : add_runs_of<float>)(sums, terms, list, count, run);
}

template <class Term>
EXT_PORTABLE auto load_term(const char* address) {
#ifdef __F16C__
  if constexpr (std::is_same_v<Term, HalfBits>) return _cvtsh_ss(load_element<uint16_t>(address));
#endif
  return widen(load_element<Term>(address));
}

// A sum that is NaN keeps its payload, as in add_vector. Rounding to 16 bits would drop that
// anyway.
template <class Term, class Sum>
EXT_PORTABLE void add_term(Sum& sum, const char* term) {
  if (sizeof(Term) == 2 || sum == sum) [[likely]]
    sum += load_term<Term>(term);
}

// kElements is the number in a slot, or 0 if that is known only at run time.
template <class Term, int kElements>
void add_elements_of(char* first_sum, const SlotSumPlan& plan, int64_t begin, int64_t end) {
  // Starting on a line costs as much as adding a few places. So with no more than this many, each
  // place is added in a block of planes, whose sums stay in L1 for the next place.
  constexpr int64_t kFewPlaces = 8, kPlanesInBlock = 64;
  using Sum = decltype(load_term<Term>(nullptr));
  const Extent planes = plan.planes, places = plan.places;
  const Extent elements{kElements > 0 ? kElements : plan.elements.size, plan.elements.stride};
  const int64_t slots = plan.slots, line_sums = slots * elements.size;
  const auto add_slot = [=](Sum* sums, const char* terms) EXT_INLINED {
    for (int64_t i = 0; i < elements.size; ++i) {
      add_term<Term>(sums[i], terms + i * elements.stride);
    }
  };
  const auto add_lines = [&](auto most_planes) EXT_INLINED {
    Sum* sums = reinterpret_cast<Sum*>(first_sum);
    for (int64_t row = begin / planes.size, plane = begin % planes.size; begin < end;) {
      const int64_t block =
          most_planes == 1 ? 1 : lesser(most_planes(), lesser(planes.size - plane, end - begin));
      const Integers index = plan.index.of_row(row);
      const char* terms = plan.terms + row * plan.rows.stride + plane * planes.stride;
      for (int64_t place = 0; place < places.size; ++place, terms += places.stride) {
        const int64_t slot = index[place];
        if (!is_slot(slot, slots)) continue;
        for (int64_t i = 0; i < block; ++i) {
          add_slot(sums + i * line_sums + slot * elements.size, terms + i * planes.stride);
        }
      }
      begin += block;
      sums += block * line_sums;
      if ((plane += block) == planes.size) plane = 0, ++row;
    }
  };
  const bool by_blocks = places.size <= kFewPlaces && planes.size > places.size;
  with_constant<1, kPlanesInBlock>(by_blocks ? kPlanesInBlock : 1, add_lines);
}

// For long lines of single elements, whose indices are adjacent.
template <class Term, class Index>
void add_singles(char* first_sum, const SlotSumPlan& plan, int64_t begin, int64_t end) {
  using Sum = decltype(load_term<Term>(nullptr));
  const Extent places = plan.places;
  const int64_t slots = plan.slots;
  Sum* sums = reinterpret_cast<Sum*>(first_sum);
  for (int64_t line = begin; line < end; ++line, sums += slots) {
    const int64_t row = line / plan.planes.size, plane = line % plan.planes.size;
    const char* const index = plan.index.of_row(row).data;
    const char* terms = plan.terms + row * plan.rows.stride + plane * plan.planes.stride;
    const auto slot_at = [&](int64_t place) EXT_INLINED {
      return load_element<Index>(index + place * sizeof(Index));
    };
    const auto add_next = [&](int64_t slot) EXT_INLINED {
      if (is_slot(slot, slots)) [[likely]]
        add_term<Term>(sums[slot], terms);
      terms += places.stride;
    };
    int64_t place = 0;
    for (; place + kPlacesInGroup <= places.size; place += kPlacesInGroup) {
      int64_t named[kPlacesInGroup];
      unrolled<kPlacesInGroup>([&](auto i) EXT_INLINED { named[i] = slot_at(place + i); });
      unrolled<kPlacesInGroup>([&](auto i) EXT_INLINED { add_next(named[i]); });
    }
    for (; place < places.size; ++place) add_next(slot_at(place));
  }
}

template <class Visit>
EXT_PORTABLE void with_narrow_type(ElementType type, const Visit& visit) {
  type == ElementType::kHalf ? visit(HalfBits{}) : visit(BFloat16Bits{});
}

void add_elements(char* sums, const SlotSumPlan& plan, int64_t begin, int64_t end,
                  ElementType type) {
  const Integers index = plan.index.first_row;
  const bool are_singles = plan.elements.size == 1 && plan.places.size >= 2 * kPlacesInGroup &&
                           index.stride == (index.is_int32 ? 4 : 8);
  const auto add = [&]<class Term>(Term) {
    if (are_singles) {
      return (index.is_int32 ? add_singles<Term, int32_t> : add_singles<Term, int64_t>)(sums, plan,
                                                                                        begin, end);
    }
    with_constant<0, 1, 2, 3>(plan.elements.size <= 3 ? plan.elements.size : 0, [&](auto elements) {
      add_elements_of<Term, elements>(sums, plan, begin, end);
    });
  };
  if (type == ElementType::kFloat) return add(float{});
  if (type == ElementType::kDouble) return add(double{});
  with_narrow_type(type, add);
}

// Every NaN becomes the same one, so that the bits do not depend on the instruction set.
template <class Term, int kCount>
EXT_PORTABLE void store_rounded(char* __restrict dst, const float* __restrict sums) {
  constexpr uint32_t kNan = 0x7FC00000, kSign = 1u << 31;
  constexpr uint32_t kHalfOverflow = 0x47800000, kHalfQuiet = 0x200;  // the first is 2^16
#ifdef __F16C__
  if constexpr (std::is_same_v<Term, HalfBits> && kCount % 8 == 0) {
    for (int i = 0; i < kCount; i += 8) {
      const __m256 sum = _mm256_loadu_ps(sums + i), nan = _mm256_set1_ps(bits_as<float>(kNan));
      const __m256 plain = _mm256_blendv_ps(sum, nan, _mm256_cmp_ps(sum, sum, _CMP_UNORD_Q));
      store(dst + i * sizeof(Term), _mm256_cvtps_ph(plain, _MM_FROUND_TO_NEAREST_INT));
    }
    return;
  }
#endif
  // The loop is kept whole for the vectoriser, which does worse with unrolled code.
#pragma GCC unroll 1
  for (int i = 0; i < kCount; ++i) {
    const uint32_t is_nan = -static_cast<uint32_t>(sums[i] != sums[i]);
    const uint32_t bits = (bits_as<uint32_t>(sums[i]) & ~is_nan) | (kNan & is_nan);
    if constexpr (std::is_same_v<Term, HalfBits>) {
      const uint32_t capped = (bits & kSign) | lesser(bits & ~kSign, kHalfOverflow);
      const auto rounded = static_cast<uint16_t>(round_to_half(bits_as<float>(capped)));
      store<uint16_t>(dst + i * sizeof(Term), rounded | (kHalfQuiet & is_nan));
    } else {
      store(dst + i * sizeof(Term), round_to_bfloat16(bits_as<float>(bits)));
    }
  }
}

void round_sums(char* dst, const float* sums, int64_t count, ElementType type) {
  with_narrow_type(type, [=]<class Term>(Term) {
    constexpr int kStep = 4 * kNarrowGroup;
    int64_t i = 0;
    for (; i + kStep <= count; i += kStep) {
      store_rounded<Term, kStep>(dst + i * sizeof(Term), sums + i);
    }
    for (; i < count; ++i) store_rounded<Term, 1>(dst + i * sizeof(Term), sums + i);
  });
}

template <class Term, int kCount>
EXT_PORTABLE void add_terms(float* __restrict sums, const char* __restrict terms) {
#ifdef __F16C__
  if constexpr (std::is_same_v<Term, HalfBits> && kCount % 8 == 0) {
    for (int i = 0; i < kCount; i += 8) {
      const __m256 term = _mm256_cvtph_ps(load_element<__m128i>(terms + i * sizeof(Term)));
      _mm256_storeu_ps(sums + i, _mm256_loadu_ps(sums + i) + term);
    }
    return;
  }
#endif
#pragma GCC unroll 1
  for (int i = 0; i < kCount; ++i) sums[i] += load_term<Term>(terms + i * sizeof(Term));
}

// Sums kCount elements of a slot at a time. The last group may overlap the one before it.
template <class Term, int kCount>
void sum_chains_of(char* sums, const char* terms, const SlotSumPlan& plan, const Chain* chains,
                   int64_t count, const int64_t* next) {
  // The terms lie anywhere, so the start of a later chain's first one is prefetched. A long chain
  // has more streams than the hardware follows, so the rest of each term is prefetched too.
  constexpr int64_t kChainsAhead = 4, kMaxPrefetchedBytes = 256, kWidth = sizeof(Term);
  const Extent elements = plan.elements;
  const int64_t place_stride = plan.places.stride, slot_bytes = elements.size * kWidth;
  for (int64_t i = 0; i < count; ++i) {
    const Chain chain = chains[i];
    if (kCount > 1 && i + kChainsAhead < count) {
      prefetch(terms, chains[i + kChainsAhead].first * place_stride,
               lesser(slot_bytes, kMaxPrefetchedBytes));
    }
    for (int64_t group = 0; group < elements.size; group += kCount) {
      const int64_t element = lesser(group, elements.size - kCount);
      const bool has_more = kCount > 1 && group * kWidth + kMaxPrefetchedBytes < slot_bytes;
      float totals[kCount] = {};
      int64_t place = chain.first;
      do {
        const char* const term = terms + place * place_stride + element * elements.stride;
        if (has_more) prefetch(term, kMaxPrefetchedBytes);
        add_terms<Term, kCount>(totals, term);
      } while ((place = next[place]) >= 0);
      store_rounded<Term, kCount>(sums + chain.slot * slot_bytes + element * kWidth, totals);
    }
  }
}

void sum_chains(char* sums, const char* terms, const SlotSumPlan& plan, const Chain* chains,
                int64_t count, const int64_t* next, ElementType type) {
  with_narrow_type(type, [&]<class Term>(Term) {
    constexpr int kWide = 4 * kNarrowGroup;
    const int64_t adjacent = plan.elements.stride == sizeof(Term) ? plan.elements.size : 1;
    const int group = adjacent >= kWide ? kWide : (adjacent >= kNarrowGroup ? kNarrowGroup : 1);
    with_constant<1, kNarrowGroup, kWide>(group, [&](auto size) {
      sum_chains_of<Term, size>(sums, terms, plan, chains, count, next);
    });
  });
}

}  // namespace

const SumLoops SumLoops::EXT_ISA = {cpu::add_runs, cpu::add_elements, cpu::round_sums,
                                    cpu::sum_chains};

}  // namespace ext::cpu
