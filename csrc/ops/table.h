// The table of operators, with one row for each. Templates generate three things from a row and the
// type of its function: the typed dispatcher handle, the direct entry that Python calls without
// torch.ops (python/module.cpp), and the autograd kernels of an operator that has no derivative
// (autograd/non_differentiable.cpp).
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <string_view>
#include <tuple>
#include <type_traits>

#include "common/export.h"
#include "ops/array.h"
#include "ops/cat.h"
#include "ops/gather.h"
#include "ops/padding.h"
#include "ops/range.h"
#include "ops/ranges.h"
#include "ops/route.h"
#include "ops/shard.h"
#include "ops/stack.h"
#include "ops/tensor_array.h"
#include "ops/unbind.h"

namespace ext::ops {

enum AutogradRule {
  // Raises if an argument requires grad, and bumps the version of each `Tensor&` argument.
  kNonDifferentiable,
  // Autograd is skipped, because the operator mutates nothing and accepts only integer tensors.
  kIntegersOnly,
  // autograd/<family>.cpp registers the operator's autograd kernels.
  kOwnAutograd,
};

// `kFunction` implements the operator, and is the key by which other code finds this row.
template <auto kFunction>
struct Operator {
  const char* name;  // qualified, and with the overload's name if it has one
  AutogradRule autograd = kNonDifferentiable;
  // An argument that must be an integer tensor. If it requires grad, the error is about its dtype.
  std::string_view integer_argument = "";
  // For an `out=` overload, the name of the functional operator. Its errors start with that name.
  const char* out_variant_of = nullptr;
  bool has_direct_entry = true;
  // Set if small inputs can give a large output. The direct entry then always releases the GIL.
  bool always_releases_gil = false;
};

inline constexpr std::tuple kTable{
    Operator<stack::stack>{"ext::stack", kOwnAutograd},
    Operator<stack::stack_as>{"ext::stack.dtype_format", kOwnAutograd},
    Operator<stack::stack_out>{.name = "ext::stack.out", .out_variant_of = "ext::stack"},
    Operator<stack::stack_into>{
        .name = "ext::_stack_into", .out_variant_of = "ext::stack", .has_direct_entry = false},

    Operator<cat::cat>{"ext::cat", kOwnAutograd},
    Operator<cat::cat_out>{.name = "ext::cat.out", .out_variant_of = "ext::cat"},
    Operator<cat::cat_into>{
        .name = "ext::_cat_into", .out_variant_of = "ext::cat", .has_direct_entry = false},

    Operator<unbind::unbind>{"ext::unbind", kOwnAutograd},
    Operator<unbind::unbind_copy>{"ext::unbind_copy", kOwnAutograd},

    Operator<range::range>{.name = "ext::range", .always_releases_gil = true},

    Operator<ranges::ranges>{.name = "ext::ranges", .always_releases_gil = true},

    Operator<shard::shard_index>{"ext::shard_index", kIntegersOnly},
    Operator<shard::shard_range>{"ext::shard_range", kIntegersOnly},

    Operator<route::shard_route>{"ext::shard_route", kIntegersOnly},

    Operator<array::write>{.name = "ext::array_write", .integer_argument = "index"},
    Operator<array::read>{"ext::array_read", kOwnAutograd},
    Operator<array::write_rows>{.name = "ext::array_write_rows", .integer_argument = "index"},
    Operator<array::read_rows>{"ext::array_read_rows", kOwnAutograd},

    Operator<tensor_array::record>{"ext::_array_record", kOwnAutograd},
    Operator<tensor_array::record_many>{.name = "ext::_array_record_many",
                                        .integer_argument = "index"},
    Operator<tensor_array::splice>{.name = "ext::_array_splice", .integer_argument = "keep"},

    Operator<gather::gather>{"ext::array_gather", kOwnAutograd},
    Operator<gather::scatter>{.name = "ext::array_scatter", .integer_argument = "index"},
    Operator<gather::backward>{
        .name = "ext::_array_gather_backward", .autograd = kOwnAutograd, .has_direct_entry = false},

    Operator<padding::stack_padded>{"ext::stack_padded", kOwnAutograd},
    Operator<padding::to_padded>{"ext::to_padded", kOwnAutograd},
    Operator<padding::to_packed>{"ext::to_packed", kOwnAutograd},
    Operator<padding::row_ids>{
        .name = "ext::row_ids", .autograd = kIntegersOnly, .always_releases_gil = true},
    Operator<padding::from_padded>{
        .name = "ext::_from_padded", .autograd = kOwnAutograd, .has_direct_entry = false},
};

template <auto kFunction>
inline constexpr Operator<kFunction> kOperator = std::get<Operator<kFunction>>(kTable);

template <auto kFunction>
using Signature = std::remove_pointer_t<decltype(kFunction)>;

// Calls `visit` with each row.
template <class Visit>
void for_each_operator(const Visit& visit) {
  std::apply([&](const auto&... rows) { (visit(rows), ...); }, kTable);
}

EXT_EXPORT c10::OperatorHandle find_operator(const char* name);

// `handle<f>().call(...)` calls the operator through the dispatcher, with autograd, modes and
// tracers, all of which `f(...)` would skip.
template <auto kFunction>
const c10::TypedOperatorHandle<Signature<kFunction>>& handle() {
  // Looked up on first use, because static initialisers in other files register the schemas.
  static const auto found =
      find_operator(kOperator<kFunction>.name).template typed<Signature<kFunction>>();
  return found;
}

}  // namespace ext::ops
