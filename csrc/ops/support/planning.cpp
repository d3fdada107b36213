#include "ops/support/planning.h"

#include <utility>

namespace ext {
namespace {

// Drops dims of size 1, and merges neighbours that are adjacent in every operand.
class DimMerger {
 public:
  explicit DimMerger(at::IntArrayRef sizes) : sizes_(sizes) {
    for (size_t d = 0; d < sizes.size(); ++d) {
      if (sizes[d] != 1) dims_[rank_++] = d;
    }
    if (rank_ > 0) group_ends_ = uint64_t{1} << (rank_ - 1);
  }

  // Call for each operand before reading any result. A contiguous one may be left out.
  void add_operand(at::IntArrayRef strides) {
    for (int i = 0; i + 1 < rank_; ++i) {
      const int64_t inner = dims_[i + 1];
      if (strides[dims_[i]] != sizes_[inner] * strides[inner]) group_ends_ |= uint64_t{1} << i;
    }
  }

  void write_shape(Shape& shape) const {
    shape.rank = 0;
    int64_t size = 1;
    for (int i = 0; i < rank_; ++i) {
      size *= sizes_[dims_[i]];
      if (ends_group(i)) shape.sizes[shape.rank++] = std::exchange(size, 1);
    }
  }

  void write_strides(at::IntArrayRef strides, int64_t width, int64_t* merged) const {
    for (int i = 0; i < rank_; ++i) {
      if (ends_group(i)) *merged++ = strides[dims_[i]] * width;
    }
  }

 private:
  bool ends_group(int i) const { return group_ends_ >> i & 1; }

  at::IntArrayRef sizes_;
  int64_t dims_[kMaxRank];  // those not of size 1
  int rank_ = 0;
  uint64_t group_ends_ = 0;  // bit i is set if dims_[i] does not merge with the next
};

}  // namespace

void plan_copy(CopyPlan& plan, at::IntArrayRef sizes, int64_t width, char* dst,
               at::IntArrayRef dst_strides, const char* src, at::IntArrayRef src_strides) {
  DimMerger merger(sizes);
  merger.add_operand(dst_strides);
  merger.add_operand(src_strides);
  merger.write_shape(plan.shape);
  merger.write_strides(dst_strides, width, plan.dst_strides);
  merger.write_strides(src_strides, width, plan.src_strides);
  plan.width = width;
  plan.dst = dst;
  plan.src = src;
}

// Flattened, because calls to torch's accessors would be most of the cost of a small part.
[[gnu::flatten]] PlannedSlices::PlannedSlices(const at::Tensor& whole, int64_t dim,
                                              at::TensorList parts, Direction direction) {
  const bool to_whole = direction == Direction::kPartsToWhole;
  const at::DimVector whole_strides = without_dim(whole.strides(), dim);
  DimMerger merger(parts[0].sizes());
  merger.add_operand(whole_strides);

  plan_.whole = to_whole ? output_bytes(whole) : input_bytes(whole);
  bool all_contiguous = true, has_casts = false;
  const caffe2::TypeMeta dtype = whole.dtype();
  parts_.resize_for_overwrite(parts.size());
  char** next_address = parts_.data();
  for (const at::Tensor& part : parts) {
    *next_address++ = to_whole ? input_bytes(part) : output_bytes(part);
    has_casts |= part.dtype() != dtype;
    if (part.is_contiguous()) continue;
    all_contiguous = false;
    merger.add_operand(part.strides());
  }

  plan_.width = whole.element_size();
  plan_.count = parts.size();
  plan_.slice_stride = whole.strides()[dim] * plan_.width;
  plan_.parts = parts_.data();
  plan_.part_strides = nullptr;
  plan_.part_types = nullptr;
  merger.write_shape(plan_.shape);
  merger.write_strides(whole_strides, plan_.width, plan_.whole_strides);
  if (all_contiguous && !has_casts) return;

  const int rank = plan_.shape.rank;
  part_strides_.resize_for_overwrite(parts.size() * rank);
  for (size_t i = 0; i < parts.size(); ++i) {
    merger.write_strides(parts[i].strides(), parts[i].element_size(),
                         part_strides_.data() + i * rank);
  }
  plan_.part_strides = part_strides_.data();
  if (!has_casts) return;

  part_types_.reserve(parts.size());
  for (const at::Tensor& part : parts) part_types_.push_back(*element_type(part.scalar_type()));
  plan_.part_types = part_types_.data();
  plan_.type = *element_type(whole.scalar_type());
}

}  // namespace ext
