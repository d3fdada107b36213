// Serves `x[i]` and `x[i] = v` by the kernels of array_gather and array_scatter.
//
// Those take one index without negative values. Several indices, or one that has negative values,
// are first combined into that form: `x[i, j]` of a (4, 5) tensor reads slot `5 * i + j` of 20.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/index_meta_dispatch.h>
#include <c10/util/accumulate.h>

#include <atomic>
#include <numeric>

#include "acceleration/kernels.h"
#include "cpu/parallel.h"
#include "ops/support/dim_merger.h"
#include "plans/gather.h"

namespace ext::acceleration {
namespace {

// Broadcasting indices, or asking stock for the result's strides, costs about as much as stock's
// loop over this many elements.
constexpr int64_t kSetUpElements = 4096;

// With fewer places than this along the contiguous dim, our loops are no quicker than stock's.
constexpr int64_t kMinPlacesInRow = 4;

// An index that has to be broadcast or made contiguous takes 16 bytes for each row that it selects.
// For shorter rows, that would be much more memory than stock needs.
constexpr int64_t kMinBroadcastRowBytes = 64;

// A mask becomes an index first. If it selects shorter rows, that is most of the work, and stock
// gains as much from our `nonzero`.
constexpr int64_t kMinMaskedRowElements = 16;

// The dim along which neighbouring elements are adjacent in memory, or -1.
int64_t find_contiguous_dim(const at::Tensor& tensor) {
  const at::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  int64_t dim = std::ssize(sizes) - 1;
  while (dim >= 0 && (strides[dim] != 1 || sizes[dim] == 1)) --dim;
  return dim;
}

// The stride with which those dims of a tensor can be walked as one, if there is one.
std::optional<int64_t> merged_stride(at::IntArrayRef sizes, at::IntArrayRef strides) {
  DimMerger merger(sizes);
  merger.add_operand(strides);
  Shape shape;
  merger.write_shape(shape);
  if (shape.rank > 1) return std::nullopt;
  int64_t stride = 0;
  merger.write_strides(strides, 1, &stride);
  return stride;
}

// The elements that `self[indices]` selects. The *grid* is that result, or the values written.
class Selection {
 public:
  explicit Selection(const at::Tensor& self) : self_(self) {}

  // Returns false if the call is not ours. `values` is null for a read.
  bool parse(const Indices& indices, const at::Tensor* values) {
    // Stock turns a mask with a single value into `masked_fill_`.
    const bool takes_masks = values == nullptr || values->numel() > 1;
    const int64_t row_dim = find_contiguous_dim(self_);
    if (row_dim < 0) return false;
    int64_t dim = 0, longest = 0, row_elements = self_.numel();
    bool has_mask = false, indexes_row_dim = false;
    for (size_t i = 0; i < indices.size(); ++i) {
      at::Tensor index = indices.get(i).value_or(at::Tensor());
      const bool is_a_mask = index.defined() && takes_masks && is_mask(index) && index.dim() > 0;
      const int64_t dims = is_a_mask ? index.dim() : 1, first = std::exchange(dim, dim + dims);
      if (dim > self_.dim()) return false;
      if (!index.defined()) continue;
      const at::IntArrayRef sizes = self_.sizes().slice(first, dims);
      if (is_a_mask ? index.sizes() != sizes : !is_index(index)) return false;
      has_mask |= is_a_mask;
      indexes_row_dim |= first <= row_dim && row_dim < dim;
      are_alike_ &= indices_.empty() || index.sizes() == indices_[0].index.sizes();
      longest = std::max(longest, index.numel());
      row_elements /= c10::multiply_integers(sizes);
      indices_.push_back({std::move(index), first});
    }
    if (indices_.empty() || (has_mask && row_elements < kMinMaskedRowElements)) return false;
    if (indexes_row_dim && (!self_.is_contiguous() || longest < kMinPlacesInRow)) return false;
    is_small_ = 1.0 * longest * row_elements < kSetUpElements;
    if (is_small_ && (has_mask || !are_alike_ || !self_.is_contiguous())) return false;
    if (has_mask) expand_masks();
    const bool are_flat = std::ranges::all_of(indices_, [&](auto& each) { return is_flat(each); });
    if (!are_flat && row_elements * self_.element_size() < kMinBroadcastRowBytes) return false;
    return lay_out_grid();
  }

