"""Exports a function to ONNX, and runs the model in ONNX Runtime."""

import ctypes
import re

import onnx
import onnxruntime
import pytest
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from onnxscript import ir
from torch.utils._pytree import tree_map_only

from tests.support.helpers import assert_same_bits, moved, tensors_in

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

    def __init__(self, proto):
        onnx.checker.check_model(proto)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 2
        settings.log_severity_level = 4  # the tests expect errors
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.proto = proto
        self.session = onnxruntime.InferenceSession(proto.SerializeToString(), settings)

    def __call__(self, *args):
        names = [x.name for x in self.session.get_inputs()]
        inputs = dict(zip(names, map(_to_runtime, tensors_in(args)), strict=True))
        return [_from_runtime(x) for x in self.session.run_with_ort_values(None, inputs)]

    def failed_check(self, *args):
        """The message of the check that stops the run."""
        with pytest.raises(InvalidArgument) as caught:
            self(*args)
        return re.search(r"Name:'(.*) \(check ", str(caught.value))[1]


def to_onnx(source, *args, dynamic=False, **options):
    """From a function, a module or a program. No argument is written."""
    if not isinstance(source, (torch.nn.Module, torch.export.ExportedProgram)):
        source = as_module(source)
    if dynamic:
        options["dynamic_shapes"] = any_sizes(args)
    return torch.onnx.export(source, args, verbose=False, **options).model_proto


def model_of(source, *args, **options):
    return Model(to_onnx(source, *args, **options))


def assert_same_as_eager(model, function, *args):
    assert_same_bits(model(*args), tensors_in(function(*moved(args, "cpu"))))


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
