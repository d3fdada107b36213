"""Makes one generated call. A valid one must match its oracle, and any other be refused."""

import collections
import functools

import torch

import torch_ext
from tests import oracles
from tests.fuzz.arguments import Arguments
from tests.fuzz.calls import CALLS
from tests.fuzz.validity import IS_VALID, TooLargeToCheckError

NAMES = list(CALLS)


def check_seeds(seeds):
    """How many calls of each operator were "right", "refused" or "skipped"."""
    outcomes = collections.Counter()
    for seed in seeds:
        name = NAMES[seed % len(NAMES)]
        try:
            outcomes[name, _check(name, Arguments(seed))] += 1
        except Exception as error:
            raise AssertionError(f"seed {seed}, {name}: {error!r}") from error
    return outcomes


@functools.cache
def _operator(name):
    return torch.ops.ext.stack.out if name == "stack_out" else getattr(torch.ops.ext, name).default


@functools.cache
def _positional(name):
    return [each.name for each in _operator(name)._schema.arguments if not each.kwarg_only]


def _is_of_the_same_kind(new, old):
    if isinstance(old, list):
        return isinstance(new, list) and all(isinstance(x, torch.Tensor) for x in new)
    return type(new) is type(old) and not (type(new) is int and new >= 2**63)


def _check(name, draw):
    named = CALLS[name](draw)
    is_typed = True
    if draw.rarely(0.3):
        key = draw.choice(list(named))
        old, named[key] = named[key], draw.instead_of(named[key])
        is_typed = _is_of_the_same_kind(named[key], old)
        if not is_typed and (key == "out" or name in ("range", "ranges")):
            named[key] = {}  # None or a number may be right here
    args = [named.pop(key) for key in _positional(name) if key in named]
    try:
        is_valid = is_typed and IS_VALID[name](*args, **named)
    except TooLargeToCheckError:
        return "skipped"

    function_name = name.removesuffix("_out")
    function = _operator(name) if draw.rarely(0.3) else getattr(torch_ext, function_name)
    out = named.get("out")
    out_shape = getattr(out, "shape", None)
    before = [buffer.clone() for buffer in draw.buffers]
    try:
        result = function(*args, **named)
    except (RuntimeError, IndexError, ValueError) as error:
        if is_valid:
            raise
        assert str(error).startswith(f"ext::{function_name}"), f"unclear: {error}"
        assert all(map(torch.equal, draw.buffers, before)), "a refused call wrote"
        assert getattr(out, "shape", None) == out_shape, "a refused call resized out"
        return "refused"
    assert is_valid, "an invalid call returned"

    assert out is None or result is out
    actual = _bits(result)
    after = before
    if out is not None or result is None:
        after = [buffer.clone() for buffer in draw.buffers]
        for buffer, old_bytes in zip(draw.buffers, before, strict=True):
            buffer.copy_(old_bytes)
    oracle = getattr(oracles, "range_" if name == "range" else name)
    assert actual == _bits(oracle(*args, **named)), "another result than the oracle's"
    assert all(map(torch.equal, draw.buffers, after)), "other arguments than the oracle leaves"
    return "right"


def _bits(result):
    if isinstance(result, torch.Tensor):
        values = result.resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)
        flat = values.as_strided((values.numel(),), (1,))
        return result.dtype, result.shape, flat.view(torch.uint8).numpy().tobytes()
    return [_bits(each) for each in result or ()]
