"""Every operator in Inductor's generated C++: AOTInductor, cpp_wrapper, and a C++ program."""

import math
import os
import re
import struct
import subprocess
import sys

import pytest
import torch
from torch import tensor as t
from torch._inductor import aoti_compile_and_package, aoti_load_package

import torch_ext
from tests.stored.save_release import DATA, DECOMPOSED, RESULTS
from tests.support.entries import Sample
from tests.support.helpers import (
    ROOT,
    assert_same_bits,
    make,
    moved,
    random_values,
    run_python,
    run_tool,
    tensors_in,
)
from tests.support.many_calls import Case, ManyCalls, operators_called
from tests.support.opinfos import FAMILIES, OPS
from torch_ext._core.rules.fusing import SMALL_BYTES

# One worker, so that each graph is compiled once.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("generated C++")]

ext = torch.ops.ext

AOTI = "AOTInductor"
each_route = pytest.mark.parametrize("route", [AOTI, "cpp_wrapper"])

(NAN_WITH_PAYLOAD,) = struct.unpack(">d", bytes.fromhex("fff8123400000001"))
FILLS = [
    (True, torch.bool),
    (-(2**63), torch.int64),
    (0.1, torch.double),
    (-0.0, torch.double),
    (-math.inf, torch.half),
    (NAN_WITH_PAYLOAD, torch.double),
    (complex(0.5, -2), torch.cfloat),
]


def argument_forms(sample):
    """What decides the C++ for each argument. Leaving one out is a form too."""
    given = {**dict(enumerate(sample.args)), **sample.kwargs}
    forms = {(key, type(x), x == [] if isinstance(x, list) else None) for key, x in given.items()}
    return forms | {("count", len(given))}


def table_cases():
    """Each operator's first sample, and those that add a form, by both entries in turn."""
    for info in OPS:
        seen = set()
        for at, sample in enumerate(info.samples()):
            if argument_forms(sample) - seen:
                # Dynamo refuses a strided `out` for torch.ops.
                entry = info.op if seen and not info.traced_as else info.function
                yield Case(f"{info.name}[{at}]", entry, sample, has_dynamic_sizes=not seen)
                seen |= argument_forms(sample)
    for family in FAMILIES:
        for private in family.private_ops:
            yield Case(private.op.name(), private.op, private.sample())


def fill_cases():
    """Each kind of fill once, for the operators that take a Scalar in turn."""
    takers = [x for x in OPS if any(str(y.type) == "number" for y in x.op._schema.arguments)]
    for at, (fill, dtype) in enumerate(FILLS):
        fitting = [info for info in takers if dtype in info.dtypes]
        info = fitting[at % len(fitting)]
        sample = next(x for x in info.samples(dtype) if info.has_known_shape(x))
        tensors = [x for x in sample.args if tensors_in(x)]
        sample = Sample(tuple(tensors), {**sample.kwargs, "fill": fill})
        yield Case(f"{info.name} with the fill {fill}", info.function, sample)


def variant_cases():
    """Inductor runs no write of complex numbers in place."""
    for info in OPS:
        if info.writes:
            sample = info.samples(torch.cfloat, "contiguous", random_values)[0]
            yield Case(f"variant of {info.name}", info.function, sample)

    def write_a_layer(cache, index, value):
        torch_ext.array_write(cache[1].T, index, value)

    tensors = make((2, 3, 4), torch.cfloat), t(3), make((3,), torch.cfloat)
    yield Case("variant with a window", write_a_layer, Sample(tensors), has_dynamic_sizes=True)


def other_cases():
    too_large_to_fuse = torch.arange(SMALL_BYTES)
    yield Case("large shard_range", ext.shard_range, Sample((too_large_to_fuse, 5, 70)))
    yield Case("list of one", ext.unbind_copy, Sample((make((1, 4)),)))
    options = {"device": torch.device("cpu"), "dtype": torch.half}
    yield Case("range with a device", ext.range, Sample((t(1), t(9), t(2)), options))
    yield Case("range of numbers", torch_ext.range, Sample((0, 1, 0.25)))
    yield Case("lowest int64", ext.shard_index, Sample((t([0, 5]), 6, 2, 0, -(2**63))))

    for fill in (t(True), t(7), t(2.5)):
        sample = Sample((make((3,), fill.dtype), t([0, 1, 3]), fill))
        yield Case(f"{fill} as a fill", torch_ext.to_padded, sample)

    def pad_unsigned(values, offsets):  # libtorch cannot unpickle a uint64 tensor
        return ext.to_padded(values.view(torch.uint64), offsets, 2**64 - 1)[0].view(torch.int64)

    yield Case("fill beyond int64", pad_unsigned, Sample((t([1, 2, 3]), t([0, 1, 3]))))

    def pad_with_a_size(values, offsets):
        return ext.to_padded(values, offsets, values.shape[0], length=offsets.shape[0] + 1)

    sample = Sample((make((5,)), t([0, 1, 5])))
    yield Case("size as a fill", pad_with_a_size, sample, has_dynamic_sizes=True)


