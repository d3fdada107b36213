// The gradient and the tangent of stack.
#include "autograd/joining.h"
#include "ops/support/registration.h"

namespace ext::autograd::stack {

TORCH_LIBRARY_FRAGMENT(ext, library) {
  using ops::stack::stack, ops::stack::stack_as, generated::StackBackward0;
  constexpr auto kKey = c10::DispatchKey::Autograd;
  ops::implement_at<stack, join_with_gradients<stack, StackBackward0>>(library, kKey);
  ops::implement_at<stack_as,
                    join_with_gradients<stack_as, StackBackward0, std::optional<at::ScalarType>,
                                        std::optional<at::MemoryFormat>>>(library, kKey);
}

}  // namespace ext::autograd::stack
