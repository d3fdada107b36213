"""The padding family, against pad_sequence, boolean masks, and ATen's jagged conversions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

import torch_ext
from benchmarks import harness as h
from benchmarks.cases.inputs import label, make

aten, ext = torch.ops.aten, torch.ops.ext

# The fastest stock peer: ATen's jagged conversion, plus the mask or the offsets. Unlike our
# operators, it does not validate the rows.
JAGGED = "jagged"


def draw_lengths(rows: int, least: int, most: int) -> Tensor:
    return torch.randint(least, most + 1, (rows,))


def offsets_of(lengths: Tensor) -> Tensor:
    return torch.nn.functional.pad(lengths.cumsum(0), (1, 0))


def mask_of(lengths: Tensor, length: int) -> Tensor:
    return torch.arange(length, device=lengths.device) < lengths[:, None]


def targets_for(device: str, **speedups: float) -> list[h.Target]:
    """`speedups` maps a peer's name to the speed-up over it that a CPU case should reach."""
    named = speedups.items() if device == "cpu" else ()
    return [h.Target(h.DIRECT, peer, speedup) for peer, speedup in named]


# stack_padded


def pad_with_mask(parts: list[Tensor], pad: Callable[..., Tensor] = pad_sequence) -> Any:
    padded = pad(parts, True)
    lengths = torch.tensor([part.shape[0] for part in parts], device=padded.device)
    return padded, mask_of(lengths, padded.shape[1])


def pad_in_a_loop(parts: list[Tensor], dims: Sequence[int]) -> Any:
    shape = [max(sizes) for sizes in zip(*(part.shape for part in parts), strict=True)]
    padded = parts[0].new_zeros(len(parts), *shape)
    mask = padded.new_zeros(len(parts), *(shape[dim] for dim in dims), dtype=torch.bool)
    for index, part in enumerate(parts):
        box: list[Any] = [slice(size) for size in part.shape]
        padded[(index, *box)] = part
        mask[(index, *(box[dim] for dim in dims))] = True
    return padded, mask


def stack_case(
    count: int,
    shape: Sequence[int | tuple[int, int]],
    dtype: torch.dtype = torch.float,
    layout: str = "",
    device: str = "cpu",
    **speedups: float,
) -> h.Case:
    """A pair in `shape` is a padded dim, with its least and its largest size."""
    dims = tuple(dim for dim, size in enumerate(shape) if isinstance(size, tuple))

    def prepare() -> h.Contest:
        def draw() -> list[int]:
            return [x if isinstance(x, int) else int(draw_lengths(1, *x)) for x in shape]

        parts = [make(draw(), dtype, layout) for _ in range(count)]

        def stock(pad: Callable[..., Tensor]) -> h.Call:
            return lambda: pad_with_mask(parts, pad) if dims == (0,) else pad_in_a_loop(parts, dims)

        return h.Contest(
            {
                h.DIRECT: lambda: torch_ext.stack_padded(parts, dims=dims),
                h.BOXED: lambda: ext.stack_padded(parts, dims=dims),
                h.EAGER: stock(pad_sequence),
                h.ATEN: stock(aten.pad_sequence),
                h.LIMIT: h.warm_copy(pad_in_a_loop(parts, dims)[0].nbytes),
            }
        )

    sizes: Any = [x if isinstance(x, int) else f"{x[0]}-{x[1]}" for x in shape]
    name = f"{count}x{label(sizes, dtype, layout)}"
    return h.Case("stack_padded", name, prepare, targets_for(device, **speedups), device)


# to_padded and to_packed


def pad_by_mask(values: Tensor, offsets: Tensor, length: int | None, /) -> tuple[Tensor, Tensor]:
    lengths = offsets.diff()
    mask = mask_of(lengths, int(lengths.max()) if length is None else length)
    padded = values.new_zeros(*mask.shape, *values.shape[1:])
    padded[mask] = values
    return padded, mask


def pad_jagged(values: Tensor, offsets: Tensor, length: int | None, /) -> tuple[Tensor, Tensor]:
    lengths = offsets.diff()
    length = int(lengths.max()) if length is None else length
    padded = aten._jagged_to_padded_dense_forward.default(values, [offsets], [length])
    return padded, mask_of(lengths, length)


def pack_by_mask(padded: Tensor, lengths: Tensor, size: int | None, /) -> tuple[Tensor, Tensor]:
    return padded[mask_of(lengths, padded.shape[1])], offsets_of(lengths)


def pack_jagged(padded: Tensor, lengths: Tensor, size: int | None, /) -> tuple[Tensor, Tensor]:
    offsets = offsets_of(lengths)
    pack = aten._padded_dense_to_jagged_forward.default
    if padded.is_cuda and padded.dim() == 2:  # the CUDA kernel takes exactly three dims
        return pack(padded.unsqueeze(-1), [offsets], size).squeeze(-1), offsets
    return pack(padded, [offsets], size), offsets


