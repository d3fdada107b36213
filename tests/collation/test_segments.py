"""Workers reuse their segments, and never one that a program still holds."""

import contextlib
import functools
import gc
import multiprocessing
import os
import random
import resource
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset

import torch_ext
from tests.collation.batches import Tagged, eventually, in_worker, mapped_segments, segments_of
from tests.support.helpers import ROOT, run_python, slow
from torch_ext.collation.transport import memory

pytestmark = [pytest.mark.kernel_only, pytest.mark.filterwarnings("ignore:.*(fork|pin_memory)")]

WIDTH = 10_000  # two such int64 rows are too large to be copied out on arrival
FORK = multiprocessing.get_context("fork")


class Numbered:
    """Every element of batch `i` is `i`, so that one that was overwritten shows."""

    def __init__(self, batches, widths=(WIDTH,)):
        self.batches, self.widths = batches, widths

    def __len__(self):
        return 2 * self.batches

    def __getitem__(self, index):
        number = index // 2
        width = self.widths[number % len(self.widths)]
        return {"image": torch.tensor(number).expand(width), "label": number}


@pytest.fixture(params=["collate", "accelerate"])
def load(request):
    """Makes a loader that gets the transport in one of the two ways."""
    options = {"batch_size": 2, "num_workers": 1, "timeout": 120, "multiprocessing_context": FORK}
    if request.param == "collate":
        options["collate_fn"] = torch_ext.collate
    with torch_ext.accelerate(request.param == "accelerate"):
        yield functools.partial(DataLoader, **options)


def holds(values, number):
    return bool((torch.as_tensor(values) == number).all())


def leftovers():
    """Our segments, the open descriptors, and PyTorch's files in /dev/shm for this process."""
    gc.collect()
    files = [name for name in os.listdir("/dev/shm") if name.startswith(f"torch_{os.getpid()}")]
    return {*mapped_segments(), *os.listdir("/proc/self/fd"), *files}


@pytest.mark.parametrize("context", [FORK, slow("spawn"), slow("forkserver")])
def test_a_few_segments_serve_every_epoch(load, context):
    loader = load(Numbered(30), multiprocessing_context=context, persistent_workers=True)
    used = set()
    for _ in range(3):
        for number, batch in enumerate(loader):
            assert holds(batch["image"], number) and holds(batch["label"], number)
            (segment,) = segments_of(batch["image"])
            used.add(segment)
    assert len(used) <= 6
    links = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
    assert not [link for link in links if "memfd:torch_ext" in link]


def numpy_then_shared(tensor):
    array = tensor.numpy()
    tensor.share_memory_()  # as sending it to another process does
    return array


HOLDERS = {
    "tensor": lambda x: x,
    "view": lambda x: x[1:].flatten()[::2],
    "storage": lambda x: x.untyped_storage(),
    "numpy": lambda x: x.numpy()[1:],
    "dlpack": np.from_dlpack,
    "capsule": torch.utils.dlpack.to_dlpack,
    "numpy, then shared": numpy_then_shared,
    "autograd": lambda x: torch.ones(100, requires_grad=True)[x],
}
READERS = {
    "storage": lambda x: torch.empty(0, dtype=torch.int64).set_(x),
    "capsule": torch.from_dlpack,
    "autograd": lambda x: x.grad_fn._saved_indices[0],
}


@pytest.mark.parametrize("way", HOLDERS)
@pytest.mark.sanitized
def test_what_is_held_is_not_overwritten(load, way):
    held = [[HOLDERS[way](x) for x in batch.values()] for batch in load(Numbered(12))]
    for number, leaves in enumerate(held):
        assert all(holds(READERS.get(way, lambda x: x)(leaf), number) for leaf in leaves)


class CopiedByThread:
    """Stands in for a GPU's pinned memory, which the loader's thread copies each batch into."""

    def __init__(self, samples):
        self.image = torch_ext.collate(samples)["image"]

    def pin_memory(self):
        assert threading.current_thread() is not threading.main_thread()
        return self.image.clone(), self.image[1] if self.image[0, 0] % 3 == 0 else None


