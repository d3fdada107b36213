// Makes many unrelated strided copies in one launch, each in the widest unit that it allows.
//
// Each copy gets as many blocks as its units need, so all threads of a block work on one copy. They
// look it up once, and take the same branch on its unit. From there on it is a direct copy (see
// direct_copy.cuh). The list travels in the kernel's arguments, so a CUDA graph can capture it.
#pragma once

#include "cuda/copy/direct_copy.cuh"
#include "cuda/search.cuh"

namespace ext::cuda {

// A longer copy would overflow the 32-bit number of a unit.
inline constexpr int64_t kMostListedUnits = int64_t{1} << 30;

template <int kCapacity>
struct CopyList {
  // A copy takes one level for its run, and one for each of its other axes.
  static constexpr int kCopies = kCapacity, kLevels = kCapacity * 3 / 2;
  static_assert(kLevels > kMaxRank, "an empty list has room for any copy");

  struct Level {
    int64_t dst, src;  // for a run, the copy's addresses; for an axis, its strides
    Divisor<uint32_t> size;
  };
  struct Copy {
    uint32_t blocks_end;  // the blocks of this copy and the earlier ones
    uint16_t first_level;
    uint8_t axes, unit;
  };

  int count = 0, used_levels = 0;
  Copy copies[kCopies];
  Level levels[kLevels];  // innermost first

  bool has_room_for(const Transfer& transfer) const {
    return count < kCopies && used_levels + 1 + transfer.rank <= kLevels;
  }

  void add(char* dst, const char* src, const Transfer& transfer, int unit) {
    const int64_t run = transfer.run / unit, blocks = divide_up(transfer.runs() * run, kBlockItems);
    copies[count] = {static_cast<uint32_t>(blocks_before(count) + blocks),
                     static_cast<uint16_t>(used_levels), static_cast<uint8_t>(transfer.rank),
                     static_cast<uint8_t>(unit)};
    ++count;
    levels[used_levels++] = {reinterpret_cast<int64_t>(dst), reinterpret_cast<int64_t>(src),
                             Divisor<uint32_t>(run)};
    for (int d = transfer.rank - 1; d >= 0; --d) {
      const Axis axis = transfer.axes[d];
      levels[used_levels++] = {axis.dst_stride, axis.src_stride, Divisor<uint32_t>(axis.size)};
    }
  }

  EXT_PORTABLE uint32_t blocks_before(int copy) const {
    return copy == 0 ? 0 : copies[copy - 1].blocks_end;
  }
};

template <class List>
__global__ void __launch_bounds__(kThreads) copy_listed(const __grid_constant__ List list) {
  const auto end_of = [&](int i) { return list.copies[i].blocks_end; };
  const int number = find_in_table(end_of, list.count, blockIdx.x);
  const auto copy = list.copies[number];
  const auto run = list.levels[copy.first_level];

  uint32_t rest[kItems];
  int64_t dst[kItems], src[kItems];
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    rest[k] = (blockIdx.x - list.blocks_before(number)) * kBlockItems + k * kThreads + threadIdx.x;
    const int64_t byte = int64_t{run.size.split(rest[k])} * copy.unit;
    dst[k] = run.dst + byte;
    src[k] = run.src + byte;
  }
#pragma unroll 1
  for (int d = 1; d <= copy.axes; ++d) {
    const auto axis = list.levels[copy.first_level + d];
#pragma unroll
    for (int k = 0; k < kItems; ++k) {
      const uint32_t coordinate = axis.size.split(rest[k]);
      dst[k] += coordinate * axis.dst;
      src[k] += coordinate * axis.src;
    }
  }

  Addresses addresses[kItems] = {};
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    // Something remains of a unit's number only if it is past the end of the copy.
    if (rest[k] != 0) continue;
    addresses[k] = {reinterpret_cast<char*>(dst[k]), reinterpret_cast<const char*>(src[k])};
  }
  if (copy.unit == 16) return move_units<Word<16>>(addresses);
  if (copy.unit == 8) return move_units<Word<8>>(addresses);
  if (copy.unit == 4) return move_units<Word<4>>(addresses);
  if (copy.unit == 2) return move_units<Word<2>>(addresses);
  move_units<Word<1>>(addresses);
}

// Launches the copies that the list holds, if any, and empties it.
template <int kCapacity>
void flush(CopyList<kCapacity>& list, Queue queue) {
  if (list.count == 0) return;
  launch(queue, copy_listed<CopyList<kCapacity>>, list.blocks_before(list.count), list);
  list.count = list.used_levels = 0;
}

}  // namespace ext::cuda
