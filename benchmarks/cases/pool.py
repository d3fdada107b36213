"""Large outputs allocated on each call, against the same call with an already mapped `out`."""

import torch

import torch_ext
from benchmarks import harness as h
from benchmarks.cases.inputs import make

MAPPED, RESIZED = "a mapped out", "an empty out"


def case(mib: int, count: int, dim: int) -> h.Case:
    def prepare() -> h.Contest:
        parts = [make(((mib << 18) // count,), torch.float32) for _ in range(count)]
        mapped = torch_ext.stack(parts, dim)
        return h.Contest(
            {
                h.DIRECT: lambda: torch_ext.stack(parts, dim),
                h.EAGER: lambda: torch.stack(parts, dim),
                MAPPED: lambda: torch_ext.stack(parts, dim, out=mapped),
                RESIZED: lambda: torch_ext.stack(parts, dim, out=torch.empty(0)),
            }
        )

    targets = [h.Target(ours, MAPPED, 0.9) for ours in (h.DIRECT, RESIZED)]
    return h.Case("fresh outputs", f"{mib} MiB from {count} inputs, dim {dim}", prepare, targets)


CASES = [case(32, 64, 0), case(64, 2, -1), case(128, 8, 0)]
