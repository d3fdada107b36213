"""Random calls of each served operator, good and bad, end alike with `accelerate` on and off."""

import math

import pytest
import torch

from tests.acceleration.outcomes import assert_unchanged, outcome, served
from tests.fuzz.arguments import Arguments
from tests.ops.cat_entries import draw_cat
from tests.ops.gather_entries import draw_slots
from tests.ops.stack_entries import draw_stack
from tests.support.helpers import INDEX_DTYPES, PROMOTABLE
from torch_ext import accelerate

pytestmark = [pytest.mark.sanitized, pytest.mark.each_isa]

aten = torch.ops.aten

FORMATS = (
    torch.contiguous_format,
    torch.channels_last,
    torch.channels_last_3d,
    torch.preserve_format,
)


def shape_of(draw, least_rank=1):
    """Often with enough elements to be served."""
    sizes = [draw.choice((1, 2, 3, 4, 5, 8)) for _ in range(draw.randint(least_rank, 4))]
    while math.prod(sizes) < 3000 and not draw.rarely(0.15):
        sizes[draw.randrange(len(sizes))] *= draw.choice((2, 3, 7))
    return sizes


def tensor_of(draw, shape, dtype, **options):
    """Half of them are contiguous."""
    if draw.rarely(0.5):
        return draw.tensor(shape, dtype, **options)
    count = math.prod(shape)
    return draw.tensor([count], dtype, is_written=True).as_strided([count], [1]).view(shape)


def dtype_of(draw):
    return draw.choice(PROMOTABLE[1:]) if draw.rarely(0.9) else draw.dtype()


def integers(draw, shape, low, high, dtype=torch.int64):
    values = torch.randint(low, high, shape, generator=torch.manual_seed(draw.randrange(99)))
    return tensor_of(draw, shape, dtype, is_written=True).copy_(values)


def mask_of(draw, shape):
    """Some have bytes other than 0 and 1, which count as true."""
    is_true = integers(draw, shape, 0, 1000) < draw.choice((0, 3, 100, 500, 990, 1000))
    mask = tensor_of(draw, shape, torch.bool, is_written=True)
    mask.view(torch.uint8).copy_(is_true * draw.choice((1, 1, 1, 128)))
    return mask


def broadcastable(draw, shape):
    return [1 if draw.rarely(0.15) else size for size in shape[draw.choice((0, 0, 0, 1)) :]]


def stack(draw):
    return torch.stack, draw_stack(draw)


def cat(draw):
    return torch.cat, draw_cat(draw)


def index_select(draw):
    args = draw_slots(draw, writes=False)
    return torch.index_select, {"input": args["array"], "dim": args["dim"], "index": args["index"]}


def gather(draw):
    tensor = tensor_of(draw, shape_of(draw), dtype_of(draw))
    dim = draw.choice((0, draw.dim(tensor.dim())))
    shape = [max(1, size - draw.rarely()) for size in tensor.shape]
    shape[dim] = draw.choice((1, 16, 33))
    stored = [1 if draw.rarely(0.9) and d != dim % len(shape) else x for d, x in enumerate(shape)]
    positions = integers(draw, stored, -draw.rarely(), tensor.shape[dim]).expand(shape)
    return torch.gather, {"input": tensor, "dim": dim, "index": positions}


def clone(draw):
    shape = draw.shape() + [draw.randint(1, 4) for _ in range(draw.randint(0, 3))]
    tensor = draw.tensor(shape, draw.dtype())
    return torch.clone, {"input": tensor, "memory_format": draw.choice(FORMATS)}


def copy_(draw):
    shape, dtype = shape_of(draw, 2), dtype_of(draw)
    destination = tensor_of(draw, shape, dtype, is_written=True)
    transposed = tensor_of(draw, shape[::-1], dtype).permute(*reversed(range(len(shape))))
    source = draw.view_of(destination, shape) if draw.rarely() else transposed
    return aten.copy_.default, {"self": destination, "src": source}