def packaged(module, inputs, dynamic_dims, folder):
    shapes = torch.export.ShapesCollection()
    for tensor, dims in zip(inputs, dynamic_dims, strict=True):
        shapes[tensor] = dict.fromkeys(dims, torch.export.Dim.AUTO)
    program = torch.export.export(module, tuple(inputs), dynamic_shapes=shapes)
    path = aoti_compile_and_package(program, package_path=str(folder / "model.pt2"))
    return aoti_load_package(path)


def with_cpp_wrapper(module, dynamic_dims):
    function = torch.compile(module, fullgraph=True, options={"cpp_wrapper": True})

    def run(*inputs):
        for tensor, dims in zip(inputs, dynamic_dims, strict=True):
            torch._dynamo.maybe_mark_dynamic(tensor, list(dims))
        return function(*inputs)

    return run


@pytest.fixture(scope="module", autouse=True)
def _unoptimized_wrappers():
    """Optimizing a wrapper of a hundred calls would double the time that these tests take."""
    options = {"aot_inductor.compile_wrapper_opt_level": "O0", "cpp_wrapper_build_separate": True}
    with torch._inductor.config.patch(options):
        yield


@pytest.fixture(scope="module")
def table():
    return ManyCalls([*table_cases(), *fill_cases(), *variant_cases(), *other_cases()])


@pytest.fixture(scope="module")
def table_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("table")


@pytest.fixture(scope="module")
def packaged_table(table, table_folder):
    return packaged(table, table.inputs(), table.dynamic_dims(), table_folder)


def spoiled_inputs(table):
    """Inputs with a bad id, index or offset for one case, and eager's error."""
    for case in (case for case in table.cases if case.has_dynamic_sizes):
        for at in (at for at, x in enumerate(case.tensors()) if not x.is_floating_point()):
            inputs = table.inputs()
            tensors = next(tensors for each, tensors in table.each_case(inputs) if each is case)
            tensors[at].fill_(-1000)
            try:
                case.run(moved(tensors, "cpu"))
            except (IndexError, RuntimeError) as error:
                yield inputs, str(error)


@each_route
@pytest.mark.usefixtures("no_cached_graphs")
def test_every_kernel_gives_eagers_bits_and_errors(route, table, request, capfd):
    if route == AOTI:
        function = request.getfixturevalue("packaged_table")
    else:
        function = with_cpp_wrapper(table, table.dynamic_dims())
    inputs = table.inputs()
    assert table.differences_from_eager(function(*inputs), inputs) == {}

    with operators_called() as called:
        function(*table.inputs())
    kernels = {op for family in FAMILIES for op in family.all_ops() - family.variants()}
    # A view is traced as stock views, and an out form as its write.
    kernels -= {info.op for info in OPS if info.returns_views or info.traced_as}
    kernels.remove(torch.ops.ext._checked_index.default)  # it is traced as a write
    assert {op._schema.name for op in kernels} - called == set()

    errors = list(spoiled_inputs(table))
    assert len(errors) >= 10
    for inputs, message in errors:
        with pytest.raises((IndexError, RuntimeError)) as caught:
            function(*inputs)
        # AOTInductor may only log the kernel's message.
        assert message in str(caught.value) + (capfd.readouterr().err if route == AOTI else "")


@pytest.mark.usefixtures("no_cached_graphs")
def test_gradients_under_cpp_wrapper_are_eagers():
    infos = [info for info in OPS if info.differentiable]
    module = ManyCalls([Case(x.name, x.op, x.samples(fill=random_values)[0]) for x in infos])

    def gradients(function):
        inputs = [x.requires_grad_(x.is_floating_point()) for x in module.inputs()]
        outputs = [x for x in function(*inputs) if x.requires_grad]
        torch.autograd.backward(outputs, [x.detach() for x in outputs])
        return {case.name: [x.grad for x in each] for case, each in module.each_case(inputs)}

    ours = gradients(with_cpp_wrapper(module, module.dynamic_dims()))
    for name, expected in gradients(module).items():
        assert tensors_in(expected), name
        assert_same_bits((name, ours[name]), (name, expected))


