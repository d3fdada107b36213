// EXT_EXPORT marks a function of libtorch_ext.so that the Python bindings in _C.so call. All other
// symbols are hidden.
//
// A static variable defined in a header is hidden too, so each of the two libraries gets its own
// copy. State that they share must therefore be defined in a .cpp file.
#pragma once

#define EXT_EXPORT __attribute__((visibility("default")))
