// Typed dispatcher handles, for the layers that call an operator: autograd and the direct entries.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>
#include <string_view>
#include <tuple>
#include <vector>

namespace ext::handles {

template <class Signature>
struct Handle {
  const char* name;
  const char* overload = "";
};

// Looked up on first use: schemas are registered by static initialisers in other files.
template <const auto& kHandle>
const auto& typed() {
  static const auto handle = []<class Signature>(const Handle<Signature>& named) {
    return c10::Dispatcher::singleton()
        .findSchemaOrThrow(named.name, named.overload)
        .template typed<Signature>();
  }(kHandle);
  return handle;
}

using at::Tensor;
using TensorPair = std::tuple<Tensor, Tensor>;

inline constexpr Handle<Tensor(at::TensorList, int64_t)> kStack{"ext::stack"};
inline constexpr Handle<Tensor&(at::TensorList, int64_t, Tensor&)> kStackOut{"ext::stack", "out"};
inline constexpr Handle<void(at::TensorList, int64_t, Tensor&)> kStackInto{"ext::_stack_into"};
inline constexpr Handle<std::vector<Tensor>(const Tensor&, int64_t)> kUnbind{"ext::unbind"};
inline constexpr Handle<std::vector<Tensor>(const Tensor&, int64_t)> kUnbindCopy{
    "ext::unbind_copy"};
inline constexpr Handle<Tensor(const Tensor&, const Tensor&, const Tensor&,
                               std::optional<at::ScalarType>, std::optional<at::Device>)>
    kRange{"ext::range"};
inline constexpr Handle<TensorPair(const Tensor&, const Tensor&, const std::optional<Tensor>&,
                                   std::optional<c10::SymInt>, const at::Scalar&,
                                   std::optional<at::ScalarType>, std::string_view)>
    kRanges{"ext::ranges"};
inline constexpr Handle<Tensor(const Tensor&, int64_t, int64_t, int64_t, int64_t, std::string_view)>
    kShardIndex{"ext::shard_index"};
inline constexpr Handle<TensorPair(const Tensor&, int64_t, int64_t, int64_t)> kShardRange{
    "ext::shard_range"};

using ArrayWrite = void(Tensor&, const Tensor&, const Tensor&, int64_t, std::string_view);
using ArrayRead = Tensor(const Tensor&, const Tensor&, int64_t, std::string_view);
inline constexpr Handle<ArrayWrite> kArrayWrite{"ext::array_write"};
inline constexpr Handle<ArrayRead> kArrayRead{"ext::array_read"};
inline constexpr Handle<ArrayWrite> kArrayWriteRows{"ext::array_write_rows"};
inline constexpr Handle<ArrayRead> kArrayReadRows{"ext::array_read_rows"};
inline constexpr Handle<void(Tensor&, Tensor&, const Tensor&, const Tensor&)> kArrayRecord{
    "ext::_array_record"};

}  // namespace ext::handles
