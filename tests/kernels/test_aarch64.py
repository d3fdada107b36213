"""The CPU kernels, which need no torch, compiled for Arm and run under qemu against oracles."""

import itertools
import re
import shutil

import pytest
import torch

from tests.kernels import test_copy_strategies as strategies
from tests.support.helpers import PROMOTABLE, ROOT, assert_same_bits, in_parallel, make, run_tool
from torch_ext._build import rules

COMPILER, OBJDUMP, DEMANGLER = (f"aarch64-linux-gnu-{x}" for x in ("g++", "objdump", "c++filt"))
QEMU = "qemu-aarch64"
CSRC, CASES = ROOT / "csrc", ROOT / "tests/kernels/cuda_on_host"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("aarch64"),  # which then is compiled once
    pytest.mark.skipif(
        not all(map(shutil.which, (COMPILER, OBJDUMP, QEMU))), reason=f"needs {COMPILER} and {QEMU}"
    ),
]

MOST_SEEDS = 200
NO_CPU_KERNEL = ("upload", "pack_bounds")

# For each family, its hot functions, and the NEON instructions that the loops of each must hold.
# A small function is listed under the one that it is inlined into.
MOVES = "ld[rp] st[rp]"
NEON = {
    "stack and unbind": {
        "run_weave<true>": "st2 st3 st4 zip1 zip2",
        "run_weave<false>": "ld2 ld3 ld4 zip1 zip2",
        "weave_lanes(_of_any_count)?<true": "tbx",
        "weave_lanes(_of_any_count)?<false": "tbx",
        "pack_runs": "ld2 ld3 ld4",
        "copy_listed": MOVES,
        "repeat_runs": "str",
        r"cast_run<(float|double|Complex<\w+>), HalfBits>": "fcvtl",
    },
    "array": {"copy_runs": MOVES, "stream_runs": MOVES},
    "cat": {"move_rows": MOVES, "shuffle_rows": "tbl"},
    "gather": {"stream_lines": MOVES, "pack_words": "str", "shuffle_window": "tbl"},
    "padding": {
        "find_longest_row": "cmgt",
        "pad_short_rows": "(bsl|bit|bif) str",
        "mark_short_rows": "and str",
        "pack_short_rows": MOVES,
        "write_ids": "st[rp]",
    },
    "range": {
        "fill_range": "add st[rp]",
        **{f"fill_floats<{x}>": "fmla" for x in ("HalfBits", "BFloat16Bits", "float", "double")},
    },
    "ranges": {
        "fill_short_rows<int, ": "st[rp]",
        "fill_short_rows<long, .*, UnitSteps>": "st[rp]",
    },
    "shard": {f"shard_ids_of<unsigned {x}": "(bsl|bit|bif)" for x in ("int", "long")},
    "route": {f"make_keys_of<{x}": "umull" for x in ("int", "long")},
}
# NEON goes from int64 to float only by way of double, which would round twice.
SCALAR_CASTS = {f"cast_run<{to}, long>" for to in ("BFloat16Bits", "float", "Complex<float>")}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A folder with the programs `plans` and `driver`, and the object file of the hot loops."""
    folder = tmp_path_factory.mktemp("aarch64")
    common = [*rules.COMPILE_FLAGS.split(), "-Werror", f"-I{CSRC}", *rules.include_flags(None)]
    own = {CSRC / rules.HOT_LOOPS, CSRC / "cpu/copy/strategy.cpp", CSRC / "cpu/parallel.cpp"}
    tests = [*(ROOT / "tests/kernels/aarch64").glob("*.cpp"), *CASES.glob("*_cases.cpp")]
    tests.append(CASES / "world.cpp")

    def compile_one(source):
        is_kernel = source.is_relative_to(CSRC)
        flags = [rules.KERNEL_FLAGS] if is_kernel else ["-O1", f"-I{CASES}", "-Wno-unknown-pragmas"]
        output = folder / f"{source.parent.name}.{source.stem}.o"
        run_tool(COMPILER, *common, *flags, "-c", source, "-o", output)
        return output

    # The programs stand in for parallel.cpp, and the driver includes strategy.cpp.
    shared = [CSRC / rules.HOT_LOOPS, *(x for x in CSRC.glob("cpu/**/*.cpp") if x not in own)]
    sources = [*shared, CSRC / "cpu/copy/strategy.cpp", *tests, strategies.DRIVER]
    *plans, driver = in_parallel(compile_one, sources)
    # The cases without a CPU kernel have no oracle either.
    lenient = "-Wl,--unresolved-symbols=ignore-in-object-files"
    run_tool(COMPILER, "-static", lenient, *plans, "-o", folder / "plans")
    run_tool(COMPILER, "-static", *plans[: len(shared)], driver, "-o", folder / "driver")
    return folder


def shorten(symbol):
    name = re.sub(r"ext::(cpu::)?|\(anonymous namespace\)::", "", symbol).replace(" >", ">")
    return re.sub(r"^(void|bool|long|auto) ", "", name).split("(")[0]


@pytest.fixture(scope="module")
def neon_in_loops(built):
    """For each function, the instructions on whole vectors that a backward branch spans."""
    listing = run_tool(OBJDUMP, "-dC", "--no-show-raw-insn", built / "simd.loops.o").stdout
    found = {}
    for symbol, body in re.findall(r"^\w+ <(.*)>:\n((?:.+\n)+)", listing, re.MULTILINE):
        lines = re.findall(r"^ *(\w+):\t(\S+)\t?(.*)", body, re.MULTILINE)
        branches = re.findall(r"^ *(\w+):\t(?:b\.\w+|[ct]bn?z)\t.*?(\w+) <", body, re.MULTILINE)
        loops = [range(int(target, 16), int(at, 16)) for at, target in branches]
        found.setdefault(shorten(symbol), set()).update(
            instruction
            for at, instruction, operands in lines
            if re.match(r"q\d|\{?v\d+\.\d", operands) and any(int(at, 16) in x for x in loops)
        )
    return found


@pytest.mark.parametrize("family", NEON)
def test_hot_loops_use_neon(neon_in_loops, family):
    for pattern, instructions in NEON[family].items():
        names = [name for name in neon_in_loops if re.match(pattern, name)]
        assert names, f"no function is named {pattern}"
        for name, wanted in itertools.product(names, instructions.split()):
            assert any(re.fullmatch(wanted, x) for x in neon_in_loops[name]), (name, wanted)


def test_casts_use_neon_wherever_it_can_make_them(neon_in_loops):
    casts = {name: used for name, used in neon_in_loops.items() if name.startswith("cast_run<")}
    assert len(casts) == len(promotions())
    assert {name for name, used in casts.items() if not used} == SCALAR_CASTS


def test_every_family_matches_its_oracle_on_random_plans(built):
    def run_case(case):
        """Returns the functions that ran, which qemu names as it translates them."""
        log, seeds = built / f"{case}.log", min(int(cases[case]), MOST_SEEDS)
        run_tool(QEMU, "-d", "in_asm", "-D", log, built / "plans", case, str(seeds))
        return set(re.findall(r"^IN: (\w+)", log.read_text(), re.MULTILINE))

    cases = dict(map(str.split, run_tool(QEMU, built / "plans").stdout.splitlines()))
    symbols = set().union(*in_parallel(run_case, [x for x in cases if x not in NO_CPU_KERNEL]))
    names = list(map(shorten, run_tool(DEMANGLER, stdin="\n".join(symbols)).stdout.splitlines()))
    # The tests below reach the copy engine's.
    hot = [x for family in NEON.keys() - {"stack and unbind", "array"} for x in NEON[family]]
    assert [pattern for pattern in hot if not any(re.match(pattern, x) for x in names)] == []


def check_copy(built, parts, dim):
    """Holds the engine to torch.stack in each direction, and returns the choices of each."""
    whole, file, choices = torch.stack(parts, dim).contiguous(), built / "memory", []
    storages = [
        torch.empty(0, dtype=torch.uint8).set_(x.untyped_storage()) for x in (whole, *parts)
    ]
    expected = torch.cat(storages)
    for to_whole in strategies.directions(whole, parts):
        memory = expected.clone()
        (memory[: whole.nbytes] if to_whole else memory[whole.nbytes :]).bitwise_not_()
        file.write_bytes(memory.numpy())
        plan = strategies.describe_plan(whole, dim, parts, to_whole)
        choices.append(run_tool(QEMU, built / "driver", file, stdin=plan).stdout.splitlines())
        assert_same_bits(torch.from_file(str(file), size=len(memory), dtype=torch.uint8), expected)
    return choices


@pytest.mark.parametrize("choice", strategies.CALLS)
def test_copy_strategy_gives_torchs_bytes(built, choice):
    call, names = strategies.CALLS[choice], strategies.declared_choices()
    is_expected = choice not in strategies.NOT_ON_BASELINE["aarch64"]
    for printed in check_copy(built, call.parts(), call.dim):
        assert (choice in [names[line] for line in printed]) == is_expected


@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.int16, torch.int32, torch.int64, torch.cdouble]
)
def test_weaves_of_each_count_give_torchs_bytes(built, dtype):
    for count in range(2, max(6, 16 // dtype.itemsize + 2)):
        check_copy(built, [make((301,), dtype) for _ in range(count)], 1)


def promotions():
    pairs = itertools.permutations(PROMOTABLE, 2)
    return [(source, to) for source, to in pairs if torch.promote_types(source, to) == to]


def test_casts_give_torchs_bits(built):
    generator = torch.Generator().manual_seed(0)
    for source, to in promotions():
        # Every pattern of 16 bits, and then noise of each magnitude.
        patterns = torch.arange(-(2**15), 2**15, dtype=torch.int16)
        noise = torch.randint(-(2**63), 2**63 - 1, (4098,), generator=generator)
        noise >>= torch.arange(len(noise)) % 64
        bits = torch.cat([patterns.view(torch.uint8), noise.view(torch.uint8)])
        values = bits > 127 if source == torch.bool else bits.view(source)
        check_copy(built, [values[1:], torch.zeros(len(values) - 1, dtype=to)], 0)
