"""The types in which a family describes itself to the generic tests; see tests/ops/*_entries.py."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch.utils._pytree import tree_map_only

from tests.support.helpers import DENSE_DTYPES, WRITABLE_LAYOUTS, moved, random_bits

ext = torch.ops.ext


# A shape, and a dim that it has.
SHAPES = [((2, 3, 4), 1), ((5,), 0), ((3, 1, 2, 4), -1), ((0, 3), 1), ((2, 0), -1), ((1, 1), 0)]


def writable(layout):
    return layout if layout in WRITABLE_LAYOUTS else "contiguous"


def int_ones(*shape):
    return torch.ones(shape, dtype=torch.int64)


def expanded_zeros(*shape):
    """Of any size, in eight bytes."""
    return torch.zeros((), dtype=torch.int64).expand(shape)


def written_names(op):
    return [x.name for x in op._schema.arguments if x.alias_info and x.alias_info.is_write]


def variant_of(write):
    """The functional operator that tracers put in the place of a write."""
    return getattr(ext, f"_{write._opname.lstrip('_')}_functional").default


class Call(NamedTuple):
    function: Callable
    args: tuple
    kwargs: dict

    def run(self):
        return self.function(*self.args, **self.kwargs)


def call(function, *args, **kwargs):
    return Call(function, args, kwargs)


@dataclasses.dataclass
class Sample:
    args: tuple
    kwargs: dict = dataclasses.field(default_factory=dict)

    def run(self, operator):
        """What the call returns, and its arguments afterwards."""
        return operator(*self.args, **self.kwargs), self.args, self.kwargs

    def to(self, device):
        return Sample(*moved((self.args, self.kwargs), device))

    def by_name(self, op):
        """Every argument of `op`'s schema, with the defaults filled in."""
        arguments = op._schema.arguments
        given = dict(zip((x.name for x in arguments), self.args, strict=False), **self.kwargs)
        return {x.name: given.get(x.name, x.default_value) for x in arguments}

    def replacing(self, old, new):
        """The sample with `new` wherever it has the tensor `old`."""
        arguments = self.args, self.kwargs
        return Sample(*tree_map_only(torch.Tensor, lambda x: new if x is old else x, arguments))


@dataclasses.dataclass(frozen=True, kw_only=True)
class OpInfo:
    """A public operator. Its fields decide which generic tests run, and what they expect."""

    op: Callable
    function: Callable
    keywords: tuple = ()  # those that make `function` call this overload, if it has several
    reference: Callable  # the oracle: slow, and plainly right
    generate: Callable  # (dtype, layout, fill) -> samples, the first of them with no size below 2
    dtypes: tuple = DENSE_DTYPES
    typical_dtype: torch.dtype = torch.float

    # For the fuzzer.
    draw: Callable  # (Arguments) -> mostly valid arguments, by their names in the schema
    is_valid: Callable  # the contract's conditions, stated apart from the operator's checks
    takes_numbers: bool = False  # whether `function` takes a Python number for a tensor

    differentiable: bool = False
    returns_views: bool = False
    may_be_channels_last: bool = False  # whether new results are not always contiguous
    has_vmap_rule: bool = True
    takes_jagged: bool = False
    shape_depends_on_data: bool = False
    size_argument: str | None = None  # the keyword that fixes such a shape
    stock: Callable | None = None  # what `function` hands a foreign type to; it has our results
    traced_as: Callable | None = None  # for an `out=` form, the private write that does its work

    # (Call of `function`) -> the same as a Sample for `op`, or None if only `function` refuses it
    to_sample: Callable = lambda call: Sample(call.args, call.kwargs)

    launches: int = 1  # of CUDA kernels, for the first sample that needs no wait if there is one
    may_stay_on_cpu: tuple = ()  # positions of tensors that may, beside others on a GPU

    @property
    def name(self):
        return self.op.name().removeprefix("ext::").replace(".", "_")

    @property
    def writes(self):
        return bool(written_names(self.op))

    @property
    def returns_new_tensors(self):
        return not self.writes and not self.returns_views

    @property
    def can_be_captured(self):
        return not self.shape_depends_on_data or self.size_argument is not None

    def samples(self, dtype=None, layout="permuted", fill=random_bits):
        """Equal calls give equal samples in fresh memory."""
        torch.manual_seed(0)
        return list(self.generate(dtype or self.typical_dtype, layout, fill))

    def has_promised_layout(self, output):
        if self.may_be_channels_last:
            output = output.permute(sorted(range(output.dim()), key=lambda d: -output.stride(d)))
        return output.is_contiguous()

    def has_known_shape(self, sample):
        return not self.shape_depends_on_data or self.size_argument in sample.kwargs

    def destination(self, sample):
        """The tensor that a write changes."""
        (name,) = written_names(self.op)
        return sample.by_name(self.op)[name]


@dataclasses.dataclass(frozen=True)
class PrivateOp:
    """An operator that has no public function, but that a saved program can name."""

    op: Callable
    reference: Callable
    sample: Callable  # () -> Sample
    has_decomposition: bool = True


class DeviceAssertion(NamedTuple):
    code: str  # a call, where `t` and `ones` make CUDA tensors
    text: str
    returns_first: bool = True  # whether the call itself is sure not to meet the assertion


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family:
    """A table of calls is a function, so that each test gets tensors of its own."""

    name: str
    ops: Sequence[OpInfo]
    private_ops: Sequence[PrivateOp] = ()
    # Of all its operators, variants included. Saved programs rely on them: add, but never change.
    schemas: Sequence[str]

    # The family's test file pins the text of these two.
    bad_without_data: Callable  # () -> calls that are refused on meta tensors too
    bad_values: Callable = list  # () -> calls that are refused for their values or devices
    device_assertions: Sequence[DeviceAssertion] = ()
    # For "function: argument", a call of that int argument, for which 1 is a valid value.
    int_arguments: Mapping[str, Callable] = dataclasses.field(default_factory=dict)

    impossible_sizes: Callable  # (vast) -> calls that no memory holds; `vast` has 2^58 int64s
    too_large: Callable  # (n) -> pairs of a call that needs 8n bytes or more, and its error
    long_calls: Callable  # (n) -> calls on about n elements, with no views among the arguments
    other_calls: Callable = list  # () -> calls on paths that the samples miss, to look for leaks

    def decomposed_ops(self):
        """Those with a decomposition of their own. A variant's is that of its write."""
        ops = {info.traced_as or info.op for info in self.ops}
        return ops | {private.op for private in self.private_ops if private.has_decomposition}

    def variants(self):
        return {variant_of(op) for op in self.decomposed_ops() if written_names(op)}

    def all_ops(self):
        listed = {entry.op for entry in (*self.ops, *self.private_ops)}
        return listed | self.decomposed_ops() | self.variants()
