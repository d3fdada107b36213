// Marks a function of libtorch_ext.so that the Python entries in _C.so call. All else is hidden.
//
// A hidden static in a header exists once in each library. So state belongs in a .cpp file.
#pragma once

#define EXT_EXPORT __attribute__((visibility("default")))
