"""Gives `torch.onnx.export` a translation of each operator, when a program first exports."""

from functools import partial
from typing import Any

from torch_ext._compat import onnx_exporter
from torch_ext._compat.writes import TWINS
from torch_ext.ops.support.registry import OPERATORS, Kind, Operator, operators_of


def _run(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    operator.check(*args, **kwargs)  # which relates the dynamic sizes to each other
    return operator.decomposition(*args, **kwargs)


def _register() -> None:
    from torch_ext._onnx.arguments import refuse_complex
    from torch_ext._onnx.state import refuse_written_state
    from torch_ext._onnx.translation import translation
    from torch_ext._onnx.writes import run_twin

    # First, so that no write gets a translation if this hook is lost.
    onnx_exporter.check_each_program(refuse_written_state)
    # By the time of translation, views are stock's, and writes and out forms are twins.
    entries = [(x.op, x.op, partial(_run, x)) for x in operators_of(Kind.FUNCTION)]
    entries += [
        (x.op, x.write, partial(run_twin, x, partial(_run, OPERATORS[x.write]))) for x in TWINS
    ]
    for op, called, run in entries:
        name = OPERATORS[called].name_in_errors
        onnx_exporter.add_translation(op, translation(name, op, run))
        onnx_exporter.add_translation(op, partial(refuse_complex, name), of_complex=True)


onnx_exporter.when_exporting(_register)
