"""Gives `torch.onnx.export` a translation of each operator, when a program first exports."""

from functools import partial
from typing import Any

from torch_ext._compiler.functionalization import VARIANTS
from torch_ext._core.registry import OPERATORS, Kind, Operator, operators_of
from torch_ext._integrations.onnx import exporter


def _run(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    operator.check(*args, **kwargs)  # also tells the ShapeEnv how the sizes are related
    return operator.decomposition(*args, **kwargs)


def _register() -> None:
    from torch_ext._integrations.onnx.arguments import raise_for_complex
    from torch_ext._integrations.onnx.state import check_no_stateful_writes
    from torch_ext._integrations.onnx.translation import translation
    from torch_ext._integrations.onnx.writes import run_variant

    # This comes first: if the hook cannot be installed, no write may get a translation.
    exporter.check_each_program(check_no_stateful_writes)
    # Before translation, export turns our views into ATen views, and our in-place and `out=`
    # operators into their functional variants.
    entries = [(x.op, x.op, partial(_run, x)) for x in operators_of(Kind.FUNCTION)]
    entries += [
        (x.op, x.write, partial(run_variant, x, partial(_run, OPERATORS[x.write])))
        for x in VARIANTS
    ]
    for op, called, run in entries:
        name = OPERATORS[called].name_in_errors
        exporter.add_translation(op, translation(name, op, run))
        exporter.add_translation(op, partial(raise_for_complex, name), of_complex=True)


exporter.when_exporting(_register)
