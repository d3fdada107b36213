// Splits a tensor into its slices along a dim, as views or as copies.
#pragma once

#include <ATen/core/Tensor.h>

#include <new>
#include <vector>

namespace ext::ops::unbind {

std::vector<at::Tensor> unbind(const at::Tensor& self, int64_t dim);
std::vector<at::Tensor> unbind_copy(const at::Tensor& self, int64_t dim);

// Calls aten::unbind, for tracers and for tensors that are not plain (see support/plain.h). Only
// ATen's own views can be replayed on a new base, which compiled code needs to make a write through
// a view reach its base.
std::vector<at::Tensor> unbind_decomposed(const at::Tensor& self, int64_t dim);

[[noreturn]] void raise_too_many_slices(const char* op, const at::Tensor& self, int64_t dim);

// Returns `make()`, and turns a std::bad_alloc from it into an error that names the operator. The
// slices made so far are freed by then, so there is memory for the message.
template <class Make>
std::vector<at::Tensor> make_slices(const char* op, const at::Tensor& self, int64_t dim,
                                    const Make& make) {
  try {
    return make();
  } catch (const std::bad_alloc&) {
    raise_too_many_slices(op, self, dim);
  }
}

}  // namespace ext::ops::unbind
