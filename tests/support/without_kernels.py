"""Runs the operators on CPU tensors as a device without kernels would."""

import contextlib
import functools
import warnings

import torch

import torch_ext
from tests.support.entries import Sample
from tests.support.opinfos import FAMILIES, OPS

_ENTRIES = {info.op: info for info in OPS}


def without_a_kernel(op, key="XPU"):
    """Calls what the dispatcher holds for another device, with CPU tensors."""
    info = _ENTRIES.get(op)
    if info and info.returns_views:  # its kernel serves every device
        return torch_ext.decompositions()[op]
    if info and info.traced_as:
        return functools.partial(_out_form, op, without_a_kernel(info.traced_as, key))
    # The dispatcher would fall back on the kernel, which a test would then compare with itself.
    assert op.has_kernel_for_dispatch_key(key), f"{op} has no decomposition registered for {key}"
    return functools.partial(op.redispatch, torch.DispatchKeySet(getattr(torch.DispatchKey, key)))


def _out_form(op, write, *args, **kwargs):
    write(**Sample(args, kwargs).by_name(op))
    return kwargs["out"]


@contextlib.contextmanager
def decompositions_as_cpu_kernels():
    """Gives the set of operators whose decomposition has run."""
    called = set()

    def run(op, decomposition, *args, **kwargs):
        called.add(op)
        return decomposition(*args, **kwargs)

    with torch.library._scoped_library("ext", "IMPL") as library:
        for op in (op for family in FAMILIES for op in family.decomposed_ops()):
            library.impl(op, functools.partial(run, op, without_a_kernel(op)), "CPU")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that this replaces a kernel
            for op in (info.op for info in OPS if info.traced_as):
                library.impl(op, op.decompose, "CPU", allow_override=True)
        yield called
