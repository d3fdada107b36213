// The callable behind `torch.ops.ext.<name>`. It puts a call's arguments in the order of the schema
// and tries the direct entry (see entry.h). If that returns NotImplemented, it calls PyTorch's
// original, boxed callable. It also forwards attribute access and hashing to that callable.
#pragma once

#include "python/entry.h"

namespace ext::python {

// Takes the boxed callable, and a tuple that describes the overloads in the order to try them. Each
// description is (name, positional, keywords, defaults): the overload's qualified name, how many
// arguments may be passed by position, the interned names of all arguments, and their default
// values, with `...` for no default.
PyObject* make_operator_call(Objects objects);

}  // namespace ext::python
