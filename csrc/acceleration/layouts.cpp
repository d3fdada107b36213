// Serves the operators that only change a layout. Each is one strided copy by the copy engine.
#include "acceleration/kernels.h"
#include "plans/stack.h"

namespace ext::acceleration {
namespace {

// Below this, planning the copy costs about as much as stock's loop over the elements.
constexpr int64_t kMinCopiedElements = 4;

// The copy is a stack of one part.
void copy_strided(const at::Tensor& destination, const at::Tensor& source) {
  cpu::stack(PlannedSlices(destination, /*dim=*/0, source, Direction::kPartsToWhole).plan());
}

bool changes_layout(const at::Tensor& self, at::MemoryFormat format) {
  using enum at::MemoryFormat;
  const bool suits_rank = format == Contiguous || (format == ChannelsLast && self.dim() == 4) ||
                          (format == ChannelsLast3d && self.dim() == 5);
  return suits_rank && !self.is_contiguous(format);
}

// The dim along which neighbouring elements are adjacent in memory, or -1.
int64_t find_contiguous_dim(const at::Tensor& tensor) {
  const at::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  int64_t dim = std::ssize(sizes) - 1;
  while (dim >= 0 && (strides[dim] != 1 || sizes[dim] == 1)) --dim;
  return dim;
}

// Views (..., C * r * r, H, W) as (..., C, r, r, H, W).
at::Tensor split_channels(const at::Tensor& deep, int64_t factor) {
  at::DimVector sizes(deep.sizes()), strides(deep.strides());
  const int64_t channel = deep.dim() - 3, stride = strides[channel];
  sizes[channel] /= factor * factor;
  strides[channel] *= factor * factor;
  sizes.insert(sizes.begin() + channel + 1, {factor, factor});
  strides.insert(strides.begin() + channel + 1, {factor * stride, stride});
  return deep.as_strided(sizes, strides);
}

// Views (..., C, H * r, W * r) as (..., C, r, r, H, W).
at::Tensor split_pixels(const at::Tensor& wide, int64_t factor) {
  at::DimVector sizes(wide.sizes()), strides(wide.strides());
  const int64_t height = wide.dim() - 2, down = strides[height], right = strides[height + 1];
  for (const int64_t dim : {height, height + 1}) {
    sizes[dim] /= factor;
    strides[dim] *= factor;
  }
  sizes.insert(sizes.begin() + height, {factor, factor});
  strides.insert(strides.begin() + height, {down, right});
  return wide.as_strided(sizes, strides);
}

// Stock raises for a 5-D channels-last input. The bound on `factor` keeps its square in range.
bool suits_shuffling(const at::Tensor& self, int64_t factor) {
  return is_ordinary(self) && self.numel() >= kMinCopiedElements && self.dim() >= 3 && factor > 0 &&
         factor < (1 << 30) && self.suggest_memory_format() != at::MemoryFormat::ChannelsLast3d;
}

at::Tensor allocate_image(const at::Tensor& model, int64_t channels, int64_t height,
                          int64_t width) {
  at::DimVector sizes(model.sizes().slice(0, model.dim() - 3));
  sizes.append({channels, height, width});
  return allocate("pixel_shuffle", sizes, model.scalar_type(), at::kCPU,
                  model.suggest_memory_format());
}

}  // namespace

at::Tensor clone(const at::Tensor& self, std::optional<at::MemoryFormat> format) {
  if (!format || !is_ordinary(self) || !changes_layout(self, *format)) return {};
  at::Tensor out = allocate("clone", self.sizes(), self.scalar_type(), at::kCPU, *format);
  copy_strided(out, self);
  return out;
}

// Where both tensors are contiguous along one dim, stock copies vectors too. Nearly every operator
// calls `copy_`, so the cheapest tests come first.
bool copy_(at::Tensor& self, const at::Tensor& source, bool /*non_blocking*/) {
  if (!is_plain(self) || !is_plain(source) || self.numel() < kMinCopiedElements) return false;
  if (self.dtype() != source.dtype() || self.sizes() != source.sizes()) return false;
  const int64_t written = find_contiguous_dim(self), read = find_contiguous_dim(source);
  if (written < 0 || read < 0 || written == read || source.stride(written) == 0) return false;
  if (!is_ordinary(source) || !is_writable_from(self, source)) return false;
  copy_strided(self, source);
  return true;
}

at::Tensor pixel_shuffle(const at::Tensor& self, int64_t factor) {
  if (!suits_shuffling(self, factor) || self.size(-3) % (factor * factor) != 0) return {};
  at::Tensor out = allocate_image(self, self.size(-3) / (factor * factor), self.size(-2) * factor,
                                  self.size(-1) * factor);
  copy_strided(split_pixels(out, factor), split_channels(self, factor));
  return out;
}

at::Tensor pixel_unshuffle(const at::Tensor& self, int64_t factor) {
  if (!suits_shuffling(self, factor)) return {};
  if (self.size(-2) % factor != 0 || self.size(-1) % factor != 0) return {};
  at::Tensor out = allocate_image(self, self.size(-3) * factor * factor, self.size(-2) / factor,
                                  self.size(-1) / factor);
  copy_strided(split_channels(out, factor), split_pixels(self, factor));
  return out;
}

}  // namespace ext::acceleration