def indices_of(draw, shape):
    places = [draw.choice((1, 2, 5, 40)) for _ in range(draw.choice((0, 1, 1, 1, 2)))]
    indices, dim = [], 0
    while dim < len(shape) and not (indices and indices[-1] is not None and draw.rarely(0.5)):
        size, dims = shape[dim], 1
        if dim < len(shape) - 1 and draw.rarely(0.3):
            indices.append(None)
        elif draw.rarely(0.15):
            dims = draw.choice((1, 1, 2))
            indices.append(mask_of(draw, shape[dim : dim + dims]))
        else:
            low, high = draw.choice([(0, size)] * 5 + [(-size, size)] * 4 + [(-size - 1, size + 1)])
            sizes = broadcastable(draw, places)
            indices.append(integers(draw, sizes, low, high, draw.choice(INDEX_DTYPES)))
        dim += dims
    return indices


def index(draw):
    tensor = tensor_of(draw, shape_of(draw), dtype_of(draw))
    return aten.index.Tensor, {"self": tensor, "indices": indices_of(draw, tensor.shape)}


def index_put(draw):
    tensor = tensor_of(draw, shape_of(draw), dtype_of(draw), is_written=draw.rarely(0.9))
    indices = indices_of(draw, tensor.shape)
    try:
        shape = broadcastable(draw, aten.index(tensor, indices).shape)
    except (IndexError, RuntimeError):
        shape = []
    values = tensor_of(draw, shape if math.prod(shape) < 50_000 else [], tensor.dtype)
    args = {"self": tensor, "indices": indices, "values": values, "accumulate": draw.rarely()}
    return draw.choice((aten.index_put.default, aten.index_put_.default)), args


def slot_sum(draw):
    index_dtype = torch.int32 if draw.rarely(0.2) else torch.int64
    shape, dtype = (
        shape_of(draw, 1 + draw.rarely(0.8)),
        draw.choice([torch.float] * 5 + [torch.double] * 3 + [torch.half]),
    )
    dim, sums = (
        draw.choice((0, draw.dim(len(shape)))),
        tensor_of(draw, shape, dtype, is_written=True),
    )
    slots, shape[dim] = shape[dim], draw.choice((1, 3, 20))
    positions = integers(draw, [shape[dim]], 0, slots + draw.rarely(), index_dtype)
    terms = tensor_of(draw, shape, dtype)
    if not draw.is_tame and draw.rarely(0.3):  # NaNs with all kinds of payload meet each other
        for each in draw.buffers:
            each[each > 100] |= 0xF8 if each.numel() % 2 else 0xFF
        positions = integers(draw, [shape[dim]], 0, slots)
    return {"self": sums, "dim": dim, "index": positions}, terms


def index_add(draw):
    args, terms = slot_sum(draw)
    args |= {"source": terms, "alpha": draw.choice((1, 1, 1, 1, 1.0, 2, True, 1 + 0j))}
    return draw.choice((aten.index_add.default, aten.index_add_.default)), args


def scatter_add(draw):
    args, terms = slot_sum(draw)
    sizes = [1] * terms.dim()
    sizes[args["dim"]] = -1
    args |= {"index": args["index"].view(sizes).expand_as(terms), "src": terms}
    return draw.choice((aten.scatter_add.default, aten.scatter_add_.default)), args


def images(draw, factors):
    shape = shape_of(draw, 3)
    shape[-3:] = [size * factor for size, factor in zip(shape[-3:], factors, strict=True)]
    shape[0] = shape[0] if math.prod(shape) < 100_000 else 1
    if draw.rarely(0.3):
        moved = [*shape[:-3], *shape[-2:], shape[-3]]
        return tensor_of(draw, moved, dtype_of(draw)).movedim(-1, -3)
    return tensor_of(draw, shape, dtype_of(draw))


def pixel_shuffle(draw):
    factor = draw.randint(1, 3)
    tensor = images(draw, (factor**2, 1, 1))
    return torch.pixel_shuffle, {"input": tensor, "upscale_factor": factor}


def pixel_unshuffle(draw):
    factor = draw.randint(1, 3)
    tensor = images(draw, (1, factor, factor))
    return torch.pixel_unshuffle, {"input": tensor, "downscale_factor": factor}


