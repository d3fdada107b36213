"""to_packed and row_ids on a GPU, of so many short rows that finding each element's row counts."""

import torch

from benchmarks.cases.padding import conversion_case, ids_case

CASES = [
    conversion_case("to_packed", (10**6, 0, 8), [], torch.int64, device="cuda"),
    conversion_case("to_packed", (200_000, 1, 30), [3], device="cuda"),
    ids_case((4 * 10**6, 0, 8), device="cuda"),
    ids_case((10**6, 0, 1), torch.int32, device="cuda"),
]
