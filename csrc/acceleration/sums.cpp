// Serves `index_add` and `scatter_add` by the ordered sum behind array_gather's gradient. Stock
// also adds each slot's terms in the order of the index, so the bits are the same.
#include <ATen/Parallel.h>
#include <ATen/ops/index_add_cpu_dispatch.h>
#include <ATen/ops/scatter_add_cpu_dispatch.h>
#include <ATen/ops/where.h>
#include <c10/util/accumulate.h>

#include "acceleration/kernels.h"
#include "plans/gather.h"

namespace ext::acceleration {
namespace {

// Stock's loops are as fast as ours for shorter rows, and for longer ones.
constexpr int64_t kMinRowElements = 4, kMaxRowElements = 1024;

// Each position along the dims before `dim` starts our loop again, which needs this many rows to
// pay.
constexpr int64_t kMinPlacesPerPlane = 8;

// `torch.set_flush_denormal` affects only the calling thread, so the result would depend on ours.
// This reads the control register, because arithmetic on a denormal can take 150 cycles.
bool flushes_denormals() {
#if defined(__x86_64__)
  constexpr unsigned kFlushToZero = 1 << 15, kDenormalsAreZero = 1 << 6;
  return (__builtin_ia32_stmxcsr() & (kFlushToZero | kDenormalsAreZero)) != 0;
#elif defined(__aarch64__)
  constexpr uint64_t kFlushToZero = 1 << 24;
  uint64_t control;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  return (control & kFlushToZero) != 0;
#else
  return false;  // torch can set the mode on no other processor
#endif
}

// Adds the slices of `source` along `dim` to the slices of a tensor like `self` that `index` names.
class SlotSum {
 public:
  SlotSum(const at::Tensor& self, int64_t dim, const at::Tensor& index, const at::Tensor& source)
      : self_(self), index_(index), source_(source), dim_(dim < 0 ? dim + self.dim() : dim) {}

  // `index_add` takes a vector.
  bool suits_index_add(const at::Scalar& alpha) {
    const bool is_one = !alpha.isBoolean() && !alpha.isComplex() && alpha.toDouble() == 1;
    return is_one && suits_operands() && index_.dim() == 1 && index_.numel() == places() &&
           has_valid_index(index_.stride(0));
  }

  // `scatter_add` takes an index of the source's shape, which must be an expanded vector. Stock
  // raises for some such indices of int32.
  bool suits_scatter_add() {
    if (!suits_operands() || index_.scalar_type() != at::kLong) return false;
    return index_.sizes() == source_.sizes() && is_expanded_vector(index_, dim_, self_.sizes()) &&
           has_valid_index(index_.stride(dim_));
  }

  bool suits_in_place() const {
    return self_.is_contiguous() && !overlaps(self_, source_) && !overlaps(self_, index_);
  }

  at::Tensor copy_of_self() const {
    return allocate("index_add", self_.sizes(), self_.scalar_type(), at::kCPU).copy_(self_);
  }

  // `stock_add` runs the stock operator on `sums`, with the terms that it is given.
  void add_to(at::Tensor& sums, c10::function_ref<void(const at::Tensor&)> stock_add) const {
    const int64_t width = source_.element_size(), row_bytes = row_elements() * width;
    const int64_t planes = c10::multiply_integers(self_.sizes().slice(0, dim_));
    const SlotSumPlan plan{.sums = output_bytes(sums),
                           .slots = self_.size(dim_),
                           .terms = input_bytes(source_),
                           .rows = {1, 0},
                           .planes = {planes, places() * row_bytes},
                           .places = {places(), row_bytes},
                           .elements = {row_elements(), width},
                           .is_double = source_.scalar_type() == at::kDouble,
                           .index = slots_,
                           .threads = at::get_num_threads()};
    if (!cpu::add_to_slots(plan)) return;
    // A NaN term met a NaN sum, and we kept the sum. Which one stock keeps varies with its loop, so
    // it now adds the NaN terms again, with -0.0, which changes nothing, in place of the others.
    stock_add(at::where(source_.isnan(), source_, -0.0));
  }

 private:
  int64_t places() const { return source_.size(dim_); }
  int64_t row_elements() const { return c10::multiply_integers(self_.sizes().slice(dim_ + 1)); }

  // Stock rounds sums of 16-bit floats differently in each of its loops.
  bool suits_operands() const {
    if (!is_ordinary(self_) || !is_ordinary(source_) || !is_index(index_)) return false;
    if (self_.scalar_type() != at::kFloat && self_.scalar_type() != at::kDouble) return false;
    return self_.dtype() == source_.dtype() && self_.dim() == source_.dim() && 0 <= dim_ &&
           dim_ < self_.dim() && source_.is_contiguous() &&
           without_dim(self_.sizes(), dim_) == without_dim(source_.sizes(), dim_) &&
           (dim_ == 0 || places() >= kMinPlacesPerPlane) && kMinRowElements <= row_elements() &&
           row_elements() <= kMaxRowElements && !flushes_denormals();
  }

  bool has_valid_index(int64_t stride) {
    const int64_t width = index_.element_size();
    slots_ = {{input_bytes(index_), stride * width, width == 4}};
    return !cpu::find_bad_index(slots_, 1, places(), self_.size(dim_));
  }

  const at::Tensor &self_, &index_, &source_;
  const int64_t dim_;
  SlotIndices slots_;
};

}  // namespace

at::Tensor index_add(const at::Tensor& self, int64_t dim, const at::Tensor& index,
                     const at::Tensor& source, const at::Scalar& alpha) {
  SlotSum sum(self, dim, index, source);
  if (!sum.suits_index_add(alpha)) return {};
  at::Tensor out = sum.copy_of_self();
  sum.add_to(out, [&](const at::Tensor& terms) { at::cpu::index_add_(out, dim, index, terms); });
  return out;
}

bool index_add_(at::Tensor& self, int64_t dim, const at::Tensor& index, const at::Tensor& source,
                const at::Scalar& alpha) {
  SlotSum sum(self, dim, index, source);
  if (!sum.suits_index_add(alpha) || !sum.suits_in_place()) return false;
  sum.add_to(self, [&](const at::Tensor& terms) { at::cpu::index_add_(self, dim, index, terms); });
  return true;
}

at::Tensor scatter_add(const at::Tensor& self, int64_t dim, const at::Tensor& index,
                       const at::Tensor& source) {
  SlotSum sum(self, dim, index, source);
  if (!self.is_contiguous() || !sum.suits_scatter_add()) return {};
  at::Tensor out = sum.copy_of_self();
  sum.add_to(out, [&](const at::Tensor& terms) { at::cpu::scatter_add_(out, dim, index, terms); });
  return out;
}

bool scatter_add_(at::Tensor& self, int64_t dim, const at::Tensor& index,
                  const at::Tensor& source) {
  SlotSum sum(self, dim, index, source);
  if (!sum.suits_scatter_add() || !sum.suits_in_place()) return false;
  sum.add_to(self,
             [&](const at::Tensor& terms) { at::cpu::scatter_add_(self, dim, index, terms); });
  return true;
}

}  // namespace ext::acceleration
