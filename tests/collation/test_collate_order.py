"""`collate` depends on the order of the samples only for its rows, and never changes a sample."""

import collections
import copy
import itertools
import random
import threading
from collections.abc import Mapping, MutableMapping, MutableSequence

import numpy as np
import pytest
import torch

import torch_ext
from tests.support.helpers import assert_same_bits

pytestmark = pytest.mark.filterwarnings("ignore:.*not writable")

Point = collections.namedtuple("Point", "x y")
Flipped = collections.namedtuple("Flipped", "y x")

REFUSALS = (KeyError, OverflowError, RuntimeError, TypeError, ValueError)


class Record(MutableMapping):
    """A shallow copy of it shares its dict."""

    def __init__(self, fields, source="train"):
        self.fields, self.source = dict(fields), source

    def __getitem__(self, key):
        return self.fields[key]

    def __setitem__(self, key, value):
        self.fields[key] = value

    def __delitem__(self, key):
        del self.fields[key]

    def __iter__(self):
        return iter(self.fields)

    def __len__(self):
        return len(self.fields)


class Row(MutableSequence):
    __init__ = lambda self, items: setattr(self, "fields", list(items))  # noqa: E731
    __getitem__, __setitem__ = Record.__getitem__, Record.__setitem__
    __delitem__, __len__ = Record.__delitem__, Record.__len__

    def insert(self, position, value):
        self.fields.insert(position, value)


NUMBERS = [
    *(True, 3, 1_700_000_001, 2**62 + 1, 0.1, 1_700_000_002.5, np.True_, np.int8(-3)),
    *(np.uint8(200), np.uint16(9), np.int64(2**40 + 1), np.float16(0.5), np.float32(0.1)),
    *(np.float64(0.1), np.array(7), torch.tensor(0.5), torch.tensor(2**24 + 1)),
]
ODDITIES = [None, "text", b"bytes", 1j, 2**63, np.ma.masked, np.ma.masked_less([1, 2], 2), object()]
DTYPES = ["bool", "uint8", "int8", "uint16", "int64", "float16", "float32", "float64", "complex64"]
MAPPINGS = [dict, collections.OrderedDict, collections.UserDict, Record]
MAPPINGS += [lambda items: collections.defaultdict(int, items)]
SEQUENCES = [list, tuple, collections.deque, Row, Point._make, Flipped._make]
FORMS = [np.asarray, torch.from_numpy, np.ndarray.tolist, lambda x: tuple(x.tolist())]


def some(rng, choices):
    """Most fields have one or two kinds of value, so that most batches can be collated."""
    return rng.sample(choices, rng.choice([1, 1, 2, 2, 3]))


def draw_field(rng, depth, is_padded):
    """A function that draws one sample's value for a field."""
    kind = rng.choice(["number", "rows", "rows", "text"] + ["mapping", "sequence"] * depth)
    if kind in ("mapping", "sequence"):
        draw = draw_container(rng, kind, depth, is_padded)
    elif kind == "rows":
        dtypes, forms, rest = some(rng, DTYPES), some(rng, FORMS), rng.choice([(), (), (2,)])
        lengths = [0, 1, 2, 3] if is_padded else [rng.choice([0, 2])]

        def draw():
            length = rng.choice(lengths)
            shape = (length, *rest) if length or rng.random() < 0.5 else (0,)
            data = np.array([rng.randrange(120) for _ in range(int(np.prod(shape)))])
            return rng.choice(forms)(data.reshape(shape).astype(rng.choice(dtypes)))
    else:
        choices = some(rng, NUMBERS if kind == "number" else ["a", "b", b"c", None])

        def draw():
            return rng.choice(choices)

    return lambda: rng.choice(ODDITIES) if rng.random() < 0.01 else draw()


def draw_container(rng, kind, depth, is_padded):
    fields = [draw_field(rng, depth - 1, is_padded) for _ in range(2)]
    types = some(rng, MAPPINGS if kind == "mapping" else SEQUENCES)

    def draw():
        items = list(zip("xy", (field() for field in fields), strict=True))
        if kind == "sequence":
            return rng.choice(types)([value for _, value in items])
        items += [("weight", 0.5)] * (rng.random() < 0.02)
        return rng.choice(types)(rng.sample(items, len(items) - (rng.random() < 0.02)))

    return draw


