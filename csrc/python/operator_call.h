// The callable behind `torch.ops.ext.<name>`. It puts a call's arguments in the order of the
// schema and tries the direct entry. Whatever that does not take goes to PyTorch's boxed call, for
// which this object stands in every other respect.
#pragma once

#include "python/entry.h"

namespace ext::python {

// Takes the boxed callable, and a tuple with a (name, positional, keywords, defaults) for each
// overload, in the order to try them: its qualified name, how many arguments may come by position,
// and tuples of all arguments' interned names and default values. `...` stands for no default.
PyObject* make_operator_call(Objects objects);

}  // namespace ext::python
