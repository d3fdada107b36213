// The Python bindings of shared_segment.h, which torch_ext/collation/transport uses.
#pragma once

#include <torch/csrc/python_headers.h>

namespace ext::python::collation {

// Adds the classes Segment and Lease, and the functions private_leaf and send_leaf.
void bind_transport(PyObject* module);

}  // namespace ext::python::collation
