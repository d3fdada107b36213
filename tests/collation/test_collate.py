# ruff: noqa: E501
import collections
import contextlib
import pickle
import random
import sys
import types

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

import torch_ext
from tests.collation.batches import (
    EACH_LEAF_WITH_ONES,
    NUMPY_CODES,
    REFUSALS,
    Pair,
    Tagged,
    assert_same,
    collate_with,
    draw_batch,
    in_worker,
)
from tests.support.helpers import (
    ROOT,
    make,
    run_python,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*fork", "ignore:.*not writable", "ignore:.*masked element", "ignore:.*extremely slow"
)

Swapped = collections.namedtuple("Swapped", "second first")


class TaggedArray(np.ndarray):
    pass


def assert_does_as_the_default(batch):
    try:
        expected = default_collate(batch)
    except REFUSALS as error:
        with pytest.raises(type(error), match=r"ext::collate: batch\[\d"):
            torch_ext.collate(batch)
    else:
        assert_same(torch_ext.collate(batch), expected)


# Without the new arguments


def read_only(values):
    values.flags.writeable = False
    return values


GRID = np.arange(12).reshape(3, 4)
RECORDS = np.array([(1, 2.5), (3, 4.5)], [("flag", "u1"), ("value", "f4")])

ODD_SAMPLES = {
    "plain": GRID,
    "transposed": GRID.reshape(4, 3).T,
    "stepped": np.arange(24).reshape(3, 8)[:, ::2],
    "broadcast": np.broadcast_to(np.arange(4), (3, 4)),
    "read-only": read_only(GRID.copy()),
    "unaligned": np.frombuffer(bytearray(range(97)), np.int64, offset=1).reshape(3, 4),
    "unpickled": pickle.loads(pickle.dumps(GRID)),
    "subclass": GRID.view(TaggedArray),
    "nothing masked": np.ma.masked_less(GRID, 0),
    "of float64": GRID / 2,
    "of uint64": GRID.astype(np.uint64),
    "of bools": GRID > 5,
    "of long doubles": GRID.astype(np.longdouble),
    "of objects": GRID.astype(object),
    "of strings": GRID.astype(str),
    "of dates": GRID.astype("datetime64[s]"),
    "of records": RECORDS,
    "another shape": GRID[:2],
    "empty": GRID[:0],
    "0-d": np.array(7),
    "tensor": torch.arange(12).view(3, 4),
    "0-d tensor": torch.tensor(7),
    "nested lists": GRID.tolist(),
    "int": 3,
    "least int": -(2**63),
    "huge int": 2**63,
    "giant int": 10**400,
    "bool": True,
    "float": 0.1,
    "complex": 1j,
    "int32": np.int32(-5),
    "int64": np.int64(2**62 + 1),
    "float32": np.float32(0.1),
    "float64": np.float64(0.1),
    "bool_": np.True_,
    "timedelta": np.timedelta64(1, "s"),
    "str_": np.str_("a"),
    "str": "a",
    "set": {1},
}


@pytest.mark.parametrize("sample", ODD_SAMPLES.values(), ids=ODD_SAMPLES)
def test_each_kind_of_leaf_gives_what_the_default_gives(sample):
    assert_does_as_the_default([{"x": sample}] * 3)


@pytest.mark.parametrize("first", ODD_SAMPLES.values(), ids=ODD_SAMPLES)
def test_two_kinds_of_leaf_give_what_the_default_gives_if_it_does_so_in_both_orders(first):
    def by_default(batch):
        with contextlib.suppress(*REFUSALS):
            return default_collate(batch)
        return None

    for later in ODD_SAMPLES.values():
        forward, backward = by_default([first, later]), by_default([later, first])
        if not all(isinstance(x, torch.Tensor) for x in (forward, backward)):
            continue
        # The default takes a Python float for a float32 unless it comes first.
        has_python_float = float in (type(first), type(later))
        if forward.dtype == backward.dtype and not has_python_float:
            assert_same(torch_ext.collate([first, later]), forward)


@pytest.mark.parametrize("code", NUMPY_CODES.replace("L", "g"))
def test_numpy_scalars_give_what_the_default_gives(code):
    assert_does_as_the_default(list(np.array([0, 1, 100.25]).astype(code)))


