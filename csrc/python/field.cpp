// All three rules run the stack_padded kernel. Stacking is padding with nothing to pad, and packing
// stacks each sample alone at its offset. Only a small field of whole samples is simply appended.
#include "python/field.h"

#include <ATen/ops/from_blob.h>

#include <cstring>
#include <limits>
#include <utility>
#include <vector>

#include "cpu/parallel.h"
#include "ops/support/fills.h"
#include "ops/support/planning.h"

namespace ext::python::collation {
namespace {

// A smaller field is copied by the calling thread. A loader calls too rarely to find the other
// threads awake, and they would spin afterwards for longer than the copy takes.
constexpr int64_t kLeastBytesForThreads = 1 << 20;

}  // namespace

THPObjectPtr snapshot(PyObject* sequence) {
  THPObjectPtr tuple(PySequence_Tuple(sequence));
  if (!tuple) throw python_error();
  return tuple;
}

bool Field::read(Objects objects) {
  std::optional<at::ScalarType> numpy_dtype;
  return parse(objects[1], numpy_dtype) && parse_rule(objects[2]) && read(objects[0], numpy_dtype);
}

bool Field::read(PyObject* samples, std::optional<at::ScalarType> numpy_dtype) {
  // A mode or a tracer must see the operators that compute the result, and this code calls none.
  if (at::impl::torch_function_mode_enabled() || is_dispatch_mode_on() ||
      c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Tracer)) {
    return false;
  }
  held_ = snapshot(samples);
  if (!samples_.read(items_of(held_), numpy_dtype, cast_)) return false;
  dtype = cast_.value_or(samples_.dtype);
  if (dtype != samples_.dtype && !samples_.are_aligned) return false;

  uint64_t seen = 0;
  for (int64_t& dim : dims_) {
    if (dim < 0) dim += samples_.rank;
    if (dim < 0 || dim >= samples_.rank || (seen >> dim & 1)) return false;
    seen |= uint64_t{1} << dim;
  }
  if (!cut_to_lengths() || !measure()) return false;
  if (number_ && !dims_.empty()) fill_ = plan_fill(kOp, *number_, dtype);
  return true;
}

bool Field::parse_rule(PyObject* rule) {
  TORCH_CHECK_TYPE(PyTuple_Check(rule) && Py_SIZE(rule) == 9, "a rule is a tuple of 9 items");
  const Objects items = items_of(rule);
  return parse(items[0], cast_) && parse(items[1], dims_) && parse(items[2], has_extra_) &&
         parse(items[3], packs_) && parse(items[4], number_) && parse(items[5], lengths_) &&
         parse(items[6], multiple_) && multiple_ > 0 && parse(items[7], pads_left_) &&
         parse(items[8], on_overflow_) && (lengths_.empty() || lengths_.size() == dims_.size());
}

bool Field::cut_to_lengths() {
  for (size_t k = 0; k < lengths_.size(); ++k) {
    for (int64_t i = 0; i < samples_.count; ++i) {
      int64_t* const words = samples_.words(i);
      int64_t& size = words[1 + dims_[k]];
      if (size <= lengths_[k]) continue;
      if (on_overflow_ == "error") return false;
      if (words[0] && on_overflow_ == "keep_last") {
        words[0] += (size - lengths_[k]) * words[1 + samples_.rank + dims_[k]];
      }
      size = lengths_[k];
      if (size == 0) words[0] = 0;
    }
  }
  return true;
}

bool Field::measure() {
  const int64_t* const first = samples_.words(0) + 1;
  if (!packs_) sizes.push_back(samples_.count);
  for (int d = 0; d < samples_.rank; ++d) {
    int64_t least = first[d], most = first[d], total = 0;
    for (int64_t i = 0; i < samples_.count; ++i) {
      const int64_t size = samples_.words(i)[1 + d];
      least = std::min(least, size), most = std::max(most, size);
      if (__builtin_add_overflow(total, size, &total)) return false;
    }
    if (least < most && std::ranges::find(dims_, d) == dims_.end()) return false;
    sizes.push_back(packs_ && d == 0 ? total : most);
  }
  if (has_extra_) extra_sizes = at::DimVector{samples_.count + packs_};
  if (packs_) return !has_extra_ || sizes[0] <= std::numeric_limits<int32_t>::max();

  for (size_t k = 0; k < dims_.size(); ++k) {
    int64_t& size = sizes[1 + dims_[k]];
    if (!lengths_.empty()) size = lengths_[k];
    const int64_t rest = size % multiple_;
    if (__builtin_add_overflow(size, rest ? multiple_ - rest : 0, &size)) return false;
    if (has_extra_) extra_sizes->push_back(size);
  }
  return true;
}

void Field::write(const at::Tensor& out, const at::Tensor& extra) {
  std::optional<pybind11::gil_scoped_release> released;
  if (out.numel() >= kMinElementsToReleaseGil) released.emplace();
  // The extra comes first, since copy_parts rewrites the samples' sizes.
  if (extra.defined() && extra.numel() > 0) packs_ ? write_offsets(extra) : write_mask(extra);
  if (out.numel() == 0) return;
  if (dtype == samples_.dtype && samples_.are_contiguous && (packs_ || dims_.empty()) &&
      std::cmp_less(out.nbytes(), kLeastBytesForThreads)) {
    return append_parts(out);
  }
  const auto from = element_type(samples_.dtype), to = element_type(dtype);
  const bool is_cast_by_kernel = dtype == samples_.dtype || (from && to && promotes(*from, *to));
  is_cast_by_kernel ? copy_parts(out) : cast_parts(out);
}

