// Helpers with which each family registers its kernels. The schemas are in ops/schemas.inc.
#pragma once

#include <torch/library.h>

#include "ops/support/device.h"
#include "ops/table.h"

namespace ext::ops {

// Registers `kKernel` at one dispatch key, for the operator that `kFunction` implements.
template <auto kFunction, auto kKernel = kFunction>
void implement_at(torch::Library& library, c10::DispatchKey key) {
  library.impl(kOperator<kFunction>.name, torch::dispatch(key, TORCH_FN(kKernel)));
}

// Makes the dispatcher skip `key`.
inline void fall_through(torch::Library& library, const char* name, c10::DispatchKey key) {
  library.impl(name, torch::dispatch(key, torch::CppFunction::makeFallthrough()));
}

// Registers for every backend, so that a sparse or nested tensor, another device or an empty list
// (which has no backend) gets our error and not the dispatcher's list of keys. The CUDA key is
// registered only if the build has CUDA kernels, so callers can ask the dispatcher for them.
template <auto kFunction>
void implement(torch::Library& library) {
  using enum c10::DispatchKey;
  for (const auto key : {CompositeExplicitAutograd, NestedTensorCPU, NestedTensorCUDA, CUDA}) {
    if (key != CUDA || kHasCuda) implement_at<kFunction>(library, key);
  }
}

// On other backends an `out=` overload is decomposed into a private in-place operator.
template <auto kFunction>
void implement_out_variant(torch::Library& library) {
  implement_at<kFunction>(library, c10::DispatchKey::CPU);
  if (kHasCuda) implement_at<kFunction>(library, c10::DispatchKey::CUDA);
}

// For operators that handle the conjugate and negative bits themselves. By default the
// dispatcher would resolve the bits first, with a copy of the whole tensor.
template <auto... kFunctions>
void fall_through_conj_and_neg(torch::Library& library) {
  for (const auto key : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative}) {
    (fall_through(library, kOperator<kFunctions>.name, key), ...);
  }
}

}  // namespace ext::ops