@pytest.mark.parametrize(
    "sample",
    [GRID[::-1], GRID[:, ::-2], GRID.astype(">i8"), GRID.T.astype(">f4")[::-1], RECORDS["value"]],
)
@pytest.mark.parametrize("rule", [None, torch_ext.Pad(), torch_ext.Stack()])
def test_takes_arrays_that_no_tensor_can_view(sample, rule):
    plain = np.array(sample.tolist(), sample.dtype.name)
    for batch in ([sample, sample], [plain, sample], [sample, plain]):
        assert_same(torch_ext.collate(batch, fields=rule), default_collate([plain, plain]))


def test_takes_uint64_scalars_too():
    values = np.array([1, 2**64 - 1], np.uint64)
    assert_same(torch_ext.collate(list(values)), torch.from_numpy(values))


def test_reads_a_memory_map(tmp_path):
    mapped = np.memmap(tmp_path / "rows", np.uint16, "w+", shape=(3, 4))
    mapped[:] = GRID
    assert_does_as_the_default(list(mapped))


@pytest.mark.parametrize(
    "batch",
    [
        [{"a": 1, "b": 2}, {"b": 3, "a": 5}],
        [{"a": 1, "b": 2}, {"a": 3}],
        [{"a": 1}, collections.defaultdict(int, a=2)],
        [{"a": 1}, [1]],
        [{}, {}],
        [collections.OrderedDict(b=1, a="text")] * 2,
        [collections.UserDict(a=1)] * 2,
        [types.MappingProxyType({"a": 1})] * 2,
        [Pair(1, "text"), (2, "more")],
        [Pair(1, 2), (3,)],
        [(1, b"bytes"), [2, b"more"]],
        [[1, 2], 3],
        [[], []],
        [range(2)] * 2,
        [collections.deque([1, 2])] * 2,
        ("a", "b"),
        GRID,
    ],
)
def test_containers_are_those_of_the_default(batch):
    assert_does_as_the_default(batch)


def without_say(batch):
    """Gives each array without elements the dtype of one in the same leaf that has some."""
    pytree, columns = torch.utils._pytree, []
    for column in zip(*map(pytree.tree_leaves, batch), strict=True):
        model = next((x for x in column if isinstance(x, np.ndarray) and x.size), None)
        is_kept = [model is None or x.size for x in column]
        columns.append(
            [x if k else x.astype(model.dtype) for x, k in zip(column, is_kept, strict=True)]
        )
    structure = pytree.tree_structure(batch[0])
    return [pytree.tree_unflatten(row, structure) for row in zip(*columns, strict=True)]


def padded_by_hand(sample, length, side):
    if isinstance(sample, (dict, tuple)):
        return torch.utils._pytree.tree_map(lambda x: padded_by_hand(x, length, side), sample)
    if getattr(sample, "ndim", 0) == 0:
        return sample
    data = torch.as_tensor(sample)
    fill = torch.ones(length - len(data), *data.shape[1:]).to(data.dtype)
    return torch.cat([fill, data] if side == "left" else [data, fill])


@pytest.mark.sanitized
def test_generated_batches_are_the_defaults():
    for seed in range(300):
        batch = draw_batch(random.Random(seed), [None])
        assert_same(torch_ext.collate(batch), default_collate(batch))