StackPaddedPlan Field::plan_for(const at::Tensor& out, at::IntArrayRef slice_sizes) {
  StackPaddedPlan plan;
  plan.shape.rank = slice_sizes.size();
  std::ranges::copy(slice_sizes, plan.shape.sizes);
  plan.width = out.element_size();
  plan.count = samples_.count;
  plan.whole = output_bytes(out);
  plan.part_words = samples_.words(0);
  plan.part_types = nullptr;
  plan.fill = fill_;
  plan.pads_left = pads_left_;
  return plan;
}

void Field::append_parts(const at::Tensor& out) {
  char* next = output_bytes(out);
  for (int64_t i = 0; i < samples_.count; ++i) {
    const PaddedPart part{samples_.words(i), std::max(samples_.rank, 1)};
    if (!part.data()) continue;
    const int64_t bytes = part.sizes()[0] * part.strides()[0];
    std::memcpy(std::exchange(next, next + bytes), part.data(), bytes);
  }
}

void Field::copy_parts(const at::Tensor& out) {
  const at::IntArrayRef slice_sizes = out.sizes().slice(!packs_);
  StackPaddedPlan plan = plan_for(out, slice_sizes);
  std::vector<ElementType> types;
  if (dtype != samples_.dtype) {
    types.assign(plan.count, *element_type(samples_.dtype));
    plan.part_types = types.data();
    plan.type = *element_type(dtype);
  }
  if (samples_.are_contiguous && std::ranges::all_of(dims_, [](int64_t d) { return d == 0; })) {
    // Such samples are copied as 1-D, so their words are rewritten in place as those of 1-D parts.
    plan.shape.rank = 1;
    plan.shape.sizes[0] = c10::multiply_integers(slice_sizes);
    const int64_t step_elements = c10::multiply_integers(slice_sizes.slice(samples_.rank > 0));
    int64_t* to = samples_.words(0);
    for (int64_t i = 0; samples_.rank > 1 && i < plan.count; ++i, to += 3) {
      const int64_t* const from = samples_.words(i);
      to[0] = from[0], to[1] = from[1] * step_elements, to[2] = samples_.width;
    }
  }
  // Packed samples differ in size, so each takes a call. Of a small field, a call takes so few
  // samples that the kernel does not split it among threads.
  const int64_t count = samples_.count, bytes = out.nbytes();
  int64_t group = packs_ ? 1 : count;
  if (!packs_ && bytes < kLeastBytesForThreads) {
    group = divide_up(cpu::kBytesPerThread, bytes / count);
  }
  for (int64_t first = 0; first < count; first += group) {
    plan.count = std::min(group, count - first);
    if (packs_) plan.shape.sizes[0] = plan.part(0).sizes()[0];
    if (plan.shape.sizes[0] > 0) cpu::stack_padded(plan);
    plan.whole += plan.count * plan.shape.numel() * plan.width;
    plan.part_words += plan.count * PaddedPart::count_words(plan.shape.rank);
  }
}

// The kernel does only the casts of type promotion. Tensor.copy_ does the others, sample by sample.
void Field::cast_parts(const at::Tensor& out) {
  const int rank = samples_.rank;
  if (!packs_ && !dims_.empty()) {
    // The kernel fills the whole slice of a part that has no data.
    StackPaddedPlan plan = plan_for(out, out.numel());
    const int64_t no_data[] = {0, 0, 0};
    plan.count = 1, plan.part_words = no_data;
    cpu::stack_padded(plan);
  }
  const at::IntArrayRef out_strides = out.strides().slice(!packs_);
  int64_t row = 0;
  for (int64_t i = 0; i < samples_.count; ++i) {
    const PaddedPart part{samples_.words(i), rank};
    int64_t offset = row * out.stride(0);
    row += packs_ ? part.sizes()[0] : 1;
    if (!part.data()) continue;
    at::DimVector strides;
    for (int d = 0; d < rank; ++d) {
      strides.push_back(part.strides()[d] / samples_.width);
      if (pads_left_) offset += (sizes[1 + d] - part.sizes()[d]) * out_strides[d];
    }
    const at::IntArrayRef part_sizes(part.sizes(), rank);
    at::from_blob(output_bytes(out) + offset * out.element_size(), part_sizes, out_strides, dtype)
        .copy_(at::from_blob(part.data(), part_sizes, strides, samples_.dtype));
  }
}

void Field::write_mask(const at::Tensor& mask) {
  StackPaddedPlan plan = plan_for(mask, mask.sizes().slice(1));
  const int rank = plan.shape.rank, word_count = PaddedPart::count_words(rank);
  std::vector<int64_t> words(plan.count * word_count);  // the strides stay 0
  for (int64_t i = 0; i < plan.count; ++i) {
    int64_t* const own = &words[i * word_count];
    for (int k = 0; k < rank; ++k) own[1 + k] = samples_.words(i)[1 + dims_[k]];
    if (std::count(own + 1, own + 1 + rank, 0) == 0) own[0] = reinterpret_cast<intptr_t>(&kMarked);
  }
  plan.part_words = words.data();
  plan.fill = {};
  cpu::mark_parts(plan);
}

void Field::write_offsets(const at::Tensor& offsets) {
  auto* const ends = reinterpret_cast<int32_t*>(output_bytes(offsets));
  ends[0] = 0;
  for (int64_t i = 0; i < samples_.count; ++i) ends[i + 1] = ends[i] + samples_.words(i)[1];
}

}  // namespace ext::python::collation
