// Generates the autograd kernels of the non-differentiable operators in ops/table.h. They raise if
// an argument needs a gradient, which would otherwise be lost silently, and they bump the version
// counter of each tensor that the operator writes.
#include <optional>

#include "autograd/rules.h"
#include "ops/support/registration.h"

namespace ext::autograd::non_differentiable {
namespace {

// Calls `visit(tensor, position in its list or -1)` for each tensor in an argument of any type.
template <class Argument, class Visit>
void for_each_tensor(const Argument& argument, const Visit& visit) {
  if constexpr (std::is_same_v<Argument, at::Tensor>) {
    visit(argument, -1);
  } else if constexpr (std::is_same_v<Argument, std::optional<at::Tensor>>) {
    if (argument) visit(*argument, -1);
  } else if constexpr (std::is_same_v<Argument, at::TensorList>) {
    for (size_t i = 0; i < argument.size(); ++i) visit(argument[i], i);
  }
}

template <auto kFunction, class Signature = ops::Signature<kFunction>>
class Kernels;

template <auto kFunction, class Result, class... Parameters>
class Kernels<kFunction, Result(Parameters...)> {
 public:
  static Result raise_if_gradient_needed(c10::DispatchKeySet keys, Parameters... args) {
    int index = 0;
    (check_argument(index++, args), ...);
    return below_autograd<kFunction>(keys, std::forward<Parameters>(args)...);
  }

  static Result track_writes(c10::DispatchKeySet keys, Parameters... args) {
    int index = 0;
    (before_write<Parameters>(index++, args), ...);
    if constexpr (std::is_void_v<Result>) {
      below_tracking<kFunction>(keys, args...);
      (after_write<Parameters>(args), ...);
    } else {
      Result result = below_tracking<kFunction>(keys, args...);
      (after_write<Parameters>(args), ...);
      return result;
    }
  }

 private:
  static constexpr ops::Operator<kFunction> kRow = ops::kOperator<kFunction>;

  static const char* name_in_errors() {
    return kRow.out_variant_of ? kRow.out_variant_of : kRow.name;
  }

  static const char* argument_name(int index) {
    return ops::handle<kFunction>().schema().arguments()[index].name().c_str();
  }

  template <class Argument>
  static void check_argument(int index, const Argument& argument) {
    for_each_tensor(argument, [index](const at::Tensor& tensor, int64_t position) {
      if (has_autograd_state(tensor)) check_tensor({argument_name(index), position}, tensor);
    });
  }

  static void check_tensor(ArgName arg, const at::Tensor& tensor) {
    if (arg.name == kRow.integer_argument) return;
    check_no_gradient(name_in_errors(), arg, tensor,
                      kRow.out_variant_of ? "the out= form" : "the operator");
  }

  template <class Parameter>
  static void before_write(int index, const Parameter& argument) {
    if constexpr (kIsWritten<Parameter>) {
      if (is_plain(argument) && !argument.is_inference()) return;  // saves looking up the name
      check_can_bump_version(name_in_errors(), argument_name(index), argument);
    }
  }

  template <class Parameter>
  static void after_write(const Parameter& argument) {
    if constexpr (kIsWritten<Parameter>) bump_version(argument);
  }
};

template <auto kFunction>
void register_kernels(torch::Library& library, const ops::Operator<kFunction>& row) {
  using enum c10::DispatchKey;
  constexpr ops::AutogradRule kRule = ops::kOperator<kFunction>.autograd;
  if constexpr (kRule == ops::kIntegersOnly) {
    static_assert(!has_written_parameter(kFunction), "a write needs its version bump");
    for (const auto key : {Autograd, AutogradNestedTensor}) {
      ops::fall_through(library, row.name, key);
    }
  } else if constexpr (kRule == ops::kNonDifferentiable) {
    ops::implement_at<kFunction, Kernels<kFunction>::raise_if_gradient_needed>(library, Autograd);
    if constexpr (has_written_parameter(kFunction)) {
      ops::implement_at<kFunction, Kernels<kFunction>::track_writes>(library, ADInplaceOrView);
    }
  }
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(ext, library) {
  ops::for_each_operator([&](const auto& row) { register_kernels(library, row); });
}

}  // namespace ext::autograd::non_differentiable