@pytest.mark.sanitized
def test_generated_batches_are_padded_as_by_hand():
    for seed in range(300):
        rng = random.Random(seed)
        batch, side = draw_batch(rng, [0, 1, 2, 7, 24]), rng.choice(["left", "right"])
        leaves = [x for x in torch.utils._pytree.tree_leaves(batch) if getattr(x, "ndim", 0)]
        multiple = rng.choice([1, 8])
        length = -(-max(map(len, leaves), default=0) // multiple) * multiple
        expected = default_collate([padded_by_hand(x, length, side) for x in without_say(batch)])
        ours = torch_ext.collate(batch, pad=EACH_LEAF_WITH_ONES, side=side, multiple_of=multiple)
        assert_same(ours, expected)


@pytest.mark.kernel_only
def test_makes_no_tensor_for_each_sample():
    batch = [(np.ones(3), GRID.T, np.int8(1), 1, 0.5, True, torch.ones(2), torch.ones(9999))] * 4
    with torch.profiler.profile() as profile:
        torch_ext.collate(batch)
    assert [event.name for event in profile.events()] == []


def test_modes_see_how_a_batch_comes_about():
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(op)
            return op(*args, **kwargs or {})

    seen, rows = [], [torch.ones(1), torch.ones(2)]
    with Recorder():
        torch_ext.collate(rows, pad=0)
    assert torch.ops.ext.stack_padded.default in seen
    with torch.device("meta"):
        assert torch_ext.collate([1, 2]).is_meta


@pytest.mark.sanitized
def test_holds_no_sample_afterwards():
    values, tensor, number = np.ones(2), torch.ones(2), float("0.5")
    before = [sys.getrefcount(x) for x in (values, values.dtype, tensor, number)]
    sample = {"values": values, "tensor": tensor, "number": number}
    for later in ({}, {"values": np.ones(2, np.int8)}, {"number": 1}):
        torch_ext.collate([sample, sample | later], pad=0)
    del sample
    assert [sys.getrefcount(x) for x in (values, values.dtype, tensor, number)] == before


@pytest.mark.slow
def test_needs_no_numpy():
    program = (
        "import sys; sys.modules['numpy'] = None; import torch, torch_ext;"
        "print(torch_ext.collate([([1], torch.ones(1), 2), ([], torch.ones(2), 3)], pad=0))"
    )
    assert "tensor([2, 3])" in run_python("-c", program, PYTHONPATH=ROOT).stdout


def test_pickles_under_its_released_name():
    assert pickle.loads(b"ctorch_ext.collation\ncollate\n.") is torch_ext.collate
    assert pickle.loads(pickle.dumps(torch_ext.collate)) is torch_ext.collate


def test_keeps_gradients_subclasses_and_registered_types(monkeypatch):
    monkeypatch.setitem(default_collate_fn_map, complex, lambda batch, collate_fn_map: sum(batch))
    batch = [(torch.ones(2, requires_grad=True), torch.ones(1).as_subclass(Tagged), 1j)] * 3
    tracked, tagged, total = torch_ext.collate(batch)
    assert tracked.requires_grad and type(tagged) is Tagged and total == 3j


@pytest.mark.parametrize("kind", [torch.Tensor, np.ndarray, int, list])
def test_a_registered_function_replaces_ours(kind, monkeypatch):
    monkeypatch.setitem(default_collate_fn_map, kind, lambda batch, collate_fn_map: len(batch))
    assert_does_as_the_default([(torch.ones(2), np.ones(2), 1, True, [0.5])] * 3)


@pytest.mark.parametrize("batch", [[1j, 2j], [1j, 2], [2, 1j]])
def test_a_registered_function_need_not_be_hashable(batch, monkeypatch):
    class Total:
        __hash__ = None  # as in a dataclass that is not frozen

        def __call__(self, batch, collate_fn_map):
            return sum(batch)

    monkeypatch.setitem(default_collate_fn_map, complex, Total())
    assert torch_ext.collate(batch) == sum(batch)


def test_a_registered_function_can_hand_its_parts_back(monkeypatch):
    def collate_parts(batch, collate_fn_map):
        parts = [sample.values for sample in batch]
        return torch.utils.data._utils.collate.collate(parts, collate_fn_map=collate_fn_map)

    monkeypatch.setitem(default_collate_fn_map, types.SimpleNamespace, collate_parts)
    batch = [types.SimpleNamespace(values=np.ones(n, int)) for n in (1, 2)]
    assert torch_ext.collate(batch, pad=0).tolist() == [[1, 0], [1, 1]]


@pytest.mark.parametrize(
    "batch", [[torch.ones(2), torch.ones(3)], [torch.ones(2).to_sparse()], [[1], [1, 2]], [{1}]]
)
def test_refuses_what_the_default_refuses(batch):
    assert_does_as_the_default(batch)


# Padding


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("form", [torch.clone, torch.Tensor.numpy, torch.Tensor.tolist])
@pytest.mark.parametrize("dtype", [torch.int64, torch.double, torch.bool])
def test_pads_as_pad_sequence_does(dtype, form, side):
    rows = [torch.randint(3, (length,)).to(dtype) for length in (0, 5, 1, 70_000)]
    expected = pad_sequence(rows, batch_first=True, padding_value=1, padding_side=side)
    assert_same(torch_ext.collate([form(row) for row in rows], pad=1, side=side), expected)


@pytest.mark.parametrize(
    ("rows", "fill", "expected"),
    [
        ([[1], [0.1, 2]], 0, torch.tensor([[1, 0], [0.1, 2]], dtype=torch.double)),
        ([[1], (0.1, 2)], 0, torch.tensor([[1, 0], [0.1, 2]], dtype=torch.double)),
        ([[True], [2**62 + 1, False]], 0, torch.tensor([[1, 0], [2**62 + 1, 0]])),
        ([[], [np.int8(1)]], -1, torch.tensor([[-1], [1]], dtype=torch.int8)),
        ([[], [np.True_]], 0, torch.tensor([[False], [True]])),
        ([[0.1j], []], 1j, torch.tensor([[0.1j], [1j]], dtype=torch.cdouble)),
        ([[], []], 0, torch.empty(2, 0, dtype=torch.int64)),
        ([[], []], 0.0, torch.empty(2, 0, dtype=torch.double)),
        ([[1], np.array([2, 3]), torch.tensor([4])], 0, torch.tensor([[1, 0], [2, 3], [4, 0]])),
        ([torch.tensor([1]), [2, 3]], np.int32(9), torch.tensor([[1, 9], [2, 3]])),
        ([torch.ones(1, 2), []], torch.tensor(0), torch.tensor([[[1.0, 1]], [[0, 0]]])),
        ([torch.tensor([]), torch.tensor([2**24 + 1])], 0, torch.tensor([[0], [2**24 + 1]])),
        ([np.array([2**53 + 1]), np.array([])], 0, torch.tensor([[2**53 + 1], [0]])),
        ([np.array([]), np.array([[1, 2]])], 0, torch.tensor([[[0, 0]], [[1, 2]]])),
        ([torch.tensor([1j]).conj(), torch.tensor([])], 0, torch.tensor([[0 - 1j], [0]])),
    ],
)
def test_pads_mixed_and_empty_rows(rows, fill, expected):
    assert_same(torch_ext.collate(rows, pad=fill), expected)


def test_one_fill_leaves_records_numbers_and_strings_alone():
    batch = [{"size": (1, 2), "pair": [1, "a"], "n": 3, "0-d": np.array(4), "words": ["b"]}] * 2
    assert_same(torch_ext.collate(batch, pad=-1, multiple_of=8), default_collate(batch))


def test_a_mapping_pads_what_it_names():
    batch = [
        ({"ids": [1] * n, "size": [2, 3], "more": Pair([4] * n, {"ids": [5] * n})}, ([6], [7]))
        for n in (1, 2)
    ]
    inputs, rest = torch_ext.collate(batch, pad={"ids": 0, "first": -1, 1: {0: 9}}, multiple_of=3)
    assert inputs["ids"].tolist() == [[1, 0, 0], [1, 1, 0]]
    assert inputs["more"].first.tolist() == [[4, -1, -1], [4, 4, -1]]
    assert inputs["more"].second["ids"].tolist() == [[5, 0, 0], [5, 5, 0]]
    assert_same(inputs["size"], [torch.tensor([2, 2]), torch.tensor([3, 3])])
    assert_same(rest, [torch.tensor([[6, 9, 9]] * 2), [torch.tensor([7, 7])]])
    # A position holds only for its own level.
    assert_same(torch_ext.collate([([1], ([2],))], pad={0: 0})[1], [[torch.tensor([2])]])


@pytest.mark.parametrize("nest", [list, tuple])
def test_a_named_field_is_one_batch_first_tensor(nest):
    def padded(*rows):
        nested = [{"boxes": nest(row)} for row in rows]
        return torch_ext.collate(nested, pad={"boxes": 0})["boxes"]

    boxes = padded([nest([1, 2]), nest([3, 4])], [nest([5, 6])], [])
    assert_same(boxes, torch.tensor([[[1, 2], [3, 4]], [[5, 6], [0, 0]], [[0, 0], [0, 0]]]))
    assert_same(padded([1, 2], [3, 4]), torch.tensor([[1, 2], [3, 4]]))
    assert_same(
        padded([0.5], [torch.tensor(1), torch.tensor(2)]), torch.tensor([[0.5, 0], [1, 2]]).double()
    )


TOKENS = [{"attention_mask": [1] * n, "input_ids": [5] * n, "label": n} for n in (1, 2)]
CAPTIONED = [{"image": torch.ones(3, 2, 2), "ids": torch.ones(n)} for n in (1, 2)]


@pytest.mark.parametrize(
    ("batch", "options", "mapping"),
    [
        (TOKENS, {"pad": 1}, {"attention_mask": 0, "input_ids": 1}),
        ([(x, 0) for x in TOKENS], {"pad": {0: 1}}, {0: {"attention_mask": 0, "input_ids": 1}}),
        (CAPTIONED, {"pad": 0, "multiple_of": 8}, {"ids": 0}),
    ],
)
def test_one_fill_for_unlike_leaves_shows_a_mapping_that_works(batch, options, mapping):
    with pytest.raises(ValueError, match=r"^ext::collate: pad.* for 2 leaves") as raised:
        torch_ext.collate(batch, **options)
    assert str(raised.value).endswith(f"pad={mapping}")
    assert torch_ext.collate(batch, **options | {"pad": mapping})


def test_zero_serves_several_leaves_and_any_number_serves_one():
    batch = torch_ext.collate(TOKENS, pad=0, multiple_of=4)
    assert batch["attention_mask"].tolist() == [[1, 0, 0, 0], [1, 1, 0, 0]]
    assert torch_ext.collate(CAPTIONED, pad=0)["image"].shape == (2, 3, 2, 2)
    assert torch_ext.collate([([5], 1), ([5, 5], 0)], pad=9)[0].tolist() == [[5, 9], [5, 5]]


def test_padding_keeps_gradients_and_subclasses():
    rows = [torch.ones(length, requires_grad=True) for length in (1, 2)]
    (torch_ext.collate(rows, pad=0) * torch.tensor([[1, 2], [3, 4]])).sum().backward()
    assert [row.grad.tolist() for row in rows] == [[1], [3, 4]]
    tagged = torch_ext.collate([row.detach().as_subclass(Tagged) for row in rows], pad=0)
    assert type(tagged) is Tagged and tagged.tolist() == [[1, 0], [1, 1]]


# Memory formats


def images(layout):
    return [
        {
            "image": make((3, 120, 110), torch.uint8, layout),
            "array": make((3, 5, 4), torch.int16, layout).numpy(),
            "clip": make((5, 4, 2, 3), torch.int16).movedim(-1, 0),
            "tagged": make((3, 5, 4), torch.int16, layout).as_subclass(Tagged),
            "row": torch.ones(3),
        }
        for _ in range(2)
    ]


FORMATS = [
    ("channels_last", {}, []),
    ("channels_last", {"memory_format": torch.contiguous_format}, []),
    ("contiguous", {"memory_format": torch.channels_last}, ["image", "array", "tagged"]),
    ("contiguous", {"memory_format": torch.channels_last, "pad": 0}, ["image", "array", "tagged"]),
    ("contiguous", {"memory_format": torch.channels_last_3d}, ["clip"]),
    ("contiguous", {"memory_format": torch.preserve_format}, ["clip"]),
    (
        "channels_last",
        {"memory_format": torch.preserve_format},
        ["image", "array", "clip", "tagged"],
    ),
]


@pytest.mark.parametrize("run", [map, in_worker])
def test_memory_format_holds_for_leaves_of_its_rank(run):
    calls = [(images(layout), options) for layout, options, _ in FORMATS]
    for ours, call, (*_, changed) in zip(run(collate_with, calls), calls, FORMATS, strict=True):
        assert_same(ours, default_collate(call[0]))
        assert [key for key, x in ours.items() if not x.is_contiguous()] == changed
        assert all(ours[key].movedim(1, -1).is_contiguous() for key in changed)


@pytest.mark.parametrize("run", [map, in_worker])
def test_other_samples_preserve_what_the_default_does(run):
    frames = [make((2, 3, 4, 5), torch.uint8, "channels_last") for _ in range(2)]
    (ours,) = run(collate_with, [(frames, {"memory_format": torch.preserve_format})])
    assert_same(ours, default_collate(frames))
    assert ours.stride() == default_collate(frames).stride()


# Errors

ROWS = [{"ids": np.ones(2, np.uint8)}, {"ids": np.ones(3, np.uint8)}]

BAD_CALLS = [
    (ROWS, {}, RuntimeError, "batch[1]['ids'] has shape [3]; it must have shape [2], like batch[0]['ids']"),
    (ROWS, {"pad": -1}, RuntimeError, "pad is -1, which does not fit uint8, the dtype of batch[:]['ids']"),
    (ROWS, {"pad": 1j}, RuntimeError, "pad is complex; it must be an integer or real"),
    (ROWS, {"pad": {"ids": 0, "idz": 0}}, ValueError, "pad['idz'] is given, but batch[0] has no such key"),
    (ROWS, {"pad": {"ids": "0"}}, RuntimeError, "pad['ids'] is '0'; it must be a number"),
    (ROWS, {"pad": 2**64}, RuntimeError, "pad is 18446744073709551616; it must be a number of up to 64"),
    (ROWS, {"side": "top"}, ValueError, "side is 'top'; it must be 'left' or 'right'"),
    (ROWS, {"multiple_of": 0}, RuntimeError, "multiple_of is 0; it must be a positive int64"),
    (ROWS, {"multiple_of": 1.5}, RuntimeError, "multiple_of is 1.5; it must be an int"),
    pytest.param(ROWS, {"pad": 0, "multiple_of": 2**62}, RuntimeError, "batch[:]['ids']: cannot allocate",
                 marks=pytest.mark.kernel_only),
    (ROWS, {"memory_format": "nhwc"}, RuntimeError, "memory_format is 'nhwc'; it must be a torch."),
    ([], {}, IndexError, "batch is empty"),
    ([*ROWS, {}], {}, KeyError, "batch[2] lacks the key 'ids', which batch[0] has"),
    ([Pair(0, [1]), Pair(0, [])], {}, RuntimeError, "batch[1].second has length 0; it must have length 1"),
    ([(0, {1})], {}, TypeError, "batch[0][1] is of type set; it must be a tensor, a NumPy array"),
    ([(1,), (2,), (2**63,)], {}, (RuntimeError, ValueError), "batch[2][0] cannot be collated: Overflow"),
    ([[1], [2**63]], {"pad": 0}, (RuntimeError, ValueError), "batch[1] cannot be collated: Overflow"),
    ([[1], [2, None]], {"pad": 0}, TypeError, "batch[1] cannot be collated"),
    ([GRID, GRID.T], {"pad": 0}, RuntimeError, "batch[1] has shape [4, 3]; it must have shape [3, 4]"),
    ([torch.ones(1), None], {}, TypeError, "batch[1] is None; it must be a tensor, like batch[0]"),
    ([None, torch.ones(1)], {}, TypeError, "batch[0] is None; it must be a tensor, like batch[1]"),
    ([GRID, GRID.tolist()], {}, TypeError, "batch[1] is of type list; it must be a NumPy array, like"),
    (["5", 5], {}, TypeError, "batch[1] is 5; it must be a string, like batch[0]"),
    (None, {}, TypeError, "batch is None; it must be a sequence of samples"),
    ([{"x": 1}, {"x": 2, "weight": 0.5}], {}, KeyError, "batch[0] lacks the key 'weight', which batch[1] has"),
    ([Pair(1, 2), Swapped(1, 2)], {}, TypeError, "batch[1] has the fields ('second', 'first'); it must have ('first', 'second'), like batch[0]"),
    ([Pair(1, 2), (1, 2, 3)], {}, TypeError, "batch[1] has length 3; it must have length 2, like batch[0]"),
    ([GRID, np.ma.masked_less(GRID, 1)], {}, ValueError, "batch[1] has masked elements"),
    ([1.0, np.ma.masked], {}, ValueError, "batch[1] has masked elements"),
    ([[1.0], [2.0, np.ma.masked]], {"pad": 0}, ValueError, "batch[1] cannot be collated: it holds a masked"),
    ([{"a": [[1], [2, 3]]}], {"pad": {"a": 0}}, RuntimeError, "batch[0]['a'] cannot be collated: its inner lists differ"),
]  # fmt: skip


@pytest.mark.parametrize(("batch", "options", "kind", "text"), BAD_CALLS)
def test_an_error_names_the_sample_and_the_key(batch, options, kind, text):
    with pytest.raises(kind) as raised:
        torch_ext.collate(batch, **options)
    assert raised.value.args[0].startswith(f"ext::collate: {text}")


def test_refuses_a_sample_whose_storage_was_freed():
    freed = torch.ones(4)
    freed.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match=r"batch\[1\].* storage"):
        torch_ext.collate([torch.ones(2), freed], pad=0)
