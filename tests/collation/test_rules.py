# ruff: noqa: E501
"""`collate(fields=...)`: the four rules, dataclasses, `None` fields, and the advice in errors."""

import collections
import dataclasses
import functools
import itertools
import pickle
import random
import re

import numpy as np
import pytest
import torch

import torch_ext
from tests.collation.batches import REFUSALS, Pair, Tagged, assert_same, collate_with, in_worker
from tests.support.helpers import LAYOUTS, make
from torch_ext import Keep, Pack, Pad, Stack, collate

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:.*not writable")

t = torch.tensor

DTYPES = [torch.bool, torch.uint8, torch.int16, torch.int64, torch.half, torch.float, torch.double]


def nested_tuples(value):
    return tuple(map(nested_tuples, value)) if isinstance(value, list) else value


FORMS = {
    "tensor": lambda x: x,
    "array": torch.Tensor.numpy,
    "flipped array": lambda x: np.flip(np.flip(x.numpy()).copy()),
    "list": torch.Tensor.tolist,
    "tuple": lambda x: nested_tuples(x.tolist()),
}


def draw_rule(rng, rank):
    dtype = rng.choice([None, None, torch.bfloat16, torch.int32, *DTYPES])
    flags = [rng.choice([None, True]) for _ in range(3)]
    kind = rng.choice([Pad, Pad, Pad, Pack, Stack])
    if kind is Stack:
        return Stack(dtype=dtype), []
    if kind is Pack:
        return Pack(offsets=flags[0], positions=flags[1], row_ids=flags[2], dtype=dtype), [0]
    dims = rng.sample(range(rank), rng.randint(1, rank))
    lengths = [rng.choice([0, 2, 4, 40]) for _ in dims]
    length = rng.choice([None, None, lengths, lengths[0]])
    rule = Pad(
        rng.choice([0, 1]),
        dims=[dim - rank * rng.randrange(2) for dim in dims],
        length=length,
        multiple_of=rng.choice([1, 1, 4]),
        side=rng.choice(["left", "right"]),
        on_overflow="error" if length is None else rng.choice(["drop", "keep_last"]),
        mask=flags[0],
        dtype=dtype,
    )
    return rule, dims


def draw_call(seed):
    """Returns tensors, the same values in another form, and a rule that takes them."""
    rng = random.Random(seed)
    rank, form = rng.randint(1, 3), rng.choice(list(FORMS))
    rule, dims = draw_rule(rng, rank)
    is_list = form in ("list", "tuple")
    dtype = rng.choice([torch.bool, torch.int64, torch.double] if is_list else DTYPES)
    sizes, layouts = [1, 2, 3, 5, 33] + [0] * (not is_list), rng.choice([LAYOUTS[:1], LAYOUTS])
    base = [rng.choice(sizes) for _ in range(rank)]
    tensors = []
    for _ in range(rng.choice([1, 2, 5])):
        shape = [rng.choice(sizes) if d in dims else x for d, x in enumerate(base)]
        tensor = make(shape, dtype, rng.choice(layouts))
        if 0 not in tensor.stride():
            tensor.copy_(
                torch.rand(shape) * 100 if dtype != torch.bool else torch.rand(shape) > 0.5
            )
        else:
            tensor = torch.ones((), dtype=dtype).expand(shape)
        tensors.append(tensor)
    return tensors, [FORMS[form](x) for x in tensors], rule


