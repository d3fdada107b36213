// The direct entry of torch_ext.ranges, whose bounds may be Python numbers, as in range.h.
#pragma once

#include "python/range.h"

namespace ext::python {

template <>
inline PyObject* function_entry<ops::ranges::ranges>(Objects objects) {
  Arguments<ops::ranges::ranges, TensorOrNumber> arguments;
  if (!parse_arguments(objects, arguments)) Py_RETURN_NOTIMPLEMENTED;
  auto& [starts, ends, steps, output_size, fill, dtype, on_overflow] = arguments;
  if (!dtype) {
    dtype = default_range_dtype({starts.dtype, ends.dtype, steps ? steps->dtype : at::kLong});
  }
  return call<ops::ranges::ranges>(arguments, /*release_gil=*/true);
}

}  // namespace ext::python
