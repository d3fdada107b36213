// Serves `nonzero` of a mask, and `masked_fill_`.
#include <ATen/Dispatch.h>
#include <ATen/ExpandUtils.h>
#include <ATen/TensorIterator.h>

#include <numeric>
#include <vector>

#include "acceleration/kernels.h"
#include "cpu/parallel.h"
#include "plans/mask.h"

namespace ext::acceleration {
namespace {

// `nonzero` counts the true elements of each piece of the mask, which tells where each piece's
// positions go. Threads take whole pieces, and a piece's positions stay in L1 while they are split.
constexpr int64_t kPieceElements = 2048;

// Converts as stock does. Returns nothing for a value that does not fit, for which stock raises.
std::optional<Fill> convert(const at::Scalar& value, at::ScalarType dtype) try {
  Fill fill = {};
  AT_DISPATCH_ALL_TYPES_AND_COMPLEX_AND2(at::kHalf, at::kBFloat16, dtype, "masked_fill", [&] {
    const scalar_t element = value.to<scalar_t>();
    std::memcpy(fill.bytes, &element, sizeof(element));
  });
  return fill;
} catch (const std::exception&) {
  return std::nullopt;
}

}  // namespace

at::Tensor nonzero(const at::Tensor& self) {
  if (!is_mask(self) || self.dim() == 0 || !self.is_contiguous()) return {};
  const char* const mask = input_bytes(self);
  const int64_t numel = self.numel(), pieces = (numel - 1) / kPieceElements + 1;
  const auto for_each_piece = [&](int64_t cost, const auto& visit) {
    cpu::parallel_ranges(pieces, cost, [&](int64_t first, int64_t last) {
      for (int64_t piece = first; piece < last; ++piece) {
        visit(piece, piece * kPieceElements, std::min(numel, (piece + 1) * kPieceElements));
      }
    });
  };
  c10::SmallVector<int64_t, 32> starts(pieces + 1);
  for_each_piece(kPieceElements / 2, [&](int64_t piece, int64_t begin, int64_t end) {
    starts[piece + 1] = cpu::count_true(mask + begin, end - begin);
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());

  const int64_t total = starts.back(), rank = self.dim();
  at::Tensor out = allocate("nonzero", {total, rank}, at::kLong, at::kCPU);
  out.unsafeGetTensorImpl()->set_sizes_and_strides(out.sizes().vec(), {1, total});
  int64_t* const positions = out.mutable_data_ptr<int64_t>();
  const int64_t cost = kPieceElements / 2 + out.nbytes() / pieces;
  for_each_piece(cost, [&](int64_t piece, int64_t begin, int64_t end) {
    const int64_t count = starts[piece + 1] - starts[piece];
    if (count == 0) return;
    cpu::list_true({mask, begin, end, self.sizes().data(), static_cast<int>(rank),
                    positions + starts[piece], total, count});
  });
  return out;
}

bool masked_fill_(at::Tensor& self, const at::Tensor& mask, const at::Scalar& value) {
  if (!is_mask(mask) || !is_writable_from(self, mask)) return false;
  const std::optional<Fill> fill = convert(value, self.scalar_type());
  if (!fill || !at::is_expandable_to(mask.sizes(), self.sizes())) return false;
  const int64_t width = self.element_size();
  at::TensorIteratorConfig config;
  config.set_check_mem_overlap(false).check_all_same_dtype(false).resize_outputs(false);
  config.add_output(self).add_const_input(mask).build().for_each(
      [&](char** data, const int64_t* strides, int64_t count, int64_t rows) {
        cpu::fill_where(data[0], data[1], {rows, strides[2], strides[3]},
                        {count, strides[0], strides[1]}, width, *fill);
      });
  return true;
}

bool masked_fill_with_tensor_(at::Tensor& self, const at::Tensor& mask, const at::Tensor& value) {
  return is_readable(value) && value.dim() == 0 && masked_fill_(self, mask, value.item());
}

}  // namespace ext::acceleration
