// `ext_aoti::call` calls an operator whose arguments Inductor's generated C++ cannot pass, such as
// a fill of -inf. They arrive as tensors and 64-bit words, which it can pass.
// torch_ext/_compiler/aoti/encoded_calls.py writes the words. Packages store them, so the
// format is fixed.
#include <torch/library.h>

#include <bit>
#include <span>
#include <string>
#include <vector>

#include "ops/table.h"

namespace ext::ops::encoded_call {
namespace {

constexpr const char* kOp = "ext_aoti::call";

// The first word of each argument is its tag. The comments say which words follow the tag.
enum Tag : int64_t {
  kNone,
  kBool,         // 0 or 1
  kInt,          // its value; also a dtype or a memory format
  kUnsigned,     // its bits
  kFloat,        // its bits
  kComplex,      // the bits of each part
  kString,       // a count, and a word for each byte
  kDevice,       // as a string
  kInts,         // a count, and the values
  kTensor,       // none: the argument is the next of the tensors
  kTensors,      // a count of tensors to take
  kWrittenView,  // as kInts: view metadata for a copy of the next tensor, which is written
};

template <class Item>
std::span<const Item> take(std::span<const Item>& items, int64_t count) {
  TORCH_CHECK(0 <= count && count <= std::ssize(items), kOp, ": an argument has ", count,
              " parts, but ", items.size(), " are left; the package is damaged");
  return std::exchange(items, items.subspan(count)).first(count);
}

class Decoder {
 public:
  Decoder(at::TensorList tensors, at::IntArrayRef words)
      : tensors_(tensors.data(), tensors.size()), words_(words.data(), words.size()) {}

  bool is_done() const { return words_.empty(); }

  // The copies that written_view has made so far.
  const std::vector<at::Tensor>& copies() const { return copies_; }

  c10::IValue argument() {
    const int64_t tag = word();
    switch (tag) {
      case kNone:
        return {};
      case kBool:
        return word() != 0;
      case kInt:
        return word();
      case kUnsigned:
        return at::Scalar(static_cast<uint64_t>(word()));
      case kFloat:
        return floating();
      case kComplex:
        return c10::complex<double>{floating(), floating()};  // braces fix the order
      case kString:
        return string();
      case kDevice:
        return at::Device(string());
      case kInts:
        return ints();
      case kTensor:
        return tensor();
      case kTensors: {
        const auto list = take(tensors_, word());
        return at::TensorList(list.data(), list.size());
      }
      case kWrittenView:
        return written_view();
    }
    TORCH_CHECK(false, kOp, ": an argument has the unknown tag ", tag, "; upgrade torch_ext");
  }

 private:
  int64_t word() { return take(words_, 1)[0]; }
  double floating() { return std::bit_cast<double>(word()); }
  const at::Tensor& tensor() { return take(tensors_, 1)[0]; }

  at::IntArrayRef ints() {
    const auto values = take(words_, word());
    return {values.data(), values.size()};
  }

  std::string string() {
    const at::IntArrayRef bytes = ints();
    return {bytes.begin(), bytes.end()};
  }

  // Copies the next tensor and returns a view of the copy, as a write's functional variant does.
  // The words are the view's offset, the copy's strides, and the view's sizes and strides. With no
  // words, the view is the whole copy.
  // As `FunctionalVariant.run` in torch_ext/_compiler/writes/variants.py.
  at::Tensor written_view() {
    const at::IntArrayRef packed = ints();
    const at::Tensor& base = tensor();
    if (packed.empty()) return copy_of(base, base.strides());
    const at::IntArrayRef base_strides = packed.slice(1, base.dim());
    const at::IntArrayRef view = packed.slice(1 + base.dim());
    const size_t rank = view.size() / 2;
    return copy_of(base, base_strides).as_strided(view.slice(0, rank), view.slice(rank), packed[0]);
  }

  const at::Tensor& copy_of(const at::Tensor& base, at::IntArrayRef strides) {
    return copies_.emplace_back(base.new_empty_strided(base.sizes(), strides)).copy_(base);
  }

  std::span<const at::Tensor> tensors_;
  std::span<const int64_t> words_;
  std::vector<at::Tensor> copies_;
};

// Returns the written copies, and then each tensor that the operator returns.
std::vector<at::Tensor> call(std::string name, at::TensorList tensors, at::IntArrayRef words) {
  const c10::OperatorHandle op = find_operator(name.c_str());
  Decoder decoder(tensors, words);
  torch::jit::Stack stack;
  while (!decoder.is_done()) stack.push_back(decoder.argument());
  const size_t count = op.schema().arguments().size();
  TORCH_CHECK(stack.size() == count, kOp, ": ", name, " is given ", stack.size(),
              " arguments; it takes ", count);
  op.callBoxed(stack);

  std::vector<at::Tensor> results = decoder.copies();
  for (const c10::IValue& result : stack) {
    if (result.isTensor()) {
      results.push_back(result.toTensor());
    } else {
      for (const c10::IValue& each : result.toListRef()) results.push_back(each.toTensor());
    }
  }
  return results;
}

}  // namespace

// The operator has a namespace of its own, since it never appears in a traced graph or an exported
// program.
TORCH_LIBRARY(ext_aoti, library) {
  library.def("call(str op, Tensor[] tensors, int[] words) -> Tensor[]", TORCH_FN(call));
}

}  // namespace ext::ops::encoded_call
