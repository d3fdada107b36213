// Serves the operators that only change a layout. Each is one strided copy by the copy engine.
#include "acceleration/kernels.h"
#include "ops/support/dim_merger.h"
#include "plans/stack.h"

namespace ext::acceleration {
namespace {

// A smaller matrix is not worth setting up a transposition for.
constexpr int64_t kMinTransposedElements = 256;

// With more output channels, stock shuffles a channels-last image by vectors, and faster than we
// do.
constexpr int64_t kMaxChannelsLastShuffled = 4;

// A view's sizes and strides. Making it a tensor would cost more than a small copy.
struct Layout {
  c10::SmallVector<int64_t, 8> sizes, strides;

  explicit Layout(const at::Tensor& tensor) : sizes(tensor.sizes()), strides(tensor.strides()) {}
};

// A copy between views of two tensors, planned as a stack of one part.
class StridedCopy {
 public:
  StridedCopy(const Layout& to, const Layout& from, int64_t width) {
    DimMerger merger(to.sizes);
    merger.sort_by(to.strides);
    merger.add_operand(to.strides);
    merger.add_operand(from.strides);
    merger.write_shape(plan_.shape);
    merger.write_strides(to.strides, width, plan_.whole_strides);
    merger.write_strides(from.strides, width, source_strides_);
    plan_.width = width;
    plan_.count = 1;
    plan_.slice_stride = 0;
    plan_.part_types = nullptr;
  }

  // The size of the matrices that it transposes, or 0 if it is no transposition.
  int64_t transposed_elements() const {
    const int last = plan_.shape.rank - 1;
    if (last < 1 || plan_.whole_strides[last] != plan_.width) return 0;
    if (source_strides_[last] <= plan_.width) return 0;
    const int read =
        std::find(source_strides_, source_strides_ + last, plan_.width) - source_strides_;
    return read == last ? 0 : plan_.shape.sizes[last] * plan_.shape.sizes[read];
  }

  void run(const at::Tensor& destination, const at::Tensor& source) {
    plan_.whole = output_bytes(destination);
    char* const part = input_bytes(source);
    plan_.parts = &part;
    plan_.part_strides = source_strides_;
    cpu::stack(plan_);
  }

 private:
  SlicePlan plan_;
  Strides source_strides_;
};

bool changes_layout(const at::Tensor& self, at::MemoryFormat format) {
  using enum at::MemoryFormat;
  const bool suits_rank = format == Contiguous || (format == ChannelsLast && self.dim() == 4) ||
                          (format == ChannelsLast3d && self.dim() == 5);
  return suits_rank && !self.is_contiguous(format);
}

// Views (..., C * r * r, H, W) as (..., C, r, r, H, W).
Layout split_channels(const at::Tensor& deep, int64_t factor) {
  Layout view(deep);
  const int64_t channel = deep.dim() - 3, stride = view.strides[channel];
  view.sizes[channel] /= factor * factor;
  view.strides[channel] *= factor * factor;
  view.sizes.insert(view.sizes.begin() + channel + 1, {factor, factor});
  view.strides.insert(view.strides.begin() + channel + 1, {factor * stride, stride});
  return view;
}

// Views (..., C, H * r, W * r) as (..., C, r, r, H, W).
Layout split_pixels(const at::Tensor& wide, int64_t factor) {
  Layout view(wide);
  const int64_t height = wide.dim() - 2;
  const int64_t down = view.strides[height], right = view.strides[height + 1];
  for (const int64_t dim : {height, height + 1}) {
    view.sizes[dim] /= factor;
    view.strides[dim] *= factor;
  }
  view.sizes.insert(view.sizes.begin() + height, {factor, factor});
  view.strides.insert(view.strides.begin() + height, {down, right});
  return view;
}

// Stock raises for a 5-D channels-last input. The bound on `factor` keeps its square in range.
bool suits_shuffling(const at::Tensor& self, int64_t factor) {
  return is_ordinary(self) && self.dim() >= 3 && factor > 0 && factor < (1 << 30) &&
         self.suggest_memory_format() != at::MemoryFormat::ChannelsLast3d;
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
  StridedCopy(Layout(out), Layout(self), self.element_size()).run(out, self);
  return out;
}

// Where both tensors are contiguous along one dim, stock copies vectors too. Nearly every operator
// calls `copy_`, so the cheapest tests come first.
bool copy_(at::Tensor& self, const at::Tensor& source, bool /*non_blocking*/) {
  if (!is_plain(self) || !is_plain(source) || self.numel() < kMinTransposedElements) return false;
  if (self.dtype() != source.dtype() || self.sizes() != source.sizes()) return false;
  if (self.strides() == source.strides() || !is_ordinary(source)) return false;
  StridedCopy copy{Layout(self), Layout(source), self.element_size()};
  if (copy.transposed_elements() < kMinTransposedElements) return false;
  if (!is_writable_from(self, source)) return false;
  copy.run(self, source);
  return true;
}

at::Tensor pixel_shuffle(const at::Tensor& self, int64_t factor) {
  if (!suits_shuffling(self, factor) || self.size(-3) % (factor * factor) != 0) return {};
  const int64_t channels = self.size(-3) / (factor * factor);
  const bool is_channels_last = self.suggest_memory_format() == at::MemoryFormat::ChannelsLast;
  if (is_channels_last && channels > kMaxChannelsLastShuffled) return {};
  at::Tensor out = allocate_image(self, channels, self.size(-2) * factor, self.size(-1) * factor);
  StridedCopy(split_pixels(out, factor), split_channels(self, factor), self.element_size())
      .run(out, self);
  return out;
}

at::Tensor pixel_unshuffle(const at::Tensor& self, int64_t factor) {
  if (!suits_shuffling(self, factor)) return {};
  if (self.size(-2) % factor != 0 || self.size(-1) % factor != 0) return {};
  at::Tensor out = allocate_image(self, self.size(-3) * factor * factor, self.size(-2) / factor,
                                  self.size(-1) / factor);
  StridedCopy(split_channels(out, factor), split_pixels(self, factor), self.element_size())
      .run(out, self);
  return out;
}

}  // namespace ext::acceleration