def conversion_case(
    name: str,
    rows: tuple[int, int, int],
    item: Sequence[int],
    dtype: torch.dtype = torch.float,
    layout: str = "",
    device: str = "cpu",
    **speedups: float,
) -> h.Case:
    """`rows` is the number of rows, and their least and largest length.

    A GPU case passes the output's size, so that the call does not synchronize.
    """

    def prepare() -> h.Contest:
        lengths = draw_lengths(*rows)
        total, longest = int(lengths.sum()), int(lengths.max())
        if name == "to_padded":
            args = make((total, *item), dtype, layout), offsets_of(lengths)
            keyword, size, by_mask, jagged = "length", longest, pad_by_mask, pad_jagged
        else:
            args = make((len(lengths), longest, *item), dtype, layout), lengths
            keyword, size, by_mask, jagged = "output_size", total, pack_by_mask, pack_jagged
        known = size if device == "cuda" else None
        function, op, options = getattr(torch_ext, name), getattr(ext, name), {keyword: known}
        return h.Contest(
            {
                h.DIRECT: lambda: function(*args, **options),
                h.BOXED: lambda: op(*args, **options),
                h.EAGER: lambda: by_mask(*args, known),
                h.ATEN: lambda: by_mask(*args, known),
                JAGGED: lambda: jagged(*args, known),
                h.LIMIT: h.warm_copy(function(*args)[0].nbytes),
            }
        )

    sizes: Any = [f"{rows[1]}-{rows[2]}", *item]
    targets = targets_for(device, **speedups)
    if device == "cuda":
        nbytes = rows[0] * (rows[1] + rows[2]) // 2 * int(np.prod(item)) * dtype.itemsize
        targets = [h.Target(h.DIRECT, JAGGED, 0.95), *h.near_the_copy(nbytes)]
    return h.Case(name, f"{rows[0]:,}x{label(sizes, dtype, layout)}", prepare, targets, device)


def mask_case(
    shape: Sequence[int],
    pattern: str,
    dtype: torch.dtype = torch.float,
    layout: str = "",
    device: str = "cpu",
) -> h.Case:
    """`pattern` is the side of the padding, or "holes" for a mask that is true at random."""

    def prepare() -> h.Contest:
        padded, (rows, length) = make(shape, dtype, layout), shape[:2]
        right = mask_of(draw_lengths(rows, 0, length), length)
        mask = {"right": right, "left": right.flip(1), "holes": torch.rand(rows, length) < 0.5}[
            pattern
        ]
        total = int(mask.sum())
        size = total if device == "cuda" else None
        return h.Contest(
            {
                h.DIRECT: lambda: torch_ext.to_packed(padded, mask, output_size=size),
                h.BOXED: lambda: ext.to_packed(padded, mask, output_size=size),
                h.EAGER: lambda: (padded[mask], offsets_of(mask.sum(1))),
                h.ATEN: lambda: (aten.index.Tensor(padded, [mask]), offsets_of(mask.sum(1))),
                h.LIMIT: h.warm_copy(total * padded[0, 0].numel() * dtype.itemsize),
            }
        )

    name = f"{label(shape, dtype, layout)} by a mask, {pattern}"
    return h.Case("to_packed", name, prepare, targets_for(device, torch=2), device)