  // The strides of `values` as a grid, unless they do not broadcast or would have to be transposed.
  std::optional<at::DimVector> broadcast(const at::Tensor& values) const {
    if (!at::is_expandable_to(values.sizes(), grid_sizes_)) return std::nullopt;
    at::DimVector strides(grid_sizes_.size() - values.dim(), 0);
    for (int64_t d = 0; d < values.dim(); ++d) {
      const int64_t stride = values.size(d) == 1 ? 0 : values.stride(d);
      if (stride > 1 && strides_[strides.size()] == 1) return std::nullopt;
      strides.push_back(stride);
    }
    return strides;
  }

  bool overlaps_an_index() const {
    return std::ranges::any_of(indices_, [&](auto& each) { return overlaps(self_, each.index); });
  }

  // Allocates the grid with stock's strides, or returns nothing if that would take too long.
  at::Tensor allocate_result() const {
    // Stock orders the result's dims by the operands' strides, even where a dim has size 1.
    const auto is_in_order = [](const IndexOfDim& each) { return each.index.is_contiguous(); };
    const bool is_contiguous = self_.is_contiguous() && are_alike_ &&
                               std::ranges::count(grid_sizes_, 1) == 0 &&
                               std::ranges::all_of(indices_, is_in_order);
    if (!is_contiguous && is_small_) return {};
    at::Tensor out = allocate("index", grid_sizes_, self_.scalar_type(), at::kCPU);
    if (is_contiguous) return out;
    Indices list;
    list.resize(indices_.back().dim + 1);
    for (const auto& [index, dim] : indices_) list.set(dim, index);
    const at::Tensor model = at::meta::index(self_, list);
    out.unsafeGetTensorImpl()->set_sizes_and_strides(grid_sizes_, model.strides());
    return out;
  }

  // Returns false if an index is out of range, or the grid's layout does not suit the kernels.
  bool plan(GatherPlan& plan, const at::Tensor& grid, at::IntArrayRef grid_strides, bool writes) {
    const int64_t width = self_.element_size(), count = c10::multiply_integers(place_sizes_);
    const auto place_stride =
        merged_stride(place_sizes_, grid_strides.slice(first_place_dim_, place_sizes_.size()));
    if (!place_stride || !(take_only_index(plan.map) || combine_indices(plan.map))) return false;
    char* const array = plan.map.array = writes ? output_bytes(self_) : input_bytes(self_);
    plan.copy.rows = {1, 0};
    plan.copy.places = {count, *place_stride * width};
    plan.copy.to_grid = !writes;
    at::DimVector item(grid_sizes_);
    std::fill_n(item.begin() + first_place_dim_, place_sizes_.size(), 1);
    if (writes) {
      plan_copy(plan.copy.item, item, width, array, strides_, input_bytes(grid), grid_strides);
    } else {
      plan_copy(plan.copy.item, item, width, output_bytes(grid), grid_strides, array, strides_);
    }
    return true;
  }

 private:
  struct IndexOfDim {
    at::Tensor index;
    int64_t dim;
  };

  bool is_flat(const IndexOfDim& each) const {
    return are_alike_ && (each.index.dim() == 1 || each.index.is_contiguous());
  }

  void expand_masks() {
    are_alike_ = indices_.size() == 1;
    for (const auto& [index, dim] : std::exchange(indices_, {})) {
      if (index.scalar_type() != at::kBool) {
        indices_.push_back({index, dim});
        continue;
      }
      const at::Tensor positions = index.nonzero();
      for (int64_t d = 0; d < index.dim(); ++d) {
        indices_.push_back({positions.select(1, d), dim + d});
      }
    }
  }

  // The indices are broadcast together. Their dims replace the indexed ones if those are adjacent,
  // and otherwise come first.
  bool lay_out_grid() {
    for (const auto& [index, dim] : indices_) {
      if (!at::are_expandable(place_sizes_, index.sizes())) return false;
      place_sizes_ = at::infer_size_dimvector(place_sizes_, index.sizes());
    }
    const int64_t first = indices_.front().dim;
    first_place_dim_ = indices_.back().dim - first < std::ssize(indices_) ? first : 0;
    auto next = indices_.begin();
    for (int64_t d = 0; d < self_.dim(); ++d) {
      if (next != indices_.end() && next->dim == d) {
        ++next;
      } else {
        grid_sizes_.push_back(self_.size(d));
        strides_.push_back(self_.stride(d));
      }
    }
    grid_sizes_.insert(grid_sizes_.begin() + first_place_dim_, place_sizes_.begin(),
                       place_sizes_.end());
    strides_.insert(strides_.begin() + first_place_dim_, place_sizes_.size(), 0);
    return std::ssize(grid_sizes_) <= kMaxDims && std::ranges::count(place_sizes_, 0) == 0;
  }

