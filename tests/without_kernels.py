"""Runs the operators on CPU tensors as a device without kernels would."""

import contextlib
import functools
import warnings

import torch

import torch_ext

ext = torch.ops.ext


def without_a_kernel(op, key="XPU"):
    """Calls what the dispatcher holds for another device, with CPU tensors."""
    if op is ext.unbind.default:  # its kernel serves every device
        return torch_ext.decompositions()[op]
    if op is ext.stack.out:
        into = without_a_kernel(ext._stack_into.default, key)
        return lambda tensors, dim=0, *, out: (into(tensors, dim, out), out)[1]
    # The dispatcher would fall back on the kernel, which a test would then compare with itself.
    assert op.has_kernel_for_dispatch_key(key), f"{op} has no decomposition registered for {key}"
    return functools.partial(op.redispatch, torch.DispatchKeySet(getattr(torch.DispatchKey, key)))


@contextlib.contextmanager
def decompositions_as_cpu_kernels():
    """Gives the set of operators whose decomposition has run."""
    called = set()

    def run(op, decomposition, *args, **kwargs):
        called.add(op)
        return decomposition(*args, **kwargs)

    with torch.library._scoped_library("ext", "IMPL") as library:
        for op in torch_ext.decompositions():
            library.impl(op, functools.partial(run, op, without_a_kernel(op)), "CPU")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that this replaces a kernel
            library.impl(ext.stack.out, ext.stack.out.decompose, "CPU", allow_override=True)
        yield called