def by_hand(tensors, rule):
    tensors = [x.to(rule.dtype or x.dtype) for x in tensors]
    if isinstance(rule, Stack):
        return torch.stack(tensors)
    if isinstance(rule, Pack):
        lengths = [len(x) for x in tensors]
        extras = [
            (rule.offsets, t([0, *itertools.accumulate(lengths)], dtype=torch.int32)),
            (rule.positions, torch.cat([torch.arange(n) for n in lengths])),
            (rule.row_ids, torch.arange(len(lengths)).repeat_interleave(t(lengths))),
        ]
        wanted = [extra for flag, extra in extras if flag]
        return (torch.cat(tensors), *wanted) if wanted else torch.cat(tensors)
    dims, shape = [dim % tensors[0].dim() for dim in rule.dims], list(tensors[0].shape)
    for at, dim in enumerate(dims):
        length = rule.length[at] if isinstance(rule.length, tuple) else rule.length
        length = max(x.shape[dim] for x in tensors) if length is None else length
        shape[dim] = -(-length // rule.multiple_of) * rule.multiple_of
        for row, x in enumerate(tensors):
            size = min(length, x.shape[dim])
            tensors[row] = x.narrow(
                dim, (x.shape[dim] - size) * (rule.on_overflow == "keep_last"), size
            )
    padded = torch.full((len(tensors), *shape), rule.fill, dtype=tensors[0].dtype)
    mask = torch.zeros(len(tensors), *(shape[dim] for dim in dims), dtype=torch.bool)
    for row, x in enumerate(tensors):
        is_left = rule.side == "left"
        box = [
            slice(n - k, n) if is_left else slice(k) for n, k in zip(shape, x.shape, strict=True)
        ]
        padded[(row, *box)] = x
        mask[(row, *(box[dim] for dim in dims))] = True
    return (padded, mask) if rule.mask else padded


@pytest.mark.sanitized
def test_generated_rules_give_what_slicing_gives():
    for seed in range(1000):
        tensors, samples, rule = draw_call(seed)
        ours = collate(samples, fields=rule)
        assert_same(ours, by_hand(tensors, rule))
        assert (ours[0] if isinstance(ours, tuple) else ours).is_contiguous()


def test_generated_rules_give_the_same_in_a_worker():
    calls = [(samples, {"fields": rule}) for _, samples, rule in map(draw_call, range(300))]
    assert_same(in_worker(collate_with, calls), list(map(collate_with, calls)))


@pytest.mark.kernel_only
def test_rules_make_no_tensor_for_each_sample():
    image, fields = np.ones((3, 4, 5), np.uint8), Pad(dims=(1, 2), mask=True, dtype=torch.float)
    sample = {"image": image, "boxes": [[1, 2.5]], "ids": (1, 2), "wave": torch.ones(3)}
    rules = {"image": fields, "boxes": Pad(), "ids": Pack(offsets=True), "wave": Pad(length=2, on_overflow="drop")}  # fmt: skip
    with torch.profiler.profile() as profile:
        collate([sample] * 4, fields=rules)
    assert not profile.events()


def test_named_extras_follow_their_field():
    batch = [{"in": {"ids": [5] * n, "n": n}, "x": torch.ones(n)} for n in (2, 1)]
    pack = Pack(offsets="cu", positions=True, row_ids="rows")
    ours = collate(batch, fields={"ids": pack, "x": Pad(mask="is_x")})
    inner = {"ids": (t([5, 5, 5]), t([0, 1, 0])), "cu": t([0, 2, 3]).int(), "rows": t([0, 0, 1])}
    padded = t([[1.0, 1], [1, 0]])
    assert_same(ours, {"in": inner | {"n": t([2, 1])}, "x": padded, "is_x": padded.bool()})


def test_new_key_joins_a_mapping_of_any_type_and_no_sample():
    batch = [collections.UserDict(ids=[1] * n) for n in (1, 2)]
    ours = collate(batch, fields={"ids": Pad(mask="mask")})
    assert type(ours) is collections.UserDict and list(ours) == ["ids", "mask"]
    assert list(batch[0]) == ["ids"]


@pytest.mark.parametrize("empty", [[], (), np.array([]), t([])])
def test_empty_sample_takes_its_dims_and_dtype_from_the_others(empty):
    other = t([[1, 2, 3], [4, 5, 2**24 + 1]])
    for given in (other, other.numpy(), other.tolist()):
        assert_same(collate([empty, given], fields=Pack()), other)
        for dims in (0, -1, (0, 1)):
            padded, mask = collate([empty, given], fields=Pad(dims=dims, mask=True))
            assert_same(padded, torch.stack([other * 0, other]))
            assert not mask[0].any() and mask[1].all()


def test_each_sample_is_cast_by_itself():
    rows = [t([2**40 + 1]), t([0.5, 1.5], dtype=torch.half), [2**60 + 1]]
    assert collate(rows, fields=Pack(dtype=torch.int64)).tolist() == [2**40 + 1, 0, 1, 2**60 + 1]
    assert collate([[2**60 + 1], [0.5]], fields=Stack(dtype=torch.int64)).tolist() == [
        [2**60 + 1],
        [0],
    ]
    image = np.ones((1, 2), np.uint8)
    assert collate([image, image[:0]], fields=Pad(-0.5, dtype=torch.half))[1].tolist() == [
        [-0.5] * 2
    ]
    assert_same(collate([1, 2.5], fields=Stack(dtype=torch.float)), t([1, 2.5]))


def test_one_rule_serves_each_leaf_and_stacks_scalars():
    batch = [{"a": [1] * n, "b": (np.ones(n, np.int8), n), "name": "x"} for n in (1, 2)]
    expected = {"a": t([1, 1, 1]), "b": [t([1, 1, 1]).char(), t([1, 2])], "name": ["x", "x"]}
    assert_same(collate(batch, fields=Pack()), expected)


def test_pad_and_fields_share_a_sample():
    batch = [{"ids": [1] * n, "labels": [2] * n, "raw": [3] * n} for n in (1, 2)]
    expected = {"ids": t([[1, 0], [1, 1]]), "labels": t([[2, -100], [2, 2]]), "raw": [[3], [3, 3]]}
    rules = {"labels": Pad(-100), "raw": Keep()}
    assert_same(collate(batch, pad={"ids": 0}, fields=rules), expected)
    assert_same(collate(batch, pad=0, fields=rules), expected)
    assert_same(collate(batch, pad={"labels": -100}, fields=Pad())["labels"], expected["labels"])


def test_rules_keep_gradients_and_subclasses():
    rows = [torch.ones(n, requires_grad=True) for n in (1, 3)]
    cut = collate(rows, fields=Pad(length=2, on_overflow="keep_last", dtype=torch.double))
    (cut.sum() + 10 * collate(rows, fields=Pack()).sum()).backward()
    assert [row.grad.tolist() for row in rows] == [[11], [10, 11, 11]]
    assert type(collate([x.detach().as_subclass(Tagged) for x in rows], fields=Pack())) is Tagged


@pytest.mark.parametrize("form", [torch.clone, torch.Tensor.numpy, torch.Tensor.tolist])
def test_memory_format_of_a_rule_holds_for_its_field(form):
    image = torch.arange(24).view(2, 3, 4)
    rule = Stack(dtype=torch.float, memory_format=torch.channels_last)
    ours = collate([{"a": form(image), "b": image}] * 2, fields={"a": rule})
    assert_same(ours["a"], torch.stack([image.float()] * 2))
    assert ours["a"].movedim(1, -1).is_contiguous() and ours["b"].is_contiguous()


def test_keep_gives_the_very_values():
    values = [torch.ones(2), None, {"a": [object()]}]
    kept = collate([{"x": x} for x in values], fields={"x": Keep()})["x"]
    assert type(kept) is list and all(a is b for a, b in zip(kept, values, strict=True))
    assert collate(tuple("ab"), fields=Keep()) == ["a", "b"]


def test_kept_values_arrive_from_a_worker():
    shared, loop = make((4, 3), torch.half).T, []
    loop.append(loop)
    values = [{"boxes": shared, "ids": (shared, [1, "a"])}, torch.ones(1).expand(3), None, t([])]
    ((ours, ours_loop),) = in_worker(functools.partial(collate, fields=Keep()), [[values, loop]])
    assert_same(ours, values)
    assert ours[0]["boxes"] is ours[0]["ids"][0] and ours[0]["boxes"].stride() == shared.stride()
    assert ours[1].stride() == (0,) and len(ours_loop) == 1


@dataclasses.dataclass(frozen=True, slots=True)
class Clip:
    wave: torch.Tensor
    rate: int
    speaker: str | None = None

    def __post_init__(self):
        assert self.wave.dim() == 1


@dataclasses.dataclass
class Other:
    rate: int


@pytest.mark.parametrize("run", [map, in_worker])
def test_dataclass_is_a_container(run):
    clips = [Clip(torch.ones(n), n) for n in (1, 2)]
    (ours,) = run(
        collate_with, [([{"clip": x} for x in clips], {"fields": {"wave": Pad(mask=True)}})]
    )
    assert type(ours["clip"]) is Clip and ours["clip"].speaker is None
    assert_same(ours["clip"].wave, (t([[1.0, 0], [1, 1]]), t([[True, False], [True, True]])))
    assert ours["clip"].rate.tolist() == [1, 2] and clips[0].rate == 1


def test_field_that_is_always_none_is_none():
    assert collate([None, None]) is None
    assert collate([(None, "a")] * 2, pad=0) == [None, ("a", "a")]
    assert collate([{"x": None}] * 2, fields={"x": Pad(mask="m")}) == {"x": None, "m": None}


@pytest.mark.parametrize(
    "rule", [Pad(-1, dims=[0, 1], length=np.int64(3), mask="m"), Pack(row_ids=True), Stack(dtype=torch.half), Keep()]
)  # fmt: skip
def test_rule_is_a_frozen_picklable_value(rule):
    assert pickle.loads(pickle.dumps(rule)) == eval(repr(rule)) == rule
    assert len({rule, dataclasses.replace(rule)}) == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        rule.dtype = None


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda: Pad("0"), RuntimeError, "Pad: fill is '0'; it must be a number"),
        (lambda: Pad(dims=[]), RuntimeError, "Pad: dims is (); it must be an int or several ints"),
        (lambda: Pad(dims=1.0), RuntimeError, "Pad: dims is 1.0; it must be an int or several ints"),
        (lambda: Pad(length=-1), RuntimeError, "Pad: length is -1; it must be one size, one for each of dims, or None"),
        (lambda: Pad(length=(1, 2)), RuntimeError, "Pad: length is (1, 2); it must be one size, or 1 like dims"),
        (lambda: Pad(multiple_of=0), RuntimeError, "Pad: multiple_of is 0; it must be a positive int64"),
        (lambda: Pad(side="top"), ValueError, "Pad: side is 'top'; it must be 'left' or 'right'"),
        (lambda: Pad(on_overflow="cut"), ValueError, "Pad: on_overflow is 'cut'; it must be 'error', 'drop' or 'keep_last'"),
        (lambda: Pad(mask=1), RuntimeError, "Pad: mask is 1; it must be the name of a new key, True or None"),
        (lambda: Pack(dtype="int32"), RuntimeError, "Pack: dtype is 'int32'; it must be a torch.dtype, such as torch.int32"),
        (lambda: Stack(dtype=torch.qint8), RuntimeError, "Stack: dtype is torch.qint8; it must be a dtype that is not quantized"),
        (lambda: Stack(memory_format=1), RuntimeError, "Stack: memory_format is 1; it must be a torch.memory_format"),
    ],
)  # fmt: skip
def test_rule_checks_its_arguments(call, kind, text):
    with pytest.raises(kind) as raised:
        call()
    assert str(raised.value) == f"torch_ext.{text}"


