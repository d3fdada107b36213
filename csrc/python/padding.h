// row_ids' entry, which always releases the GIL: a few offsets can ask for a large output.
#pragma once

#include "python/entry.h"

namespace ext::python {

template <>
inline PyObject* entry<ops::padding::row_ids>(Objects objects) {
  Arguments<ops::padding::row_ids> arguments;
  if (!parse_arguments(objects, arguments)) Py_RETURN_NOTIMPLEMENTED;
  return call<ops::padding::row_ids>(arguments, /*release_gil=*/true);
}

}  // namespace ext::python
