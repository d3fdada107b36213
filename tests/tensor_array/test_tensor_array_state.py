"""Saving, copying and sending a TensorArray, and keeping one in a module."""

import copy
import io
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from torch import tensor as t
from torch.utils import _pytree as pytree

from tests.stored.save_release import ARRAY_PROGRAM, ARRAYS, DATA, every_array, save_arrays
from tests.support.helpers import ROOT, assert_same_bits
from tests.tensor_array.test_tensor_array_as_list import contents, each_kind, holding
from torch_ext import TensorArray, TensorArrayModule

pytestmark = pytest.mark.usefixtures("no_cached_graphs")


def saved_and_loaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)


def numbers(array):
    return [element[0].item() for element in array]


@each_kind
@pytest.mark.parametrize("count", [0, 3])
@pytest.mark.parametrize(
    "duplicate", [saved_and_loaded, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_duplicate_is_whole_and_independent(kind, count, duplicate):
    array = holding(kind, *range(count))
    array.label = "mine"
    other = duplicate(array)
    assert repr(other) == repr(array) and other.label == "mine"
    other.append(t([9.0, 9.0]))
    assert numbers(other) == [*range(count), 9] and not other.stack().requires_grad
    other[0] = t([7.0, 7.0])
    assert numbers(array) == [*range(count)]


@pytest.mark.parametrize("wrap", [lambda array: array, TensorArrayModule], ids=["array", "module"])
def test_growing_array_is_saved_without_its_spare_slots(wrap):
    array, file = TensorArray.from_tensor(torch.ones(100, 2500)), io.BytesIO()
    array.truncate(1)
    torch.save(wrap(array), file)
    assert 10_000 < max(file.tell(), len(pickle.dumps(array))) < 15_000


def test_unequal_elements_are_saved_and_follow_map_location():
    elements = [t(1), t([[2, 3]]), torch.zeros(0, 4, dtype=torch.int64)]
    array = TensorArray.from_list(elements)
    assert [(x.shape, x.tolist()) for x in saved_and_loaded(array)] == [
        (x.shape, x.tolist()) for x in elements
    ]
    assert saved_and_loaded(array, map_location="meta").device.type == "meta"


def test_file_in_the_first_format_loads_with_weights_only(monkeypatch):
    """Earlier releases saved the instance's attributes, which a pickle of theirs still shows."""

    class Attributes(pickle.Unpickler):
        def find_class(self, module, name):
            return type(name, (), {}) if name == "TensorArray" else super().find_class(module, name)

    with (ROOT / "tests/data/0.1.0/tensor_arrays.pkl").open("rb") as file:
        states = [vars(each) for each in Attributes(file).load()]
    for state in (*states, states[0] | {"_depth": 0}):
        monkeypatch.setattr(TensorArray, "__getstate__", lambda _, state=state: state)
        array = saved_and_loaded(TensorArray(()))
        array.append(array.pop() + 1)
        assert contents(array) == [[2, 3]] and list(vars(array)) == ["_store"]


@pytest.mark.parametrize(
    "release", [None, *sorted(x.parent.name for x in DATA.glob(f"*/{ARRAYS}"))]
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arrays_that_a_release_saved_open_whole(release, tmp_path):
    """None stands for the coming one."""
    folder = DATA / release if release else tmp_path
    if release is None:
        save_arrays(folder)
    saved, arrays = torch.load(folder / ARRAYS), every_array()
    assert saved
    for name, array in saved.items():
        assert repr(array) == repr(arrays[name])
        assert_same_bits(array[:], [element.detach() for element in arrays[name]])
    returned = torch.export.load(folder / ARRAY_PROGRAM).module()(saved["capacity"])
    assert contents(returned) == [[1, 2], [6, 8]]


def test_loads_after_a_user_has_allowed_it_for_a_while():
    with torch.serialization.safe_globals([TensorArray]):
        saved_and_loaded(TensorArray(()))
    assert saved_and_loaded(TensorArray((), 3)).capacity == 3


@each_kind
@pytest.mark.parametrize(
    "share", [copy.copy, lambda x: pickle.loads(ForkingPickler.dumps(x))], ids=["copy", "queue"]
)
def test_contents_and_length_are_shared_together_or_not_at_all(kind, share):
    array = holding(kind, 1, 2, 3)
    other = share(array)
    other[0] = other.pop()
    array.append(t([4.0, 4.0]))
    expected = [[3, 2, 4]] * 2 if kind == "fixed" else [[1, 2, 3, 4], [3, 2]]
    assert [numbers(array), numbers(other)] == expected


def append_in_a_child(inbox, outbox):
    for array in inbox.get():
        array.append(t([2.0, 2.0]))
        outbox.put(numbers(array))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_another_process_changes_only_an_array_with_a_capacity():
    context = torch.multiprocessing.get_context("fork")
    inbox, outbox = context.Queue(), context.Queue()
    child = context.Process(target=append_in_a_child, args=(inbox, outbox), daemon=True)
    child.start()
    arrays = [holding(kind, 1) for kind in ("fixed", "growing", "any shape")]
    inbox.put(arrays)
    assert [outbox.get(timeout=60) for _ in arrays] == [[1, 2]] * 3
    child.join()
    assert list(map(numbers, arrays)) == [[1, 2], [1], [1]]


@each_kind
def test_only_an_array_with_a_capacity_opens_as_a_pytree(kind):
    array = holding(kind, 1)
    leaves, structure = pytree.tree_flatten(array)
    rebuilt = pytree.tree_unflatten(leaves, structure)
    rebuilt.append(t([2.0, 2.0]))
    if kind == "fixed":
        assert leaves[0] is array.buffer and leaves[1] == 2
    else:
        assert rebuilt is array and pytree.tree_map(len, [array]) == [2]
    assert numbers(array) == [1, 2]


class Recorder(torch.nn.Module):
    def __init__(self, array):
        super().__init__()
        self.history = TensorArrayModule(array)

    def forward(self, row):
        self.history.array.append(row)
        return self.history.array.length


@each_kind
def test_plain_attribute_stays_out_of_the_state_dict(kind):
    module = torch.nn.Linear(1, 1)
    module.history = holding(kind, 1)
    assert list(module.state_dict()) == ["weight", "bias"]
    assert module.double().history.dtype == torch.float


@each_kind
@pytest.mark.parametrize("count", [0, 1, 4])
def test_module_saves_loads_and_converts_its_array(kind, count):
    state = saved_and_loaded(Recorder(holding(kind, *range(count))).state_dict())
    module = Recorder(holding(kind, 7, 7)).double()
    module.load_state_dict(state)
    assert module(torch.full((2,), 9.0, dtype=torch.double)) == count + 1
    assert numbers(module.history.array) == [*range(count), 9]
    assert numbers(copy.deepcopy(module).history.array) == [*range(count), 9]
    assert module.to("meta").history.array.length.is_meta


def assigned_from_a_cast_checkpoint(array):
    module = TensorArrayModule(holding("fixed"))
    module.load_state_dict(cast_floats(TensorArrayModule(array).state_dict()), assign=True)
    return module.array


def cast_floats(array):
    return pytree.tree_map(lambda x: x.double() if x.is_floating_point() else x, array)


@pytest.mark.parametrize(
    ("convert", "expected"),
    [
        (lambda array: TensorArrayModule(array).double().array, [1]),
        (lambda array: TensorArrayModule(array).type(torch.half).array, [1]),
        (cast_floats, [1]),
        (assigned_from_a_cast_checkpoint, [1]),
        (lambda array: TensorArrayModule(array).type(torch.float).array, [1, 2]),
        (lambda array: TensorArrayModule(array).share_memory().array, [1, 2]),
        (lambda array: pytree.tree_map(torch.Tensor.detach, array), [1, 2]),
    ],
)
def test_converted_array_shares_contents_and_length_or_neither(convert, expected):
    array = holding("fixed", 1)
    converted = convert(array)
    array.append(t([2.0, 2.0]))
    assert numbers(converted) == expected and numbers(array) == [1, 2]
    converted.append(converted[0])
    assert numbers(converted) == [*expected, 1]


@each_kind
def test_module_without_data_takes_a_checkpoint_or_is_reset(kind):
    loaded, reset = (Recorder(holding(kind, 1, 2)).to("meta") for _ in range(2))
    loaded.load_state_dict(Recorder(holding(kind, 5)).state_dict(), assign=True)
    reset.to_empty(device="cpu").history.reset_parameters()
    reset(t([5.0, 5.0]))
    assert numbers(loaded.history.array) == numbers(reset.history.array) == [5]
    assert "any" in kind or not reset.history.array.buffer[1:].any()


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("fixed", {"buffer": torch.ones(9, 2)}, r"it must have shape \[6, 2\]"),
        ("fixed", {"buffer": None}, 'Missing key.*"history.buffer"'),
        ("fixed", {"length": t(7)}, "length is 7, above the capacity, 6"),
        ("fixed", {"length": t(-1)}, "length is -1"),
        ("fixed", {"length": t(1.0)}, "length is float32"),
        ("growing", {"1": torch.ones(3)}, r"values\[1\] has shape \[3\]"),
        ("growing", {"length": None}, 'Missing key.*"history.length"'),
        ("any shape", {"length": t(2**40)}, 'Missing key.*"history.2"'),
        ("any shape", {"0": "text"}, "0 is 'text'"),
    ],
)
def test_bad_checkpoint_loads_nothing(kind, changes, message):
    state = Recorder(holding(kind, 1, 2)).state_dict()
    state.update({f"history.{name}": value for name, value in changes.items()})
    module = Recorder(holding(kind, 5))
    with pytest.raises(RuntimeError, match=message):
        module.load_state_dict({key: x for key, x in state.items() if x is not None})
    assert numbers(module.history.array) == [5]


@pytest.mark.parametrize("kind", ["fixed", "growing"])
def test_unexpected_key_is_reported(kind):
    module = Recorder(holding(kind, 1))
    outcome = module.load_state_dict(module.state_dict() | {"history.9": t(0)}, strict=False)
    assert (outcome.missing_keys, outcome.unexpected_keys) == ([], ["history.9"])


def test_module_refuses_what_is_no_array():
    with pytest.raises(RuntimeError, match="TensorArrayModule: array is of type list"):
        TensorArrayModule([])


@pytest.mark.parametrize("strict", [False, True], ids=["default", "strict"])
def test_exported_program_has_the_array_as_buffers(strict):
    module = Recorder(holding("fixed", 1))
    program = torch.export.export(module, (torch.ones(2),), strict=strict)
    assert numbers(module.history.array) == [1]
    file = io.BytesIO()
    torch.export.save(program.run_decompositions(), file)
    loaded = torch.export.load(file).module()
    assert [loaded(t([x, x])) for x in (2.0, 3.0)] == [2, 3]
    module.load_state_dict(loaded.state_dict())
    assert numbers(module.history.array) == [1, 2, 3]


def test_compiled_module_writes_its_buffers_in_one_graph():
    module = Recorder(holding("fixed"))
    function = torch.compile(module, fullgraph=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert [function(t([x, x])) for x in (1.0, 2.0, 3.0)] == [1, 2, 3]
    assert numbers(module.history.array) == [1, 2, 3]