ROWS = [{"ids": np.ones(n, np.uint8), "n": n} for n in (2, 3)]
LONG = [torch.zeros(2**30, 0)] * 2

BAD_CALLS = [
    (ROWS, {"ids": 0}, {}, TypeError, "fields['ids'] is 0; it must be Pad(), Pack(), Stack(), Keep(), a mapping from key to such a rule, or None"),
    (ROWS, {"ids": Pad}, {}, TypeError, "fields['ids'] is the class Pad; it must be Pad()"),
    (ROWS, {"ids": Pad(), "idz": Pad()}, {}, ValueError, "fields['idz'] is given, but batch[0] has no such key"),
    (ROWS, {"ids": Pad()}, {"pad": {"ids": 0}}, ValueError, "pad['ids'] and fields['ids'] both apply to one field"),
    (ROWS, Pad(), {"pad": 0}, ValueError, "pad and fields both apply to one field"),
    (ROWS, Pad(), {"side": "left"}, ValueError, "side is 'left' and multiple_of is 1, but they apply only to pad"),
    (ROWS, None, {"pad": {"ids": Pad()}}, RuntimeError, "pad['ids'] is of type Pad; it must be a number of up to 64 bits, a mapping from key to fill, or None. Rules go in fields"),
    (ROWS, {"ids": Pad(-1)}, {}, RuntimeError, "fields['ids'].fill is -1, which does not fit uint8, the dtype of batch[:]['ids']"),
    (ROWS, {"ids": Pad(dims=1)}, {}, IndexError, "fields['ids'] is Pad(dims=1), and batch[0]['ids'] has 1 dims; the rule needs different dims in [-1, 1)"),
    (ROWS, {"ids": Pad(dims=(0, -1))}, {}, IndexError, "fields['ids'] is Pad(dims=(0, -1)), and batch[0]['ids'] has 1 dims"),
    (ROWS, {"ids": Pad(), "n": Pack()}, {}, IndexError, "fields['n'] is Pack(), and batch[0]['n'] has 0 dims; the rule needs a dim"),
    (ROWS, {"ids": Pad(mask="n")}, {}, ValueError, "fields['ids'] is Pad(mask='n'), but the key 'n' exists already beside batch[:]['ids']"),
    (ROWS, {"ids": Pack(offsets="a", row_ids="a")}, {}, ValueError, "fields['ids'] is Pack(offsets='a', row_ids='a'), but the key 'a' exists already"),
    ([[1]], Pad(mask="m"), {}, ValueError, "fields is Pad(mask='m'), but batch[:] is not in a mapping that could take the key 'm'; pass True in its place"),
    ([Pair([1], 2)], {"first": Pad(mask="m")}, {}, ValueError, "fields['first'] is Pad(mask='m'), but batch[:].first is not in a mapping"),
    ([Clip(torch.ones(1), 1), Other(1)], None, {}, TypeError, "batch[1] has the fields ('rate',); it must have ('wave', 'rate', 'speaker'), like batch[0]"),
    (LONG, Pack(offsets=True), {}, RuntimeError, "batch[:]: the samples have 2147483648 rows; int32 offsets allow at most 2147483647"),
]  # fmt: skip


