// Operators that no call is traced into, and that programs saved by a release still name.
#include "ops/support/registration.h"

namespace ext::ops::retired {
namespace {

// The index, once a write would accept it. The write is into an array that holds no data.
at::Tensor checked_index(const at::Tensor& index, int64_t slots, bool per_row) {
  const int64_t rows = per_row ? index.numel() : 1;
  at::Tensor array = index.new_empty({rows, slots, 0});
  const auto& write = per_row ? handle<array::write_rows>() : handle<array::write>();
  write.call(array, index, index.new_empty({rows, 0}), 1, "error");
  return index.clone();
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(ext, library) {
  library.def("_checked_index(Tensor index, SymInt slots, bool per_row) -> Tensor",
              {at::Tag::pt2_compliant_tag});
  library.impl("_checked_index", torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd,
                                                 TORCH_FN(checked_index)));
}

}  // namespace ext::ops::retired
