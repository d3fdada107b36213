"""Makes one generated call. A valid one must match its oracle, and any other be refused."""

import collections
import functools
import inspect

import torch

from tests.fuzz.arguments import Arguments
from tests.fuzz.validity import TooLargeToCheckError
from tests.support.opinfos import OPS

_MAY_BE_NONE = ("out", "dtype", "memory_format")


def check_seeds(seeds, ops=OPS):
    """How many calls of each operator were "right", "refused" or "skipped"."""
    outcomes = collections.Counter()
    for seed in seeds:
        # An operator's calls stay the same when another operator is added.
        turn, info = seed // len(ops), ops[seed % len(ops)]
        try:
            outcomes[info.name, _check(info, Arguments(turn))] += 1
        except Exception as error:
            raise AssertionError(f"seed {seed}, {info.name}: {error!r}") from error
    return outcomes


@functools.cache
def _positional(op, function):
    """The names of the arguments that both take by position."""
    keywords = inspect.getfullargspec(function).kwonlyargs
    return [x.name for x in op._schema.arguments if not x.kwarg_only and x.name not in keywords]


def _is_of_the_same_kind(new, old):
    if isinstance(old, list):
        return isinstance(new, list) and all(isinstance(x, torch.Tensor) for x in new)
    return type(new) is type(old) and not (type(new) is int and new >= 2**63)


def _check(info, draw):
    named = info.draw(draw)
    is_typed = True
    if draw.rarely(0.3):
        key = draw.choice(list(named))
        old, named[key] = named[key], draw.instead_of(named[key])
        is_typed = _is_of_the_same_kind(named[key], old)
        if not is_typed and (key in _MAY_BE_NONE or info.takes_numbers):
            named[key] = {}  # None or a number may be right here
    args = [named.pop(key) for key in _positional(info.op, info.function) if key in named]
    try:
        is_valid = is_typed and info.is_valid(*args, **named)
    except TooLargeToCheckError:
        return "skipped"

    function = info.op if draw.rarely(0.3) else info.function
    out = named.get("out")
    out_shape = getattr(out, "shape", None)
    before = [buffer.clone() for buffer in draw.buffers]
    try:
        result = function(*args, **named)
    except (RuntimeError, IndexError, ValueError) as error:
        if is_valid:
            raise
        assert str(error).startswith(info.op._schema.name), f"unclear: {error}"
        assert all(map(torch.equal, draw.buffers, before)), "a refused call wrote"
        assert getattr(out, "shape", None) == out_shape, "a refused call resized out"
        return "refused"
    assert is_valid, "an invalid call returned"

    assert out is None or result is out
    actual = _bits(result)
    after = before
    if info.writes:
        after = [buffer.clone() for buffer in draw.buffers]
        for buffer, old_bytes in zip(draw.buffers, before, strict=True):
            buffer.copy_(old_bytes)
    assert actual == _bits(info.reference(*args, **named)), "another result than the oracle's"
    assert all(map(torch.equal, draw.buffers, after)), "other arguments than the oracle leaves"
    return "right"


def _bits(result):
    if isinstance(result, torch.Tensor):
        values = result.resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)
        flat = values.as_strided((values.numel(),), (1,))
        return result.dtype, result.shape, flat.view(torch.uint8).numpy().tobytes()
    return [_bits(each) for each in result or ()]
