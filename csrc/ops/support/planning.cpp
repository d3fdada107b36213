#include "ops/support/planning.h"

#include <algorithm>

#include "ops/support/dim_merger.h"

namespace ext {
namespace {

// `strides` holds the `rank` strides of each part in turn. The rank is at least 1.
bool are_all_contiguous(const SlicePlan& plan, at::IntArrayRef strides) {
  const int rank = plan.shape.rank;
  for (int64_t d = rank - 1, stride = plan.width; d >= 0; stride *= plan.shape.sizes[d--]) {
    if (strides[d] != stride) return false;
  }
  return std::equal(strides.begin() + rank, strides.end(), strides.begin());
}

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
  const bool parts_have_dim = parts[0].dim() == whole.dim();
  const at::DimVector whole_strides = without_dim(whole.strides(), parts_have_dim ? -1 : dim);
  DimMerger merger(parts[0].sizes());
  // The copy kernels are tuned for a contiguous destination. Sorting the dims by stride makes a
  // channels-last destination contiguous too.
  const bool is_reordered = to_whole && merger.sort_by(whole_strides);
  merger.add_operand(whole_strides);

  plan_.whole = to_whole ? output_bytes(whole) : input_bytes(whole);
  bool all_contiguous = true, has_casts = false;
  const caffe2::TypeMeta dtype = whole.dtype();
  parts_.resize_for_overwrite(parts.size());
  char** next_address = parts_.data();
  for (const at::Tensor& part : parts) {
    *next_address++ = to_whole ? input_bytes(part) : output_bytes(part);
    has_casts |= part.dtype() != dtype;
    if (part.is_contiguous() && !is_reordered) continue;
    all_contiguous = false;
    merger.add_operand(part.strides());
  }

  plan_.width = whole.element_size();
  plan_.count = parts.size();
  plan_.slice_stride = whole.strides()[dim] * plan_.width;
  if (parts_have_dim) plan_.slice_stride *= parts[0].sizes()[dim];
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
  if (is_reordered && !has_casts && are_all_contiguous(plan_, part_strides_)) return;
  plan_.part_strides = part_strides_.data();
  if (!has_casts) return;

  part_types_.reserve(parts.size());
  for (const at::Tensor& part : parts) part_types_.push_back(*element_type(part.scalar_type()));
  plan_.part_types = part_types_.data();
  plan_.type = *element_type(whole.scalar_type());
}

}  // namespace ext