  bool take_only_index(SlotMap& map) const {
    if (indices_.size() > 1) return false;
    const auto& [index, dim] = indices_.front();
    const auto stride = merged_stride(index.sizes(), index.strides());
    if (!stride) return false;
    const int64_t width = index.element_size(), slots = self_.size(dim);
    const Integers all{input_bytes(index), *stride * width, width == 4};
    map = {.index = {all}, .slots = {slots, self_.stride(dim) * self_.element_size()}};
    return !cpu::find_bad_index(map.index, 1, index.numel(), slots);
  }

  bool combine_indices(SlotMap& map) {
    // The kernels choose their loop by the slots' stride, so it is made as large as it can be.
    int64_t unit = 0, slots = 1;
    for (const auto& [index, dim] : indices_) unit = std::gcd(unit, self_.stride(dim));
    unit = std::max<int64_t>(unit, 1);
    const int64_t count = c10::multiply_integers(place_sizes_);
    combined_ = allocate("index", {count}, at::kLong, at::kCPU);
    uint64_t* const numbers = reinterpret_cast<uint64_t*>(output_bytes(combined_));
    std::atomic<bool> is_valid = true;
    for (const IndexOfDim& each : indices_) {
      const Extent extent{self_.size(each.dim), self_.stride(each.dim) / unit};
      slots += (extent.size - 1) * extent.stride;
      const bool is_first = &each == &indices_.front();
      const at::Tensor flat =
          is_flat(each) ? each.index : each.index.expand(place_sizes_).contiguous();
      const int64_t width = flat.element_size();
      const int64_t stride = (flat.dim() == 1 ? flat.stride(0) : 1) * width;
      const char* const first = input_bytes(flat);
      const auto add = width == 4 ? add_offsets<int32_t> : add_offsets<int64_t>;
      cpu::parallel_ranges(count, sizeof(int64_t), [&](int64_t begin, int64_t end) {
        if (!add(numbers + begin, first + begin * stride, stride, end - begin, extent, is_first)) {
          is_valid = false;
        }
      });
    }
    map = {.index = {{input_bytes(combined_), sizeof(int64_t), false}},
           .slots = {slots, unit * self_.element_size()}};
    return is_valid;
  }

  // Adds to each slot number the part that one dim's index gives. Unsigned, as that may be any int.
  template <class Index>
  static bool add_offsets(uint64_t* numbers, const char* index, int64_t stride, int64_t count,
                          Extent dim, bool is_first) {
    bool is_valid = true;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t given = load_element<Index>(index + i * stride);
      const uint64_t wrapped = given < 0 ? given + dim.size : given;
      is_valid &= is_slot(wrapped, dim.size);
      numbers[i] = (is_first ? 0 : numbers[i]) + wrapped * dim.stride;
    }
    return is_valid;
  }

  const at::Tensor& self_;
  c10::SmallVector<IndexOfDim, 4> indices_;
  at::DimVector place_sizes_, grid_sizes_;
  at::DimVector strides_;  // of `self_`, for each dim of the grid
  int64_t first_place_dim_;
  bool is_small_, are_alike_ = true;  // whether the indices have one shape
  at::Tensor combined_;
};

}  // namespace

at::Tensor index(const at::Tensor& self, const Indices& indices) {
  Selection selection(self);
  if (!is_ordinary(self) || !selection.parse(indices, nullptr)) return {};
  at::Tensor out = selection.allocate_result();
  GatherPlan plan{};
  if (!out.defined() || !selection.plan(plan, out, out.strides(), /*writes=*/false)) return {};
  cpu::array_gather(plan);
  return out;
}

// As on one thread of stock's, the last of several writes to an element wins.
bool index_put_(at::Tensor& self, const Indices& indices, const at::Tensor& values, bool accumulate,
                bool /*unsafe*/) {
  if (accumulate || !is_ordinary(self) || !is_ordinary(values)) return false;
  Selection selection(self);
  if (!selection.parse(indices, &values) || values.dtype() != self.dtype()) return false;
  if (!is_writable_from(self, values) || selection.overlaps_an_index()) return false;
  const auto strides = selection.broadcast(values);
  GatherPlan plan{};
  if (!strides || !selection.plan(plan, values, *strides, /*writes=*/true)) return false;
  cpu::array_scatter(plan);
  return true;
}

}  // namespace ext::acceleration