def test_pinning_thread_receives_and_drops_batches(monkeypatch):
    if not torch.accelerator.is_available():
        monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
        monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: None)
        monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
        monkeypatch.setattr(torch.accelerator, "set_device_index", lambda _: None)
    options = {"num_workers": 2, "pin_memory": True, "timeout": 120}
    batches = list(DataLoader(Numbered(60), 2, collate_fn=CopiedByThread, **options))
    for number, (pinned, kept) in enumerate(batches):
        assert holds(pinned, number) and (kept is None or holds(kept, number))
    assert sum(kept is not None for _, kept in batches) == 20


def check_when_told(go, batches):
    batches = [batches.get(timeout=120) for _ in range(6)] if hasattr(batches, "get") else batches
    assert go.wait(120)
    assert all(
        holds(x.numpy(), number) for number, each in enumerate(batches) for x in each.values()
    )


@pytest.mark.parametrize("way", ["queue", "fork"])
def test_another_process_keeps_its_batches(load, way):
    go, queue, batches = FORK.Event(), FORK.Queue(), iter(load(Numbered(40)))
    child = FORK.Process(target=check_when_told, args=(go, queue))
    if way == "queue":
        child.start()
        for _ in range(6):
            queue.put(next(batches))
    else:
        child = FORK.Process(target=check_when_told, args=(go, [next(batches) for _ in range(6)]))
        child.start()  # which drops the arguments in this process
    assert all(holds(batch["image"], number) for number, batch in enumerate(batches, 6))
    go.set()
    child.join()
    assert child.exitcode == 0


def test_child_that_drops_its_batch_does_not_free_the_parents(load):
    batches = iter(load(Numbered(20)))
    kept = next(batches)
    child = FORK.Process(target=kept.clear)
    child.start()
    child.join()
    assert len(list(batches)) == 19 and holds(kept["image"], 0)


@pytest.mark.parametrize(("batches", "workers"), [(300, 1), slow(10_000, 2)])
def test_random_keeping_and_dropping(load, batches, workers):
    rng, kept = random.Random(0), []
    widths = [rng.choice([1, 3_000, WIDTH, WIDTH + 1, 30_000, 70_000]) for _ in range(97)]
    ways = [HOLDERS[way] for way in ("tensor", "view", "numpy", "dlpack")]
    for number, batch in enumerate(load(Numbered(batches, widths), num_workers=workers)):
        assert holds(batch["image"], number) and holds(batch["label"], number)
        if rng.random() < 0.4:
            kept.append((rng.choice(ways)(batch[rng.choice(["image", "image", "label"])]), number))
        for _ in range(len(kept) if rng.random() < 0.005 else min(len(kept), rng.random() < 0.3)):
            assert holds(*kept.pop(rng.randrange(len(kept))))
    assert kept and all(holds(*each) for each in kept)


def mapped_bytes(process="self"):
    return sum(map(len, mapped_segments(process).values()))


@pytest.mark.parametrize("widths", [[WIDTH], [8 * WIDTH] * 30 + [WIDTH] * 120])
def test_memory_returns_to_the_batches_in_flight(load, widths):
    gc.collect()
    before, kept, batches = mapped_bytes(), [], iter(load(Numbered(150, widths)))
    for number in range(140):
        kept = [*kept, next(batches)] if number < 20 else [next(batches)]
    # Two batches are in flight, one is kept, and two segments are spare.
    most = 5 * (2 * 8 * WIDTH + 2 * resource.getpagesize())
    assert 0 < mapped_bytes() - before <= most
    assert mapped_bytes(batches._workers[0].pid) - before <= most


def test_large_spare_segment_is_given_up_though_smaller_ones_serve_every_batch():
    def generate():
        def collate(width):
            return torch_ext.collate([torch.ones(width, dtype=torch.uint8)])

        held = [collate(width) for width in (8 << 20, 1 << 20)]
        del held
        yield mapped_bytes() >> 20
        for _ in range(40):
            collate(1 << 20)
        yield mapped_bytes() >> 20

    before, after = from_worker(generate)
    assert before - after == 8