@pytest.mark.parametrize(("batch", "fields", "options", "kind", "text"), BAD_CALLS)
def test_error_names_the_rule_and_the_field(batch, fields, options, kind, text):
    with pytest.raises(kind) as raised:
        collate(batch, fields=fields, **options)
    assert str(raised.value).startswith(f"ext::collate: {text}")


def under_x(*values):
    return [{"x": value} for value in values]


ADVICE = [
    (ROWS, None, "batch[1]['ids'] has shape [3]", "{'ids': Pad()}"),
    ([torch.ones(1), torch.ones(2)], None, "batch[1] has shape [2]", "Pad()"),
    ([(torch.ones(3, n, 99 * n), 0) for n in (40, 50)], None, "batch[1][0] has shape", "{0: Pad(dims=(1, 2))}"),
    (under_x(np.ones((8, 2)), np.ones((8, 3))), {"x": Pad(1)}, "batch[1]['x'] has shape [8, 3]", "{'x': Pad(fill=1, dims=1)}"),
    (under_x(np.ones((1, 2)), np.ones((2, 3))), {"x": Pack()}, "batch[1]['x'] has shape [2, 3]", "{'x': Pad(dims=(0, 1))}"),
    (under_x([1], [1, 2]), None, "batch[1]['x'] has length 2", "{'x': Pad()}"),
    (under_x([[1, 2]], []), None, "batch[1]['x'] has length 0", "{'x': Pad()}"),
    (under_x([[1], [2]], [[1, 2], [3, 4]]), None, "batch[1]['x'][0] has length 2", "{'x': Pad(dims=1)}"),
    (under_x([1], [1, 2, 3]), {"x": Pad(length=2)}, "batch[1]['x'] has size 3 along dim 0; it must be at most 2", "{'x': Pad(length=2, on_overflow='drop')}"),
    (under_x(torch.ones(2), torch.ones(2, 2)), None, "batch[1]['x'] has shape [2, 2]", "{'x': Keep()}"),
    (under_x(["a"], ["a", "b"]), None, "batch[1]['x'] has length 2", "{'x': Keep()}"),
    (under_x(torch.ones(2), None), None, "batch[1]['x'] is None", "{'x': Keep()}"),
    (under_x(None, {1}), None, "batch[1]['x'] is of type set", "{'x': Keep()}"),
    (under_x("a", "b"), {"x": Pack()}, "batch[0]['x'] is 'a'; it must hold numbers", "{'x': Keep()}"),
    (under_x([[1], [2, 3]]), {"x": Pad()}, "batch[0]['x'] cannot be collated: its inner lists differ", "{'x': Keep()}"),
    ([([1], [2, 3])], Pad(), "batch[0] cannot be collated: its inner lists differ", "{0: Pad(), 1: Pad()}"),
    ([{"mask": [1], "ids": [2]}], Pad(7), "fields is Pad(fill=7) for 2 leaves", "{'mask': Pad(), 'ids': Pad(fill=7)}"),
]  # fmt: skip