def described(value):
    """Whatever the containers' types are."""
    if isinstance(value, Mapping):
        return {key: described(value[key]) for key in value}
    if isinstance(value, (list, tuple, collections.deque, Row)):
        return [described(item) for item in value]
    if isinstance(value, (torch.Tensor, np.ndarray, np.generic)):
        return str(value.dtype), tuple(value.shape), repr(value.tolist())
    return repr(value)


def row_of(collated, row, count):
    if collated is None:
        return None
    if isinstance(collated, torch.Tensor):
        return described(collated[row])
    if isinstance(collated, Mapping):
        return {key: row_of(value, row, count) for key, value in collated.items()}
    if len(collated) == count and all(x is None or isinstance(x, (str, bytes)) for x in collated):
        return collated[row]
    return [row_of(item, row, count) for item in collated]


def outcome(samples, order, options):
    """Each sample's row of the batch, or None if the batch is refused."""
    try:
        collated = torch_ext.collate([samples[at] for at in order], **options)
    except REFUSALS as error:
        assert error.args[0].startswith("ext::collate: ")
        return None
    return [row_of(collated, order.index(at), len(order)) for at in range(len(order))]


@pytest.mark.sanitized
def test_every_order_gives_the_same_rows_and_leaves_the_samples_alone():
    collated = 0
    for seed in range(SEEDS := 1200):
        rng = random.Random(seed)
        pad = rng.choice([None, 0, {"field": 0}, {"field": 1}])
        options = {"pad": pad, "side": rng.choice(["left", "right"])}
        draw = draw_field(rng, rng.randrange(3), is_padded=pad is not None)
        samples = [{"field": draw()} for _ in range(3)]
        before = described(samples)
        first, *others = (outcome(samples, x, options) for x in itertools.permutations(range(3)))
        assert all(other == first for other in others), (seed, samples, options)
        assert described(samples) == before, seed
        collated += first is not None
    assert SEEDS / 3 < collated < SEEDS * 0.9


@pytest.mark.parametrize(
    ("numbers", "dtype"),
    [
        ([1_700_000_001, 1_700_000_002.5], torch.double),
        ([True, 2], torch.int64),
        ([True, 0.1], torch.double),
        ([np.int8(1), 300], torch.int64),
        ([np.float32(0.5), 0.1], torch.double),
        ([np.float32(0.5), 3], torch.float),
        ([np.float32(0.5), 1_700_000_001], torch.double),
        ([torch.tensor(0.5), 0.1], torch.double),
        ([torch.tensor(0.5), 3], torch.float),
        ([torch.tensor(0.5), 1_700_000_001], torch.double),
        ([np.array(1, np.uint16), np.array(2), np.array(0.5, np.float32)], torch.float),
    ],
)
def test_mixed_numbers_keep_their_values_in_any_order(numbers, dtype):
    for batch in itertools.permutations(numbers):
        expected = torch.tensor([float(x) for x in batch], dtype=torch.double).to(dtype)
        assert_same_bits(torch_ext.collate(batch), expected)


def test_string_may_be_missing_in_any_sample():
    assert torch_ext.collate([{"a": None}, {"a": "text"}]) == {"a": [None, "text"]}


def test_container_that_wraps_another_is_rebuilt_with_its_attributes():
    samples = [Record({"x": n, "row": Row([n, 0.5])}, source="test") for n in (1, 2)]
    before = copy.deepcopy(samples)
    batch = torch_ext.collate(samples)
    assert (type(batch), batch.source, type(batch["row"])) == (Record, "test", Row)
    assert batch["x"].tolist() == batch["row"][0].tolist() == [1, 2]
    assert described(samples) == described(before)


def test_container_that_cannot_be_copied_gives_a_dict():
    samples = [Record({"x": n}, source=threading.Lock()) for n in (1, 2)]
    batch = torch_ext.collate(samples)
    assert type(batch) is dict and batch["x"].tolist() == [1, 2] and samples[0]["x"] == 1


def test_missing_key_is_not_added_to_a_defaultdict():
    samples = [{"x": 1}, collections.defaultdict(int)]
    with pytest.raises(KeyError, match=r"batch\[1\] lacks the key 'x'"):
        torch_ext.collate(samples)
    assert not samples[1]