class Stateful(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(2, 4, 3, dtype=torch.bfloat16))
        self.register_buffer("cursor", t(0))
        self.register_buffer("latest", torch.zeros(2, 3))
        self.history = torch_ext.TensorArrayModule(torch_ext.TensorArray((3,), capacity=4))

    def forward(self, rows, ids, seen):
        total, history = rows.sum(0), self.history.array
        before = history.length + 1
        history.extend(torch_ext.stack([total, -total]))
        popped = history.pop()
        torch_ext.array_write(self.cache[1], self.cursor, total.bfloat16())
        torch_ext.stack([total, self.latest[0] + 1], out=self.latest)
        torch_ext.array_scatter(seen, ids, rows)
        positions = torch_ext.range(self.cursor, 9)
        self.cursor.add_(1)
        padded, _ = torch_ext.to_padded(*torch_ext.ranges(ids, 2 * ids), ids.shape[0])
        state = history.stack(), self.cache.clone(), self.latest.clone()
        return before, popped, positions * 2, padded * 2, *state


@each_route
@pytest.mark.usefixtures("no_cached_graphs")
def test_buffers_keep_their_writes_across_calls_of_other_sizes(route, tmp_path):
    def inputs(count):
        return torch.arange(count * 3.0).view(-1, 3), torch.arange(count) + 1, torch.zeros(9, 3)

    eager, dynamic_dims = Stateful(), [[0], [0], []]
    if route == AOTI:
        function = packaged(Stateful(), inputs(4), dynamic_dims, tmp_path)
    else:
        function = with_cpp_wrapper(Stateful(), dynamic_dims)
    for count in (4, 6, 2):
        ours, theirs = inputs(count), inputs(count)
        assert_same_bits((function(*ours), ours), (eager(*theirs), theirs))
    with pytest.raises((IndexError, RuntimeError)):
        function(*inputs(4))  # the history is full


# Without Python


@pytest.fixture(scope="module")
def run_in_cpp(tmp_path_factory):
    """The example's program, built with a linker that drops what it can."""
    build = tmp_path_factory.mktemp("cpp")
    options = f"-DPython_EXECUTABLE={sys.executable}", "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--as-needed"
    run_tool("cmake", "-S", ROOT / "examples/cpp", "-B", build, *options, PYTHONPATH=str(ROOT))
    run_tool("cmake", "--build", build)

    def run(folder):
        environment = {**os.environ, "LD_DEBUG": "files"}  # logs each library, dlopen's too
        command = [build / "run_package", folder]
        finished = subprocess.run(command, env=environment, capture_output=True, text=True)
        loaded = " ".join(re.findall(r"\bfile=(\S+)", finished.stderr))
        assert "libtorch_ext.so" in loaded and "wrapper.so" in loaded, finished.stderr
        assert "libpython" not in loaded and "libtorch_python" not in loaded
        errors = re.sub(r"(?m)^ *\d+:\t.*\n", "", finished.stderr)
        return finished.returncode, finished.stdout + errors

    return run


def save_for_cpp(folder, inputs, function):
    """Returns what the program says if it agrees with `function`."""
    torch.save(list(inputs), folder / "inputs.pt")
    tensors = [*function(*inputs), *inputs]
    torch.save([x.clone() for x in tensors], folder / "expected.pt")
    return 0, f"{len(tensors)} tensors are identical to eager's\n"


def test_example_runs_without_python(run_in_cpp, tmp_path):
    environment = {"PYTHONPATH": ROOT, "AOT_INDUCTOR_COMPILE_WRAPPER_OPT_LEVEL": "O0"}
    run_python("examples/cpp/export.py", tmp_path, **environment)
    assert run_in_cpp(tmp_path) == (0, "7 tensors are identical to eager's\n")

    ids, offsets, log, _ = torch.load(tmp_path / "inputs.pt")
    for step, complaint in ((1, "tensor 5 is not eager's"), (4, "index is 4, outside [0, 4)")):
        torch.save([ids, offsets, log, t(step)], tmp_path / "inputs.pt")
        status, printed = run_in_cpp(tmp_path)
        assert status == 1 and complaint in printed


@pytest.mark.usefixtures("packaged_table")
def test_every_operator_runs_without_python(run_in_cpp, table, table_folder):
    agreement = save_for_cpp(table_folder, table.inputs(), table)
    assert run_in_cpp(table_folder) == agreement


def test_programs_that_releases_saved_run_without_python(run_in_cpp, tmp_path):
    """The first release's hold `auto_functionalized`, and the latest's our functional variants."""
    latest = max(DATA.glob(f"*/{RESULTS}")).with_name(DECOMPOSED)
    programs = {path: torch.export.load(path) for path in (*DATA.glob("0.1.0/*.pt2"), latest)}
    module = ManyCalls(
        [Case(str(path), x.module(), Sample(*x.example_inputs)) for path, x in programs.items()]
    )
    packaged(module, module.inputs(), module.dynamic_dims(), tmp_path)
    agreement = save_for_cpp(tmp_path, module.inputs(), module)
    assert run_in_cpp(tmp_path) == agreement