def nonzero(draw):
    shape = shape_of(draw)
    shape[0] *= draw.choice((1, 1, 1, 9))
    return torch.nonzero, {"input": mask_of(draw, shape), "as_tuple": draw.rarely()}


def masked_fill(draw):
    tensor = tensor_of(draw, shape_of(draw), dtype_of(draw), is_written=draw.rarely(0.9))
    value = draw.choice((0, 1, True, -0.0, 2.5, -1, 300, 1e39, math.nan, -math.inf, 1j, 2**40 + 1))
    value = draw.tensor([], dtype_of(draw)) if draw.rarely(0.3) else value
    args = {
        "self": tensor,
        "mask": mask_of(draw, broadcastable(draw, tensor.shape)),
        "value": value,
    }
    return draw.choice((aten.masked_fill, aten.masked_fill_)), args


def ending(draw_call, seed, *, is_accelerated):
    """The call's outcome, and every byte behind its arguments, also after an error."""
    function, args = draw_call(draw := Arguments(seed))
    key = draw.choice(list(args))
    if draw.rarely(0.15) and not (key == "indices" and args[key][0] is None):
        args[key] = draw.instead_of(args[key])
    with accelerate(is_accelerated):
        result = outcome(function, **args)
    return result, [each.numpy().tobytes() for each in draw.buffers]


@pytest.mark.parametrize("name", accelerate.counts())
@pytest.mark.slow
def test_generated_calls(name, set_threads):
    set_threads(1)  # with more, stock's writes to one element come in any order
    draw_call, before, errors = globals()[name], served(name), 0
    for seed in range(1500 if name in ("stack", "cat", "index_select", "clone") else 600):
        expected = ending(draw_call, seed, is_accelerated=False)
        assert ending(draw_call, seed, is_accelerated=True) == expected, seed
        errors += isinstance(expected[0][0], tuple)
    assert served(name) - before > 30 and errors > 5


def large_calls():
    rows, floats = torch.randint(3000, (50_000,)), torch.randn(50_000, 40)
    image, mask = torch.randn(2, 48, 90, 70), torch.rand(50_000, 40) < 0.3
    unique, columns = torch.randperm(50_000), torch.randint(-40, 40, (50_000,))
    return {
        "index": lambda: (floats[rows], floats[rows - 99], floats[unique, columns]),
        "gather": lambda: floats.gather(0, rows[:, None].expand(-1, 40)),
        "index_put": lambda: floats.index_put((unique,), floats),
        "index_add": lambda: floats[:3000].index_add(0, rows, floats),
        "scatter_add": lambda: floats[:3000].scatter_add(0, rows[:, None].expand(-1, 40), floats),
        "copy_": lambda: torch.empty_like(image, memory_format=torch.channels_last).copy_(image),
        "pixel_shuffle": lambda: torch.pixel_shuffle(image, 4),
        "pixel_unshuffle": lambda: torch.pixel_unshuffle(image, 5),
        "nonzero": lambda: (mask.nonzero(), mask.view(50, 1000, 8, 5).nonzero(), floats[mask]),
        "masked_fill": lambda: (floats.masked_fill(mask, 2), floats.masked_fill(mask[:, :1], 2)),
    }


@pytest.mark.parametrize("threads", [2, 5])
def test_large_calls_on_several_threads(threads, set_threads):
    set_threads(threads)
    for name, call in large_calls().items():
        expected, before = outcome(call), served(name)
        with accelerate():
            assert outcome(call) == expected, name
        assert served(name) > before, name


def test_sum_is_left_to_stock_while_denormals_are_flushed():
    tiny, rows = torch.full((20_000, 64), 1e-40), torch.arange(20_000)
    before = served("index_add")
    assert torch.set_flush_denormal(True)
    try:
        assert_unchanged(lambda: torch.zeros_like(tiny).index_add_(0, rows, tiny))
    finally:
        torch.set_flush_denormal(False)
    assert served("index_add") == before
