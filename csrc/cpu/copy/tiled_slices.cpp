#include "cpu/copy/tiled_slices.h"

#include <algorithm>
#include <memory>
#include <new>
#include <numeric>
#include <optional>

#include "cpu/copy/box_cast.h"
#include "cpu/copy/footprint.h"
#include "cpu/copy/slice_tiling.h"
#include "cpu/copy/strided_copy.h"
#include "cpu/parallel.h"

namespace ext::cpu {
namespace {

// The processor's own prefetcher is no help on a piece of a part that ends this soon.
constexpr int64_t kShortPieceBytes = 8 << 10;

// Where a tile's slices are: in the whole, or in the staging buffer.
struct Slices {
  char* first;
  const int64_t* strides;  // of the tile's dims, and then between slices
};

// Loops that were chosen for one part, and serve each later one that is like it.
template <class Copy>
struct Prepared {
  std::optional<Copy> copy;
  std::optional<Footprint> footprint;
  int64_t part;
  int64_t offset;  // of the tile in such a part
};

class TileCopier {
 public:
  TileCopier(const SlicePlan& plan, const SliceTiling& tiling, bool to_whole)
      : plan_(plan),
        tiling_(tiling),
        to_whole_(to_whole),
        rank_(plan.shape.rank),
        job_bytes_(plan.count * plan.shape.numel() * plan.width) {
    fill_contiguous_strides(sizes_of(plan.shape), plan.width, dense_);
    *std::copy_n(plan.whole_strides, rank_, whole_strides_) = plan.slice_stride;
    // If there is no memory, tiles are copied directly: a failure would leave `out` half written.
    if (tiling.staging_bytes() > 0) {
      buffer_.reset(new (std::nothrow) char[tiling.staging_bytes() + kCacheLine]);
    }
  }

  void copy(int64_t index) {
    tiling_.locate(index, tile_);
    const Slices in_whole{
        plan_.whole + tile_.first_part * plan_.slice_stride + offset_in(whole_strides_),
        whole_strides_};
    if (!buffer_) {
      if (job_bytes_ >= kColdJobBytes && tiling_.is_scattered()) {
        Footprint(sizes_of_all_slices(), whole_strides_).prefetch(in_whole.first);
      }
      return copy_parts(in_whole);
    }

    Strides strides;
    fill_contiguous_strides(sizes_of_a_slice(), plan_.width, strides);
    strides[rank_] = tiling_.staging_pitch();
    char* const aligned = buffer_.get() + -reinterpret_cast<uintptr_t>(buffer_.get()) % kCacheLine;
    const Slices staged{aligned, strides};
    if (!to_whole_) copy_together(staged, in_whole);
    copy_parts(staged);
    if (to_whole_) copy_together(in_whole, staged);
  }

 private:
  std::span<const int64_t> sizes_of_a_slice() const { return {tile_.sizes, rank_}; }
  std::span<const int64_t> sizes_of_all_slices() const { return {tile_.sizes, rank_ + 1}; }

  int64_t offset_in(const int64_t* strides) const {
    return std::inner_product(strides, strides + rank_, tile_.origin, int64_t{0});
  }

  const int64_t* strides_of(int64_t part) const {
    return plan_.part_strides ? plan_.part_strides + part * rank_ : dense_;
  }

  bool are_alike(int64_t a, int64_t b) const {
    if (plan_.part_types && plan_.part_types[a] != plan_.part_types[b]) return false;
    return std::equal(strides_of(a), strides_of(a) + rank_, strides_of(b), std::equal_to());
  }

  void copy_parts(const Slices& slices) const {
    const auto sizes = sizes_of_a_slice();
    const int64_t piece_bytes = product(sizes) * plan_.width;
    const bool looks_ahead = job_bytes_ >= kColdJobBytes && piece_bytes <= kShortPieceBytes;
    Prepared<BoxCopy> plain;
    Prepared<BoxCast> cast;
    const auto copy_part = [&](auto& prepared, int64_t part, auto... types) {
      if (!prepared.copy || !are_alike(prepared.part, part)) {
        CopyLayout layout{sizes, plan_.width, slices.strides, strides_of(part), job_bytes_};
        if (!to_whole_) std::swap(layout.dst_strides, layout.src_strides);
        prepared.copy.emplace(layout, types...);
        if (looks_ahead) prepared.footprint.emplace(sizes, strides_of(part));
        prepared.part = part;
        prepared.offset = offset_in(strides_of(part));
      }
      if (looks_ahead && part + 1 < plan_.count && are_alike(part, part + 1)) {
        prepared.footprint->prefetch(plan_.parts[part + 1] + prepared.offset);
      }
      char* const in_slice = slices.first + (part - tile_.first_part) * slices.strides[rank_];
      char* const in_part = plan_.parts[part] + prepared.offset;
      to_whole_ ? (*prepared.copy)(in_slice, in_part) : (*prepared.copy)(in_part, in_slice);
    };
    for (int64_t part = tile_.first_part; part < tile_.first_part + tile_.sizes[rank_]; ++part) {
      if (plan_.part_types && plan_.part_types[part] != plan_.type) {
        copy_part(cast, part, plan_.part_types[part], plan_.type);
      } else {
        copy_part(plain, part);
      }
    }
  }

  void copy_together(const Slices& dst, const Slices& src) const {
    const BoxCopy copy({sizes_of_all_slices(), plan_.width, dst.strides, src.strides, job_bytes_});
    copy(dst.first, src.first);
  }

  const SlicePlan& plan_;
  const SliceTiling& tiling_;
  const bool to_whole_;
  const size_t rank_;
  const int64_t job_bytes_;
  Strides dense_, whole_strides_;
  SliceTile tile_;
  std::unique_ptr<char[]> buffer_;
};

}  // namespace

void copy_slices_in_tiles(const SlicePlan& plan, int64_t run, bool to_whole) {
  const SliceTiling tiling(plan, run);
  parallel_ranges(tiling.count(), tiling.cost(), [&](int64_t begin, int64_t end) {
    TileCopier copier(plan, tiling, to_whole);
    for (int64_t index = begin; index < end; ++index) copier.copy(index);
  });
}

}  // namespace ext::cpu
