// Collates the commonest samples without returning to Python for each field: dicts, tuples and
// lists that hold tensors, numbers and strings. Python's walk takes about 4 microseconds a field,
// which is most of the time of a small batch.
#pragma once

#include "python/entry.h"

namespace ext::python::collation {

// (batch, collate_other): returns the collated batch, with every leaf stacked. For each field that
// it does not take itself, it calls collate_other(samples, keys), where `keys` lead to that field.
PyObject* collate_plain_fields(Objects objects);

}  // namespace ext::python::collation
