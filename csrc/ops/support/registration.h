// What every family's registration has in common.
#pragma once

#include <torch/library.h>

#include <utility>
#include <vector>

#include "ops/support/device.h"

namespace ext {

inline void define(torch::Library& library, const char* schema, std::vector<at::Tag> tags = {}) {
  // The kernels read any strides, so Inductor need not copy an input into its eager layout.
  tags.push_back(at::Tag::flexible_layout);
  tags.push_back(at::Tag::pt2_compliant_tag);
  library.def(schema, std::as_const(tags));
}

// Registers for every backend, so that a sparse or nested tensor, another device or an empty list,
// which has no backend, meets our checks and not the dispatcher's list of keys. The CUDA entry is
// there exactly when the build has the kernels, so the dispatcher's table tells the truth.
template <class Kernel>
void implement(torch::Library& library, const char* name, Kernel kernel) {
  using enum c10::DispatchKey;
  for (const auto key : {CompositeExplicitAutograd, NestedTensorCPU, NestedTensorCUDA, CUDA}) {
    if (key != CUDA || kHasCuda) library.impl(name, torch::dispatch(key, Kernel(kernel)));
  }
}

// For kernels that honour the conjugate and negative bits. By default the dispatcher would
// resolve them first, with a copy of the whole tensor.
inline void pass_lazy_bits_through(torch::Library& library, const char* name) {
  for (const auto key : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative}) {
    library.impl(name, torch::dispatch(key, torch::CppFunction::makeFallthrough()));
  }
}

}  // namespace ext