def test_many_small_fields_share_segments_from_the_first_batch(load):
    with few_descriptors():
        batches = list(load([list(range(2000))] * 6))
    assert [torch.stack(batch)[:, 1].tolist() for batch in batches] == [list(range(2000))] * 3


def test_keeping_labels_keeps_no_image(load):
    before = mapped_segments().keys()
    labels = [batch["label"] for batch in load(Numbered(20))]
    eventually(lambda: mapped_segments().keys() <= before)
    assert torch.stack(labels)[:, 0].tolist() == list(range(20))


@contextlib.contextmanager
def limited(what, value):
    before = resource.getrlimit(what)
    resource.setrlimit(what, (value, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(what, before)


def few_descriptors():
    return limited(resource.RLIMIT_NOFILE, len(os.listdir("/proc/self/fd")) + 100)


def test_keeping_many_batches_takes_no_descriptor_for_each(load):
    with few_descriptors():
        kept = [batch["image"] for batch in load(Numbered(200, [5_000]))]
    assert all(holds(image, number) for number, image in enumerate(kept)) and len(kept) == 200


class Generated(IterableDataset):
    def __init__(self, generate):
        self.generate = generate

    def __iter__(self):
        return self.generate()


def from_worker(generate):
    options = {"num_workers": 1, "timeout": 120, "multiprocessing_context": FORK}
    return DataLoader(Generated(generate), None, **options)


def test_worker_may_keep_many_batches_and_send_them_twice():
    def generate():
        batches = [torch_ext.collate([Numbered(200)[2 * number]] * 2) for number in range(200)]
        yield from (batch | {"none": batch["label"][:0]} for batch in batches * 2)

    with few_descriptors():
        arrived = list(from_worker(generate))
    assert len(arrived) == 400
    assert all(holds(x, at % 200) for at, batch in enumerate(arrived) for x in batch.values())


def test_threads_of_a_worker_may_collate_at_once():
    def generate():
        with ThreadPoolExecutor(4) as threads:
            yield from threads.map(
                lambda n: torch_ext.collate([Numbered(60)[2 * n]] * 2), range(60)
            )

    assert [holds(x["image"], n) for n, x in enumerate(from_worker(generate))] == [True] * 60


def test_child_of_a_worker_keeps_its_batch():
    def generate():
        batch, (ready, go) = torch_ext.collate([Numbered(1)[0]] * 2), os.pipe()
        child = os.fork()
        if child == 0:
            os.read(ready, 1)
            os._exit(0 if holds(batch["image"], 0) else 1)
        del batch
        for number in range(1, 5):
            torch_ext.collate([Numbered(5)[2 * number]] * 2)
        os.write(go, b".")
        yield os.waitpid(child, 0)[1]

    assert list(from_worker(generate)) == [0]


@pytest.mark.parametrize("is_changed", [False, True])
def test_rows_of_one_batch_take_the_memory_of_one_batch(is_changed):
    def generate():
        samples = [(torch.full((4096,), n), torch.full((256,), n), n) for n in range(128)]
        for row in zip(*torch_ext.collate(samples), strict=True):
            yield [x.add_(1) for x in row] if is_changed else row

    rows = [[x.add_(1) for x in row] for row in from_worker(generate)]
    assert all(holds(x, number + 1 + is_changed) for number, row in enumerate(rows) for x in row)
    storages = {x.untyped_storage().data_ptr(): x.untyped_storage() for row in rows for x in row}
    assert len(storages) <= (5 if is_changed else 3) and len(rows) == 128


def pickled_size(samples):
    batch = torch_ext.collate(samples, fields={"kept": torch_ext.Keep()})
    return len(ForkingPickler.dumps(batch))


def test_pipe_carries_no_tensor_data():
    sample = {"ids": torch.ones(512), "list": np.ones(512), "kept": {"boxes": torch.ones(512)}}
    assert in_worker(pickled_size, [[sample] * 8])[0] < 2048


def pickled(samples):
    return bytes(ForkingPickler.dumps(torch_ext.collate(samples)))


def test_batch_is_unpickled_only_once():
    batches = iter(DataLoader([1, 2], collate_fn=pickled, num_workers=1, timeout=120))
    message = next(batches)
    assert ForkingPickler.loads(message).tolist() == [1]
    with pytest.raises(RuntimeError, match="can be unpickled only once"):
        ForkingPickler.loads(message)


@pytest.mark.parametrize("ending", ["exhausted", "break", "killed"])
def test_nothing_stays_behind(load, ending):
    before = leftovers()
    batches = iter(load(Numbered(30), num_workers=2))
    for _ in range(9):
        next(batches)
    assert mapped_segments().keys() - before
    if ending == "exhausted":
        assert sum(1 for _ in batches) == 21
    if ending == "killed":
        with pytest.raises(RuntimeError, match=r"worker \(pid"):
            os.kill(batches._workers[0].pid, signal.SIGKILL)
            sum(1 for _ in batches)
    del batches
    eventually(lambda: leftovers() <= before)


KILLED_WHILE_A_THREAD_READS = """
import os, signal, threading, time, torch, torch_ext
data = [{key: torch.ones(512, dtype=torch.int64) for key in "abc"}] * 8000
def read():
    options = dict(num_workers=1, timeout=3, prefetch_factor=8, collate_fn=torch_ext.collate)
    batches = iter(torch.utils.data.DataLoader(data, 8, **options))
    next(batches), time.sleep(0.5), os.kill(batches._workers[0].pid, signal.SIGKILL)
    try:
        list(batches)
    except (RuntimeError, ConnectionError):
        print("raised")
thread = threading.Thread(target=read, daemon=True)
thread.start(), thread.join(60)
"""


@pytest.mark.slow
def test_killed_worker_raises_in_a_reading_thread():
    assert run_python("-c", KILLED_WHILE_A_THREAD_READS, PYTHONPATH=ROOT).stdout == "raised\n"


def without_pytorchs_segments(_):
    def refuse(*_):
        os._exit(1)  # an error in the queue's thread would only be printed

    torch.UntypedStorage._share_fd_cpu_ = torch.UntypedStorage._new_using_fd_cpu = refuse


def test_batches_need_no_room_in_dev_shm(load):
    sample = (torch.ones(WIDTH), np.ones(3), np.float32(1), 2, 0.5, [True, False])
    sample += (torch.ones(WIDTH).as_subclass(Tagged),)
    (batch,) = load([sample] * 2, worker_init_fn=without_pytorchs_segments)
    assert holds(batch[0], 1) and batch[3].tolist() == [2, 2]
    assert type(batch[-1]) is Tagged and holds(batch[-1], 1)


def limit_file_size(_):
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))


