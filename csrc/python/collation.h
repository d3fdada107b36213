// The loops over samples that `torch_ext.collate` cannot afford in Python. Each entry returns
// NotImplemented for what it does not take, and leaves it to Python to convert or to explain.
#pragma once

#include "python/entry.h"

namespace ext::python::collation {

// (items): a list of the first item of each type in a list or a tuple, if there are only a few.
PyObject* one_of_each_type(Objects objects);

// (batch, keys): for each of a tuple of keys, a list of what each dict holds under it. Every dict
// must have exactly those keys.
PyObject* dict_columns(Objects objects);

// (samples, dtype, fill, multiple_of, pads_left): the dtype and shape that join_samples would give.
//
// The samples have one type: Python numbers, or lists of them; CPU tensors that need no gradient;
// or, if `dtype` is given, NumPy arrays or scalars, of which the first has that dtype. Unless
// `fill` is None, their first dim is padded.
PyObject* measure_samples(Objects objects);

// (the same, out): stacks the samples into `out`, or into a new tensor if that is None.
PyObject* join_samples(Objects objects);

// (storage): maps all the pages of a new shared segment, which is quicker than a fault for each.
PyObject* map_pages(Objects objects);

}  // namespace ext::python::collation
