"""Exports a function to ONNX, and runs the model in ONNX Runtime."""

import ctypes

import onnx
import onnxruntime
import pytest
import torch
from onnxscript import ir
from torch.utils._pytree import tree_map_only

from tests.entries import Sample
from tests.helpers import name_of, tensors_in

DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint16, torch.uint32, torch.uint64),
    *(torch.half, torch.bfloat16, torch.float, torch.double),
)
_ONNX_DTYPES = {dtype: ir.tensor(torch.empty(0, dtype=dtype)).dtype for dtype in DTYPES}
_TORCH_DTYPES = {int(number): dtype for dtype, number in _ONNX_DTYPES.items()}


def as_module(function):
    class Module(torch.nn.Module):
        def forward(self, *args):
            return function(*args)

    return Module().eval()


def any_sizes(args):
    """For `dynamic_shapes`: every dim that the program does not fix."""

    def dims(tensor):
        return {dim: torch.export.Dim.AUTO for dim, size in enumerate(tensor.shape) if size > 1}

    return {"args": tree_map_only(torch.Tensor, dims, tuple(args))}


class Model:
    """Takes tensors in any pytree, and returns a list."""

    def __init__(self, source, *args, dynamic=False, **options):
        if not isinstance(source, (torch.nn.Module, torch.export.ExportedProgram)):
            source = as_module(source)
        if dynamic:
            options["dynamic_shapes"] = any_sizes(args)
        self.proto = torch.onnx.export(source, args, verbose=False, **options).model_proto
        onnx.checker.check_model(self.proto)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 2
        settings.log_severity_level = 4  # the tests expect errors
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.session = onnxruntime.InferenceSession(self.proto.SerializeToString(), settings)

    def __call__(self, *args):
        names = [x.name for x in self.session.get_inputs()]
        inputs = dict(zip(names, map(_to_runtime, tensors_in(args)), strict=True))
        return [_from_runtime(x) for x in self.session.run_with_ort_values(None, inputs)]

    def operators(self):
        return [node.op_type for node in self.proto.graph.node]


def _to_runtime(tensor):
    """By its bytes, since NumPy has no bfloat16."""
    dense = tensor.clone(memory_format=torch.contiguous_format)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(
        list(dense.shape), int(_ONNX_DTYPES[dense.dtype])
    )
    if dense.numel():
        ctypes.memmove(value.data_ptr(), dense.data_ptr(), dense.nbytes)
    return value


def _from_runtime(value):
    tensor = torch.empty(value.shape(), dtype=_TORCH_DTYPES[value.element_type()])
    if tensor.numel():
        ctypes.memmove(tensor.data_ptr(), value.data_ptr(), tensor.nbytes)
    return tensor
