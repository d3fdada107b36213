"""unbind's views, compared with those of torch.unbind, and the limit on their number."""

import contextlib
import itertools

import pytest
import torch
from expecttest import assert_expected_inline

import torch_ext
from tests.ops.unbind_entries import FAMILY
from tests.support.helpers import LAYOUTS, make, refusal, run_python

pytestmark = pytest.mark.usefixtures("implementation")

MODES = [contextlib.nullcontext, torch.no_grad, torch.inference_mode]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_views_have_the_stock_geometry_and_base(layout):
    tensor = make((3, 4, 5), layout=layout)
    for dim in range(-3, 3):
        for ours, stock in zip(torch_ext.unbind(tensor, dim), tensor.unbind(dim), strict=True):
            assert ours.is_set_to(stock)
            assert ours._base is stock._base


def test_write_through_a_view_reaches_the_base_and_its_version():
    base = torch.zeros(2, 3)
    views = torch_ext.unbind(base, 1)
    views[1].add_(1)
    assert base.tolist() == [[0, 1, 0], [0, 1, 0]]
    assert base._version == views[0]._version == 1


def test_changing_the_base_spoils_a_saved_view():
    weight, base = torch.ones(3, requires_grad=True), torch.ones(2, 3)
    loss = (weight * torch_ext.unbind(base)[0]).sum()
    base.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def behaviour(unbind, made_in, unbound_in, written_in, base_needs_grad, value_needs_grad, written):
    with made_in():
        base = torch.ones(2, 3, requires_grad=base_needs_grad) * 2
    with unbound_in():
        view = unbind(base)[1]
    facts = [view.requires_grad, view.is_inference(), view._base is base, view.grad_fn is None]
    try:
        with written_in():
            value = torch.ones(3, requires_grad=value_needs_grad)
            (view if written == "view" else base).mul_(value * 3)
        return [*facts, base.tolist(), (view * 1).requires_grad]
    except RuntimeError as error:
        return [*facts, str(error).split("\n")[0]]


def test_autograd_and_inference_mode_treat_views_as_stock():
    flags = [False, True]
    for setting in itertools.product(MODES, MODES, MODES, flags, flags, ["view", "base"]):
        assert behaviour(torch_ext.unbind, *setting) == behaviour(torch.unbind, *setting), setting


def test_views_of_a_view_that_changed_dtype_pass_gradients():
    base = torch.randn(2, 3, dtype=torch.cdouble, requires_grad=True)
    real, imaginary = torch_ext.unbind(torch.view_as_real(base), -1)
    (real + 2 * imaginary).sum().backward()
    assert (base.grad == 1 + 2j).all()


@pytest.mark.kernel_only
def test_views_can_be_replayed_on_a_new_base():
    with torch.autograd._force_original_view_tracking(True):
        view = torch_ext.unbind(torch.zeros(2, 3))[1]
    assert view._view_func(torch.arange(6.0).view(2, 3)).tolist() == [3, 4, 5]


@pytest.mark.kernel_only  # torch.unbind raises for these offsets
def test_empty_tensor_with_strides_that_overflow():
    views = torch_ext.unbind(torch.empty(0).as_strided((3, 0), (2**62, 1)))
    assert [(view.shape, view.storage_offset()) for view in views] == [((0,), 0)] * 3


# Each trial is a child process that may map `margin` more bytes per slice. A slice needs from
# 550 to 1,450 bytes.
NEAR_THE_LIMIT = """
import contextlib, os, resource, torch, torch_ext
from torch.autograd import forward_ad
torch.set_num_threads(1)
def trial(function, kind, margin, count={count}):
    with forward_ad.dual_level() if kind == "tangent" else contextlib.nullcontext():
        whole = torch.zeros(count, requires_grad=kind in ("grad", "stock views"))
        torch._C._set_view_replay_enabled(kind == "stock views")
        if kind == "tangent":
            whole = forward_ad.make_dual(whole, torch.ones(count))
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        limit = mapped + margin * count
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        try:
            return "listed" if len(function(whole)) == count else "short"
        except Exception as error:
            return repr(error)
with forward_ad.dual_level():
    forward_ad.make_dual(torch.ones(1), torch.ones(1))  # imports what it needs
for kind in ("plain", "grad", "tangent", "stock views"):
    for function in (torch_ext.{name}, torch.ops.ext.{name}):
        low, high = 256, 2304  # bisect to the margin at which the call starts to succeed
        while high - low > 64:
            margin = (low + high) // 2
            if not os.fork():
                outcome = trial(function, kind, margin)
                print(outcome, flush=True)
                os._exit(outcome == "listed")
            status = os.waitstatus_to_exitcode(os.wait()[1])
            assert status >= 0, "killed by a signal"
            low, high = (low, margin) if status else (margin, high)
"""


@pytest.mark.parametrize("name", ["unbind", "unbind_copy"])
@pytest.mark.slow
@pytest.mark.unsanitized  # a sanitizer needs more address space
@pytest.mark.kernel_only
def test_slices_near_the_limit_are_returned_or_raise_our_error(name):
    code = NEAR_THE_LIMIT.format(name=name, count=100_000)
    outcomes = set(run_python("-c", code).stdout.splitlines())
    too_many = f"ext::{name}: dim 0 has 100000 slices, more than memory can list"
    too_large = f"ext::{name}: cannot allocate 100000 outputs of 4 bytes each"
    assert outcomes - {repr(RuntimeError(too_large))} == {"listed", repr(RuntimeError(too_many))}


@pytest.mark.kernel_only
def test_errors_that_need_no_data_keep_their_text():
    assert_expected_inline(
        "\n".join(refusal(*bad) for bad in FAMILY.bad_without_data()),
        """\
IndexError: ext::unbind: dim is 0, but a 0-dim tensor has no dims
IndexError: ext::unbind: dim is 2, outside [-2, 2)
IndexError: ext::unbind_copy: dim is 0, but a 0-dim tensor has no dims
IndexError: ext::unbind_copy: dim is -3, outside [-2, 2)""",
    )