def keep_last_case(
    rows: tuple[int, int, int], length: int, item: Sequence[int], dtype: torch.dtype
) -> h.Case:
    def stock(values: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """Pads on the left, so that each row's window ends at its end offset."""
        index = offsets[1:, None] + torch.arange(-length, 0)
        mask = index >= offsets[:-1, None]
        padded = values.index_select(0, index.clamp_(min=0).flatten()).unflatten(0, index.shape)
        return padded.masked_fill_(~mask.view(*mask.shape, *[1] * len(item)), 0), mask

    def prepare() -> h.Contest:
        offsets = offsets_of(draw_lengths(*rows))
        args = make((int(offsets[-1]), *item), dtype), offsets
        options: Any = {"length": length, "side": "left", "on_overflow": "keep_last"}
        return h.Contest(
            {
                h.DIRECT: lambda: torch_ext.to_padded(*args, **options),
                h.BOXED: lambda: ext.to_padded(*args, **options),
                h.EAGER: lambda: stock(*args),
                h.LIMIT: h.warm_copy(stock(*args)[0].nbytes),
            }
        )

    sizes: Any = [f"{rows[1]}-{rows[2]}", *item]
    return h.Case("to_padded", f"{rows[0]:,}x{label(sizes, dtype)}, last {length}", prepare, [])


# row_ids


def ids_case(
    rows: tuple[int, int, int],
    dtype: torch.dtype = torch.int64,
    device: str = "cpu",
    **speedups: float,
) -> h.Case:
    """The peers start from the lengths, which spares them a subtraction."""

    def prepare() -> h.Contest:
        lengths = draw_lengths(*rows).to(dtype)
        offsets, total = offsets_of(lengths).to(dtype), int(lengths.sum())
        size, counts = total if device == "cuda" else None, h.to_numpy(lengths)
        return h.Contest(
            {
                h.DIRECT: lambda: torch_ext.row_ids(offsets, output_size=size),
                h.BOXED: lambda: ext.row_ids(offsets, output_size=size),
                h.EAGER: lambda: torch.repeat_interleave(lengths, output_size=size),
                h.ATEN: lambda: aten.repeat_interleave.Tensor(lengths, output_size=size),
                h.NUMPY: lambda: np.arange(len(counts), dtype=counts.dtype).repeat(counts),
                h.LIMIT: h.warm_fill(total * dtype.itemsize),
            }
        )

    sizes: Any = [f"{rows[1]}-{rows[2]}"]
    name = f"{rows[0]:,}x{label(sizes, dtype)}"
    return h.Case("row_ids", name, prepare, targets_for(device, **speedups), device)


CONVERSIONS = ("to_padded", "to_packed")

CASES = [
    stack_case(64, [(16, 512)], torch.int64, torch=6),
    stack_case(512, [(4, 64)], torch.int64, torch=6),
    stack_case(4, [(1, 8)], torch.int64),
    stack_case(4096, [(0, 8)], torch.int32),
    stack_case(32, [(200, 1000), 80]),
    stack_case(32, [(200, 1000), 80], layout="transposed"),
    stack_case(32, [80, (200, 1000)]),
    stack_case(256, [2, (10, 100)], torch.int64),
    stack_case(128, [(5, 40), (5, 40)]),
    stack_case(8, [3, (300, 500), (300, 500)]),
    stack_case(8, [3, (300, 500), (300, 500)], torch.uint8, "channels-last"),
    *(
        case
        for name in CONVERSIONS
        for case in (
            conversion_case(name, (256, 1, 59), [64], torch=4, jagged=1.2),
            conversion_case(name, (8, 1, 15), [8]),
            conversion_case(name, (100_000, 0, 8), [], torch.int64),
            conversion_case(name, (4096, 0, 100), [], torch.int32),
            conversion_case(name, (4096, 1, 30), [3]),
            conversion_case(name, (16, 100, 500), [1024], torch.bfloat16),
            conversion_case(name, (256, 1, 59), [64], layout="transposed"),
            conversion_case(name, (256, 1, 59), [64], layout="cropped"),
        )
    ),
    *(
        mask_case(shape, pattern, dtype)
        for shape, dtype in (
            ((8, 16), torch.int64),
            ((64, 512), torch.int64),
            ((100_000, 8), torch.int64),
            ((256, 60, 64), torch.float),
            ((16, 500, 1024), torch.bfloat16),
        )
        for pattern in ("right", "holes")
    ),
    mask_case((64, 512), "left", torch.int64),
    mask_case((256, 60, 64), "holes", layout="cropped"),
    mask_case((256, 60, 64), "holes", layout="transposed"),
    keep_last_case((4096, 0, 200), 50, [], torch.int64),
    keep_last_case((256, 1, 59), 32, [64], torch.float),
    ids_case((4096, 0, 128), torch=3),
    ids_case((4096, 64, 64), torch=3),
    ids_case((4096, 0, 128), torch.int32, torch=3),
    ids_case((16, 1, 16)),
    ids_case((100_000, 0, 8)),
    ids_case((8, 1, 100_000)),
    stack_case(64, [(16, 512)], torch.int64, device="cuda"),
    stack_case(512, [(4, 64)], torch.int64, device="cuda"),
    stack_case(8, [3, (300, 500), (300, 500)], device="cuda"),
    *(
        conversion_case(name, rows, item, dtype, device="cuda")
        for name in CONVERSIONS
        for rows, item, dtype in (
            ((256, 1, 59), [64], torch.float),
            ((20_000, 0, 8), [], torch.int64),
            ((32, 768, 1280), [1024], torch.bfloat16),
        )
    ),
    mask_case((64, 512), "holes", torch.int64, device="cuda"),
    mask_case((32, 1280, 1024), "right", torch.bfloat16, device="cuda"),
    ids_case((4096, 0, 128), device="cuda"),
    ids_case((100_000, 0, 8), device="cuda"),
]
