"""Saves a program that calls every operator into tests/data/VERSION, for later releases to run.

Beside it go a TensorArray of each kind, and a program that takes one.
Use the oldest supported torch, so that every other can load it.
"""

import argparse
import zipfile

import torch
from torch.utils._pytree import tree_map_only

from tests.support.entries import Sample, written_names
from tests.support.helpers import ROOT, random_values, tensors_in
from tests.support.opinfos import FAMILIES
from torch_ext import TensorArray

DATA = ROOT / "tests/data"
AS_EXPORTED, DECOMPOSED = FORMS = "program.pt2", "decomposed.pt2"
RESULTS = "results.pt"  # the inputs, and what the oracles make of them
ARRAYS, ARRAY_PROGRAM = "arrays.pt", "array_program.pt2"


def every_call():
    """Triples of an operator, its oracle and a sample."""
    for family in FAMILIES:
        for info in family.ops:
            sample = info.samples(layout="contiguous", fill=random_values)[0]
            yield info.op, info.reference, sample
            if info.traced_as:
                named = sample.by_name(info.op)
                yield info.traced_as, info.reference, Sample((), named)
        for private in family.private_ops:
            yield private.op, private.reference, private.sample()


class EveryOperator(torch.nn.Module):
    """Each input is a pair, whose second half is the argument. So writes go through a view."""

    def __init__(self, *, with_oracles=False):
        super().__init__()
        self.calls = list(every_call())
        self.with_oracles = with_oracles

    def inputs(self):
        tensors = tensors_in([(sample.args, sample.kwargs) for *_, sample in self.calls])
        return tuple(torch.stack([tensor, tensor]) for tensor in tensors)

    def forward(self, *pairs):
        halves, results = (pair[1] for pair in pairs), []
        for op, oracle, sample in self.calls:
            arguments = sample.args, sample.kwargs
            args, kwargs = tree_map_only(torch.Tensor, lambda _: next(halves), arguments)
            result = (oracle if self.with_oracles else op)(*args, **kwargs)
            results += [] if written_names(op) else tensors_in(result)
        return results


def save(program, path):
    """Without the notes on where each node came from, which hold paths of the machine."""
    for node in program.graph.nodes:
        for key in ("stack_trace", "from_node"):
            node.meta.pop(key, None)
    torch.export.save(program, path)
    with zipfile.ZipFile(path) as archive:
        assert not [name for name in archive.namelist() if b".py" in archive.read(name)]


def every_array():
    """Later releases compare what they load with these, so add to them and change none."""
    rows = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    return {
        "capacity": TensorArray.from_tensor(rows, 4),
        "growing": TensorArray.from_tensor(rows),
        "with gradients": TensorArray.from_tensor(rows.clone().requires_grad_()),
        "any shape": TensorArray.from_list([rows, rows[0], rows[0, 0]]),
        "nothing settled": TensorArray((None, 2)),
    }


class DoubleTheLast(torch.nn.Module):
    def forward(self, array):
        array.append(array.pop() * 2)
        return array


def save_arrays(folder):
    torch.save(every_array(), folder / ARRAYS)
    save(torch.export.export(DoubleTheLast(), (every_array()["capacity"],)), folder / ARRAY_PROGRAM)


def save_release(folder):
    folder.mkdir(exist_ok=True)
    save_arrays(folder)
    module = EveryOperator()
    program = torch.export.export(module, module.inputs())
    save(program.run_decompositions(), folder / DECOMPOSED)
    save(program, folder / AS_EXPORTED)
    written = module.inputs()
    results = [result.clone() for result in EveryOperator(with_oracles=True)(*written)]
    torch.save((module.inputs(), (results, written)), folder / RESULTS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        prog="python -m tests.stored.save_release", description=__doc__
    )
    parser.add_argument("version")
    parser.add_argument("--replace", action="store_true", help="for a version not yet released")
    args = parser.parse_args()
    if (DATA / args.version).exists() and not args.replace:
        parser.error(f"{args.version} is saved already; --replace it only if it is not released")
    save_release(DATA / args.version)