@pytest.mark.parametrize(
    ("width", "start", "reason"),
    [(2**44, None, "are available"), (WIDTH, limit_file_size, "the system said: File too large")],
)
def test_lack_of_memory_is_an_error_that_says_so(load, width, start, reason):
    with pytest.raises(torch.OutOfMemoryError, match=f"out of memory for a batch of .*{reason}"):
        next(iter(load(Numbered(1, [width]), worker_init_fn=start)))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"proc/self/cgroup": "0::/"}, 9 << 10),
        (
            {
                "proc/self/cgroup": "0::/job/step",
                "sys/fs/cgroup/job/step/memory.max": "max",
                "sys/fs/cgroup/job/memory.max": "500",
                "sys/fs/cgroup/job/memory.stat": "file 390\nactive_anon 100\ninactive_anon 40\n"
                "unevictable 10",
            },
            350 + (1 << 10),
        ),
        (
            {
                "proc/self/cgroup": "5:cpu:/a\n4:memory:/on/the/host",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": "700",
                "sys/fs/cgroup/memory/memory.stat": "total_active_anon 100\n"
                "total_inactive_anon 200\ntotal_unevictable 0",
            },
            400 + (1 << 10),
        ),
    ],
)
def test_available_memory_respects_a_containers_limit(files, expected, tmp_path):
    for name, text in (files | {"proc/meminfo": "MemAvailable: 8 kB\nSwapFree: 1 kB"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.available_bytes(tmp_path) == expected
