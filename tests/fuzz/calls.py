"""For each operator, arguments that are mostly valid, by the names of its schema."""

import math
from functools import partial

import torch

from tests.fuzz.arguments import REAL_EDGES
from tests.fuzz.validity import RANGE_DTYPES

INDEX_DTYPES = (torch.int32, torch.int64)
BOUND_DTYPES = (*RANGE_DTYPES, torch.int64, torch.int8, torch.uint8, torch.int16)


def stack(draw):
    shape, dtype = draw.shape(), draw.dtype()
    count = draw.choice((5, 9, 17, 35)) if draw.rarely(0.05) else draw.randint(1, 4)
    dtypes = [dtype, draw.dtype()] if draw.is_tame else [dtype]
    tensors = [draw.tensor(shape, draw.choice(dtypes)) for _ in range(count)]
    return {"tensors": tensors, "dim": draw.dim(len(shape) + 1)}


def stack_out(draw):
    args = stack(draw)
    tensors, shape = args["tensors"], list(args["tensors"][0].shape)
    shape.insert(args["dim"] % (len(shape) + 1), len(tensors))
    dtype = draw.dtype() if draw.is_tame and draw.rarely(0.5) else tensors[0].dtype
    if draw.rarely():
        return {**args, "out": torch.empty(0, dtype=dtype)}
    out = draw.tensor(shape, dtype, is_written=True)
    if draw.rarely(0.2):
        tensors[draw.randrange(len(tensors))] = draw.view_of(out, list(tensors[0].shape))
    return {**args, "out": out}


def unbind(draw):
    shape = draw.shape(1)
    return {"self": draw.tensor(shape, draw.dtype()), "dim": draw.dim(len(shape))}


def _bounds(draw, shapes):
    """Starts, ends and steps, a few steps apart or at the edges of their types."""
    dtypes = [draw.choice(BOUND_DTYPES)] * 3
    if draw.rarely(0.3):
        dtypes = [draw.choice(BOUND_DTYPES) for _ in range(3)]
    is_real = all(dtype.is_floating_point for dtype in dtypes)
    rows = []
    for _ in range(max(map(math.prod, shapes))):
        start, step = draw.integer(), draw.integer() or 1
        if is_real and draw.rarely(0.7):
            start, step = draw.randint(-30, 30) / 10, draw.choice((0.1, -0.3, 0.25, 1e-3, 7.0))
        row = [start, start + step * draw.randint(-1, 9) + draw.choice((0, 0, 1)), step]
        if is_real and draw.rarely():
            row[draw.randrange(3)] = draw.choice(REAL_EDGES)
        rows.append(row if is_real else [max(-(2**63), min(x, 2**63 - 1)) for x in row])
    return [
        draw.holding([row[i] for row in rows[: math.prod(shape)]], shape, dtype)
        for i, (shape, dtype) in enumerate(zip(shapes, dtypes, strict=True))
    ]


def _range_dtype(draw):
    return {"dtype": draw.choice(RANGE_DTYPES)} if draw.rarely(0.5) else {}


def range_(draw):
    bounds = _bounds(draw, [[1] * draw.randrange(3) for _ in range(3)])
    return dict(zip(("start", "end", "step"), bounds, strict=True), **_range_dtype(draw))


def ranges(draw):
    rows = draw.choice((0, 9, 18)) if draw.rarely(0.05) else draw.randint(1, 3)
    bounds = _bounds(draw, [[] if draw.rarely() else [rows] for _ in range(3)])
    args = dict(zip(("starts", "ends", "steps"), bounds, strict=True), **_range_dtype(draw))
    if draw.rarely(0.3):
        del args["steps"]
    if draw.rarely(0.5):
        args["output_size"] = draw.randrange(30)
        args["fill"] = draw.choice((0, -1, 7.0))
        args["on_overflow"] = draw.choice(("error", "drop", "drop"))
    return args


def _ids(draw, choices):
    shape, dtype = draw.shape(), draw.choice(INDEX_DTYPES)
    fitting = [x for x in choices if torch.iinfo(dtype).min <= x <= torch.iinfo(dtype).max]
    return draw.holding(draw.choices(fitting, k=math.prod(shape)), shape, dtype)


def shard_index(draw):
    count, shards = max(draw.integer(), 1), draw.randint(1, 5)
    edges = [count * shard // shards + near for shard in range(shards + 1) for near in (-1, 0, 1)]
    return {
        "input": _ids(draw, [x for x in edges if 0 <= x < count or draw.rarely(0.02)]),
        "index_num": count,
        "nshards": shards,
        "shard_id": draw.randrange(shards),
        "ignore_value": draw.integer(),
        "split": draw.choice(("ceil", "floor", "balanced")),
    }


def shard_range(draw):
    start, end = sorted(max(draw.integer(), 0) for _ in range(2))
    ids = _ids(draw, [0, -100, start - 1, start, end - 1, end, draw.integer()])
    return {"input": ids, "start": start, "end": end, "fill": draw.integer()}


def array(draw, *, writes, per_row):
    shape, dtype = draw.shape(1 + per_row), draw.dtype()
    dim = draw.randrange(per_row, len(shape))
    index_shape = shape[:1] if per_row else [1] * draw.randrange(3)
    slots = [
        draw.integer() if draw.rarely(0.2) else draw.randrange(max(shape[dim], 1))
        for _ in range(math.prod(index_shape))
    ]
    args = {
        "array": draw.tensor(shape, dtype, is_written=writes),
        "index": draw.holding(slots, index_shape, draw.choice(INDEX_DTYPES)),
        "dim": draw.choice((dim, dim - len(shape))),
        "out_of_range": draw.choice(("error", "drop")),
    }
    if writes:
        del shape[dim]
        is_view = draw.rarely(0.2)
        args["value"] = draw.view_of(args["array"], shape) if is_view else draw.tensor(shape, dtype)
    return args


CALLS = {
    "stack": stack,
    "stack_out": stack_out,
    "unbind": unbind,
    "unbind_copy": unbind,
    "range": range_,
    "ranges": ranges,
    "shard_index": shard_index,
    "shard_range": shard_range,
    "array_write": partial(array, writes=True, per_row=False),
    "array_read": partial(array, writes=False, per_row=False),
    "array_write_rows": partial(array, writes=True, per_row=True),
    "array_read_rows": partial(array, writes=False, per_row=True),
}