@pytest.mark.parametrize(("batch", "fields", "fault", "advice"), ADVICE)
def test_error_shows_a_rule_that_solves_it(batch, fields, fault, advice):
    with pytest.raises(REFUSALS, match=f"^ext::collate: {re.escape(fault)}") as raised:
        collate(batch, fields=fields)
    assert str(raised.value).partition("fields=")[2] == advice
    assert torch_ext.collate(batch, fields=eval(advice)) is not None


@pytest.mark.parametrize("rows", [3, 70, 700], ids=["one call", "groups", "threads"])
@pytest.mark.parametrize("dtype", [None, torch.double])
def test_fields_of_any_size_are_padded_and_packed(rows, dtype):
    for layout in ("contiguous", "permuted"):
        samples = [make((n * 37 % 301, 3), torch.int32, layout) for n in range(1, rows + 1)]
        padded = torch.nn.utils.rnn.pad_sequence(samples, batch_first=True, padding_value=-1)
        assert_same(collate(samples, fields=Pad(-1, dtype=dtype)), padded.to(dtype))
        assert_same(collate(samples, fields=Pack(dtype=dtype)), torch.cat(samples).to(dtype))


def test_a_subclass_of_pad_takes_the_same_choices():
    class Tail(Pad):
        pass

    rule = Tail(length=1, on_overflow="keep_last")
    assert collate([[1, 2], [3]], fields=rule).tolist() == [[2], [3]]
