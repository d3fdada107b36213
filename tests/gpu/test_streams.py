"""No operator waits for the GPU, each can be captured, and each follows the current stream."""

import contextlib
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import tensor as t

import torch_ext
from tests.support.helpers import assert_same_bits, storage_bytes, tensors_in
from tests.support.opinfos import OPS, each_op, each_op_where

SLEEP_CYCLES = 200_000_000  # about a tenth of a second


@contextlib.contextmanager
def sync_debug_mode(mode):
    torch.cuda.set_sync_debug_mode(mode)
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def capturable_sample(info):
    return next(sample for sample in info.samples() if info.has_known_shape(sample))


@each_op
def test_waits_once_if_the_size_depends_on_gpu_data_and_otherwise_never(info):
    for sample in info.samples():
        on_gpu = sample.to("cuda")
        if info.has_known_shape(sample) or sample.args[0].numel() == 0:
            with sync_debug_mode("error"):
                on_gpu.run(info.function)
            continue
        with sync_debug_mode("warn"), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            on_gpu.run(info.function)  # torch.ops would print the warning, not raise it
        assert sum("synchronizing" in str(warning.message) for warning in caught) == 1


def test_returns_while_the_gpu_is_busy():
    """The debug mode sees only the waits that PyTorch knows of."""
    array, parts = torch.ones(900, 4, device="cuda"), list(torch.ones(3000, 2, device="cuda"))
    samples = [(x, capturable_sample(x).to("cuda")) for x in OPS if x.can_be_captured]

    def calls():
        for info, sample in samples:
            sample.run(info.function)
        torch_ext.stack(parts)
        torch_ext.range(5, device="cuda")
        torch_ext.array_read_rows(array, torch.zeros(900, dtype=torch.int64))

    calls()  # loading a kernel or growing an allocator may wait
    torch.cuda.synchronize()  # frees the pinned memory of the long index for the next call
    torch.cuda._sleep(10 * SLEEP_CYCLES)
    slept = torch.cuda.current_stream().record_event()
    calls()
    assert not slept.query()


@pytest.mark.parametrize("pinned", [False, True], ids=["pageable", "pinned"])
def test_long_cpu_tensors_may_change_while_the_gpu_is_busy(pinned):
    rows = 1 << 20  # as kernel arguments, more launches than the driver will queue
    array = torch.arange(3, device="cuda").repeat(rows, 1)
    starts = torch.zeros(rows, dtype=torch.int64, device="cuda")
    buffer = torch.empty(rows, dtype=torch.int64, pin_memory=pinned)

    def calls_behind_a_sleep():
        """Each call finds the staging memory of the earlier ones freed, but not yet read."""
        torch.cuda._sleep(10 * SLEEP_CYCLES)
        slept = torch.cuda.current_stream().record_event()
        reads = [torch_ext.array_read_rows(array, buffer.fill_(slot)) for slot in range(3)]
        _, offsets = torch_ext.ranges(starts, buffer.fill_(1), output_size=rows)
        buffer.zero_()
        waited = slept.query()
        torch.cuda.synchronize()
        assert [read.unique().tolist() for read in reads] == [[0], [1], [2]]
        assert offsets[-1] == rows
        return waited

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        calls_behind_a_sleep()  # loading a kernel or growing an allocator may wait
        assert not calls_behind_a_sleep()


@each_op
def test_runs_on_the_current_stream(info):
    sample = info.samples()[0]
    ready, late = sample.to("cuda"), sample.to("cuda")
    ready.to("cuda").run(info.function)
    for tensor in tensors_in(late.args):
        storage_bytes(tensor).zero_()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SLEEP_CYCLES)  # a kernel on any other stream would meet the zeros
        for source, tensor in zip(tensors_in(ready.args), tensors_in(late.args), strict=True):
            storage_bytes(tensor).copy_(storage_bytes(source))
        result = late.run(info.function)
    torch.cuda.synchronize()
    assert_same_bits(result, sample.run(info.reference))


@each_op_where(lambda info: info.can_be_captured)
def test_replayed_graph_reads_its_inputs_again(info):
    sample = capturable_sample(info)
    ready, captured = sample.to("cuda"), sample.to("cuda")
    for tensor in tensors_in(captured.args):
        storage_bytes(tensor).zero_()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = captured.run(info.function)
        torch.ones(1, device="cuda")  # unbind launches nothing, and a graph must not be empty
    graph.replay()
    for source, tensor in zip(tensors_in(ready.args), tensors_in(captured.args), strict=True):
        storage_bytes(tensor).copy_(storage_bytes(source))
    graph.replay()
    assert_same_bits(result, sample.run(info.reference))


