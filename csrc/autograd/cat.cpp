// The gradient and the tangent of cat.
#include "autograd/joining.h"
#include "ops/support/registration.h"

namespace ext::autograd::cat {

TORCH_LIBRARY_FRAGMENT(ext, library) {
  using ops::cat::cat;
  ops::implement_at<cat, join_with_gradients<cat, generated::CatBackward0>>(
      library, c10::DispatchKey::Autograd);
}

}  // namespace ext::autograd::cat
