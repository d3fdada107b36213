#include "ops/support/planning.h"

#include <algorithm>

namespace ext {
namespace {

// Drops dims of size 1, and merges neighbours that are adjacent in every operand.
class Folding {
 public:
  explicit Folding(at::IntArrayRef sizes) : sizes_(sizes) {
    for (size_t d = 0; d < sizes.size(); ++d) {
      if (sizes[d] != 1) dims_[rank_++] = d;
    }
    if (rank_ > 0) group_ends_ = uint64_t{1} << (rank_ - 1);
  }

  // Call for each operand before reading any result. A contiguous one may be left out.
  void respect(at::IntArrayRef strides) {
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

  void write_strides(at::IntArrayRef strides, int64_t width, int64_t* folded) const {
    for (int i = 0; i < rank_; ++i) {
      if (ends_group(i)) *folded++ = strides[dims_[i]] * width;
    }
  }

 private:
  bool ends_group(int i) const { return group_ends_ >> i & 1; }

  at::IntArrayRef sizes_;
  int64_t dims_[kMaxRank];
  int rank_ = 0;
  uint64_t group_ends_ = 0;
};

}  // namespace

void plan_copy(CopyPlan& plan, at::IntArrayRef sizes, int64_t width, char* dst,
               at::IntArrayRef dst_strides, const char* src, at::IntArrayRef src_strides) {
  Folding folding(sizes);
  folding.respect(dst_strides);
  folding.respect(src_strides);
  folding.write_shape(plan.shape);
  folding.write_strides(dst_strides, width, plan.dst_strides);
  folding.write_strides(src_strides, width, plan.src_strides);
  plan.width = width;
  plan.dst = dst;
  plan.src = src;
}

std::optional<ElementType> element_type(at::ScalarType dtype) {
  constexpr at::ScalarType kInOrder[] = {
      at::kBool, at::kByte,     at::kChar,  at::kShort,  at::kInt,          at::kLong,
      at::kHalf, at::kBFloat16, at::kFloat, at::kDouble, at::kComplexFloat, at::kComplexDouble};
  const auto* found = std::find(std::begin(kInOrder), std::end(kInOrder), dtype);
  if (found == std::end(kInOrder)) return std::nullopt;
  return static_cast<ElementType>(found - kInOrder);
}

PlannedSlices::PlannedSlices(const at::Tensor& whole, int64_t dim, at::TensorList parts,
                             Direction direction) {
  const bool to_whole = direction == Direction::kPartsToWhole;
  const at::DimVector whole_strides = without_dim(whole.strides(), dim);
  Folding folding(parts[0].sizes());
  folding.respect(whole_strides);

  plan_.whole = to_whole ? output_bytes(whole) : input_bytes(whole);
  bool all_contiguous = true, has_casts = false;
  parts_.reserve(parts.size());
  for (const at::Tensor& part : parts) {
    parts_.push_back(to_whole ? input_bytes(part) : output_bytes(part));
    has_casts |= part.dtype() != whole.dtype();
    if (part.is_contiguous()) continue;
    all_contiguous = false;
    folding.respect(part.strides());
  }

  plan_.width = whole.element_size();
  plan_.count = parts.size();
  plan_.slice_stride = whole.strides()[dim] * plan_.width;
  plan_.parts = parts_.data();
  plan_.part_strides = nullptr;
  plan_.part_types = nullptr;
  folding.write_shape(plan_.shape);
  folding.write_strides(whole_strides, plan_.width, plan_.whole_strides);
  if (all_contiguous && !has_casts) return;

  const int rank = plan_.shape.rank;
  part_strides_.resize_for_overwrite(parts.size() * rank);
  for (size_t i = 0; i < parts.size(); ++i) {
    folding.write_strides(parts[i].strides(), parts[i].element_size(),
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