def test_replayed_decode_step_follows_its_cursors():
    tokens, cache = torch.zeros(4, device="cuda"), torch.zeros(2, 3, device="cuda")
    cursor, cursors = t(0, device="cuda"), t([0, 1], device="cuda")
    history = torch_ext.TensorArray((), 4, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        token = torch_ext.array_read(tokens, cursor) + 1
        torch_ext.array_write(tokens, cursor.add_(1), token)
        torch_ext.array_write_rows(cache, cursors, token.expand(2), out_of_range="drop")
        cursors.add_(1)
        history.append(token)
    for _ in range(3):
        graph.replay()
    assert tokens.tolist() == [0, 1, 2, 3]
    assert cache.tolist() == [[1, 2, 3], [0, 1, 2]]
    assert history.stack().tolist() == [1, 2, 3]


@pytest.mark.parametrize("places", [64, 3000])
def test_replayed_graph_finds_the_duplicates_of_a_new_index(places):
    def step(array, index, values):
        torch_ext.array_scatter(array, index, values)
        return array, torch.ops.ext._array_gather_backward(values, index, len(array), 0, False)

    array, values = torch.zeros(9, 5), torch.randn(places, 5)
    index = torch.zeros(places, dtype=torch.int64)
    on_gpu = array.cuda(), index.cuda(), values.cuda()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step(*on_gpu)
    for _ in range(3):
        on_gpu[1].copy_(index.random_(9))
        graph.replay()
        assert_same_bits(results, step(array, index, values))


def test_graph_keeps_what_came_from_the_host():
    parts, array = list(torch.randn(3000, 2, device="cuda")), torch.randn(900, 4, device="cuda")
    index = torch.randint(4, (900,))
    expected = torch.stack(parts, 1), array[range(900), index]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = torch_ext.stack(parts, 1), torch_ext.array_read_rows(array, index)
    index.zero_()
    torch_ext.stack(parts[::-1], 1)
    graph.replay()
    assert_same_bits(results, expected)


@each_op_where(lambda info: info.shape_depends_on_data)
def test_capturing_a_wait_is_refused_and_spoils_nothing(info):
    sample = next(x for x in info.samples() if not info.has_known_shape(x)).to("cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(RuntimeError, match=f"{info.op.name()}: .*cannot be captured"):
            sample.run(info.function)
        result = torch_ext.range(3, device="cuda")
    graph.replay()
    assert result.tolist() == [0, 1, 2]


def test_tensor_array_with_a_capacity_never_waits():
    value, index = torch.ones(2, device="cuda"), t(2, device="cuda")
    with sync_debug_mode("error"):
        array = torch_ext.TensorArray.from_tensor(value[None], 5)
        array.write(index, value)
        array.write(1, array.read(0) + array.read(index))
        array.write(t(3), value)
        array.append(3 * value)
        length = array.length
    assert length.is_cuda and array.stack()[:, 0].tolist() == [1, 2, 1, 1, 3]


def test_tensor_array_rolls_back_without_waiting():
    draft, accepted = torch.arange(1.0, 5.0, device="cuda"), t(3, device="cuda")
    with sync_debug_mode("error"):
        array = torch_ext.TensorArray((), 8, device="cuda")
        array.extend(draft)
        array.truncate(accepted)
        array[0] = array.pop() + array[-1]
        array.extend([draft[3], draft[0]])
        array.truncate(3)
    assert array.buffer.tolist() == [5, 2, 4, 0, 0, 0, 0, 0] and len(array) == 3


def test_new_threads_need_no_set_up():
    parts = [torch.randn(999, device="cuda") for _ in range(3)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: torch_ext.stack(parts, 1), range(64)))
    assert_same_bits(results, [torch.stack(parts, 1)] * 64)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@each_op
def test_runs_on_a_device_that_is_not_current(info):
    sample = info.samples()[0]
    assert_same_bits(sample.to("cuda:1").run(info.function), sample.run(info.reference))
    assert torch.cuda.current_device() == 0
