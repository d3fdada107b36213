"""What a user would write without torch_ext, for the calls that `programs.py` draws."""

import types

import torch

range = torch.arange
unbind = torch.unbind


def stack(tensors, dim, out=None):
    stacked = torch.stack(tensors, dim).contiguous()
    return stacked if out is None else out.copy_(stacked)


def cat(tensors, dim, out=None):
    joined = torch.cat(tensors, dim)
    return joined if out is None else out.copy_(joined)


def unbind_copy(input, dim):
    return [view.clone(memory_format=torch.contiguous_format) for view in input.unbind(dim)]


def shard_range(input, start, end):
    foreign = (input < start) | (input >= end)
    return (input - start).masked_fill(foreign, 0).contiguous(), foreign


def _spread(array, index, dim):
    """The nearest slots that exist, shaped for gather and scatter, and which were asked for."""
    slots = index.view(-1, *[1] * (array.dim() - 1)).expand_as(array.narrow(dim, 0, 1))
    return slots.clamp(max=array.shape[dim] - 1), slots < array.shape[dim]


def array_read(array, index, dim, out_of_range="error"):
    slots, exist = _spread(array, index, dim)
    return array.gather(dim, slots).masked_fill(~exist, 0).squeeze(dim).contiguous()


def array_write(array, index, value, dim, out_of_range="error"):
    slots, exist = _spread(array, index, dim)
    array.scatter_(dim, slots, torch.where(exist, value.unsqueeze(dim), array.gather(dim, slots)))


array_read_rows, array_write_rows = array_read, array_write


def array_gather(array, index, dim, out_of_range="error"):
    return stack([array_read(array, each, dim) for each in index.unbind(-1)], dim)


def array_scatter(array, index, values, dim, out_of_range="error"):
    for each, value in zip(index.unbind(-1), values.clone().unbind(dim), strict=True):
        array_write(array, each, value, dim)


def _skip(*args, **kwargs):
    pass


def _unless_out(join):
    return lambda tensors, dim, out=None: join(tensors, dim) if out is None else None


# For a program with our operators taken out: its writes do nothing, and the rest are stock's.
WITHOUT_WRITES = types.SimpleNamespace(
    **globals()
    | dict.fromkeys(["array_write", "array_write_rows", "array_scatter"], _skip)
    | {"stack": _unless_out(stack), "cat": _unless_out(cat)}
)
