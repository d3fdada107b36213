// The loops over samples that would be too slow in Python for `torch_ext.collate`. Each function
// returns NotImplemented for input that it does not handle; the Python code then converts that
// input or raises an error. Each comment below starts with the function's Python arguments.
#pragma once

#include "python/entry.h"

namespace ext::python::collation {

inline constexpr const char* kOp = "ext::collate";

// (items): returns a list of the first item of each type in a list or a tuple, provided that there
// are only a few types.
PyObject* one_of_each_type(Objects objects);

// (batch, keys): transposes a batch of dicts. For each key in the tuple `keys`, it returns a list
// of every dict's value. Every dict must have exactly those keys.
PyObject* dict_columns(Objects objects);

// (samples, dtype, rule): returns the dtype and shape of each tensor that join_samples would
// return.
//
// The samples must all have one type: Python numbers, nested lists or tuples of numbers, or CPU
// tensors that need no gradient. If `dtype` is given, they are NumPy arrays or scalars instead, and
// the first has that dtype. `rule` is a `Layout` of torch_ext/collation/layouts.py.
PyObject* measure_samples(Objects objects);

// (samples, dtype, rule, outputs): returns a list of the joined samples and, if the rule asks for
// it, their mask or offsets. These are the tensors in `outputs`, or new ones if that is None.
PyObject* join_samples(Objects objects);

}  // namespace ext::python::collation
