"""The families' samples and bad inputs, on CUDA."""

import pytest
import torch
from torch import tensor as t
from torch.autograd import gradcheck

import torch_ext
from tests.support.entries import Sample
from tests.support.helpers import (
    LAYOUTS,
    assert_same_bits,
    moved,
    random_values,
    refusal,
    tensors_in,
)
from tests.support.opinfos import (
    each_family,
    each_op,
    each_op_and_dtype,
    each_op_where,
    entry_for,
    with_conj_and_neg_bits,
)


def assert_matches_reference(info, samples):
    """All samples go to the GPU in one transfer, and all that they give comes back in one."""
    on_gpu = moved([(sample.args, sample.kwargs) for sample in samples], "cuda")
    ours = [Sample(*arguments).run(info.function) for arguments in on_gpu]
    assert all(tensor.is_cuda for tensor in tensors_in(ours))
    assert_same_bits(moved(ours, "cpu"), [sample.run(info.reference) for sample in samples])


@each_op_and_dtype
def test_matches_reference_in_every_layout(info, dtype):
    assert_matches_reference(info, [x for layout in LAYOUTS for x in info.samples(dtype, layout)])


@each_op
@pytest.mark.parametrize("which", ["first", "others", "all"])
@pytest.mark.parametrize("bit", [torch.conj, torch._neg_view], ids=["conj", "neg"])
def test_honours_lazy_bits(info, which, bit):
    assert_matches_reference(info, with_conj_and_neg_bits(info, which, bit))


@each_op_where(lambda info: info.may_stay_on_cpu)
def test_index_or_bound_may_stay_on_the_cpu(info):
    for position in info.may_stay_on_cpu:
        for sample in info.samples():
            mixed = sample.to("cuda")
            mixed.args = (
                *mixed.args[:position],
                sample.args[position],
                *mixed.args[position + 1 :],
            )
            assert_same_bits(mixed.run(info.function), sample.run(info.reference))


@each_op
def test_passes_opcheck(info):
    sample = info.samples(fill=random_values)[0].to("cuda")
    for tensor in tensors_in(sample.args):
        tensor.requires_grad_(info.differentiable and tensor.is_floating_point())
    assert set(torch.library.opcheck(info.op, sample.args, sample.kwargs).values()) == {"SUCCESS"}


def test_gradients_match_finite_differences():
    def function(whole, part):
        first, second = torch_ext.unbind(whole, 1)
        return tuple(torch_ext.unbind_copy(torch_ext.stack([first * part, second], -1), 0))

    inputs = [torch.randn(x, dtype=torch.double, device="cuda") for x in ((3, 2), (3,))]
    assert gradcheck(function, [x.requires_grad_() for x in inputs], check_forward_ad=True)


@pytest.mark.parametrize("dim", [0, -1])
def test_stack_promotes_as_on_the_cpu(dim):
    dtypes = (torch.bool, torch.int8, torch.int64, torch.half, torch.float)
    tensors = [(torch.rand(3, 70) * 100).to(dtype) for dtype in dtypes]
    assert_same_bits(torch_ext.stack(moved(tensors, "cuda"), dim), torch_ext.stack(tensors, dim))


def test_arguments_may_lie_in_what_is_written():
    square = t([[1, 2], [3, 4]], device="cuda")
    torch_ext.stack([square[:, 1], square[:, 0]], 1, out=square)
    assert square.tolist() == [[2, 1], [4, 3]]

    array = torch.ones(3, 1 << 24, dtype=torch.int64, device="cuda")
    torch_ext.array_write(array, array[1, 0], torch.full_like(array[0], 2))
    assert (array == t([[1], [2], [1]], device="cuda")).all()

    cube = torch.randn(2, 999, 999, device="cuda")
    expected = cube[1].T.clone()
    torch_ext.array_write(cube, t(1, device="cuda"), cube[1].T)
    assert torch.equal(cube[1], expected)


def test_range_goes_where_it_is_sent():
    assert_same_bits(torch_ext.range(3, device="cuda"), torch.arange(3))
    assert torch_ext.range(3, device="cuda").is_cuda
    assert torch_ext.range(t(3, device="cuda"), device="cpu").is_cpu


@each_family
def test_refuses_in_the_same_words_as_the_cpu(family):
    # A call that waits for a size has its values on the host, so it can refuse those too.
    waiting = [
        x for x in family.bad_values() if (info := entry_for(x)) and not info.has_known_shape(x)
    ]
    for function, args, kwargs in [*family.bad_without_data(), *waiting]:
        assert refusal(function, *moved((args, kwargs), "cuda")) == refusal(function, args, kwargs)


def test_refuses_a_mix_of_devices_and_a_bad_cpu_index():
    gpu, cpu = torch.ones(2, 2, device="cuda"), torch.ones(2, 2)
    for function, args, text in [
        (torch_ext.stack, ([gpu, cpu],), "tensors[1] is on cpu; it must be on cuda:0"),
        (torch_ext.stack, ([cpu, gpu],), "tensors[1] is on cuda:0; it must be on cpu"),
        (torch_ext.array_read, (cpu, t(0, device="cuda")), "index is on cuda:0; it must be on cpu"),
        (torch_ext.array_write, (gpu, t(0), cpu[0]), "value is on cpu; it must be on cuda:0"),
        (torch_ext.array_write, (gpu, t(2), gpu[0]), "index is 2, outside [0, 2)"),
        (torch_ext.array_read_rows, (gpu, t([0, -1])), "index[1] is -1, outside [0, 2)"),
    ]:
        assert text in refusal(function, args, {})


def test_running_out_of_memory_keeps_its_type():
    with pytest.raises(torch.OutOfMemoryError, match="ext::stack: cannot allocate"):
        torch_ext.stack([torch.ones(1, device="cuda").expand(2**40)] * 2)
    assert torch_ext.range(2, device="cuda").tolist() == [0, 1]


def kernels_launched_by(call):
    call()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    return [x.name for x in profile.events() if x.device_type == torch.autograd.DeviceType.CUDA]


@each_op_where(lambda info: info.launches)
def test_launches_only_its_own_kernel(info):
    samples = info.samples()
    sample = next(filter(info.has_known_shape, samples), samples[0]).to("cuda")
    names = kernels_launched_by(lambda: sample.run(info.function))
    ours = [name for name in names if "ext::cuda::" in name]
    assert len(ours) == info.launches
    assert len(names) - len(ours) == (not info.has_known_shape(sample))  # a transfer to the host


@pytest.mark.parametrize("dim", [0, 3, -1])
def test_stack_of_1024_inputs_of_rank_7_is_one_launch(dim):
    parts = [torch.randn(2, 3, 2, 2, 3, 2, 2, device="cuda") for _ in range(1024)]
    assert len(kernels_launched_by(lambda: torch_ext.stack(parts, dim))) == 1
    assert torch.equal(torch_ext.stack(parts, dim), torch.stack(parts, dim))


def test_transposed_parts_on_the_last_dim_go_through_a_tile():
    parts = [torch.randn(300, 200, device="cuda").T for _ in range(2)]
    whole = torch.randn(200, 300, 2, device="cuda").transpose(0, 1)
    for call in (lambda: torch_ext.stack(parts, 2), lambda: torch_ext.unbind_copy(whole, 2)):
        (name,) = kernels_launched_by(call)
        assert "copy_tiles" in name


@pytest.mark.parametrize(
    ("rows", "lengths", "dtype", "kernels"),
    [
        (1, [2**22, *[768] * 199, 1], torch.float, ["copy_listed"]),
        (1, [1, 2**22, *[768] * 199], torch.float, ["copy_listed", "copy_tiles"]),
        (10**5, [3, 1], torch.uint8, ["weave_two_parts"]),
        (10**5, [3, 1], torch.float, ["weave_two_parts"]),
        (10**4, [13, 2, 7], torch.float, ["copy_uneven_tiles"]),
    ],
)
def test_cat_chooses_for_each_part(rows, lengths, dtype, kernels):
    parts = [torch.ones(rows, length, dtype=dtype, device="cuda") for length in lengths]
    names = kernels_launched_by(lambda: torch_ext.cat(parts, 1))
    assert len(names) == len(kernels)
    assert all(any(kernel in name for name in names) for kernel in kernels)


@pytest.mark.parametrize(("tokens", "launches"), [(8, 1), (64, 1), (2048, 1), (2049, 3)])
def test_small_scatter_is_one_launch(tokens, launches):
    cache, values = (torch.ones(n, 1024, dtype=torch.half, device="cuda") for n in (99, tokens))
    index = torch.randint(99, (tokens,), device="cuda")
    names = kernels_launched_by(lambda: torch_ext.array_scatter(cache, index, values))
    assert len(names) == launches


@pytest.mark.parametrize("dtype", [torch.float, torch.bfloat16], ids=str)
def test_small_gradient_is_not_sorted(dtype):
    grad = torch.ones(1024, 768, dtype=dtype, device="cuda")
    index = torch.randint(5000, (1024,), device="cuda")
    sum_slots = torch.ops.ext._array_gather_backward
    names = kernels_launched_by(lambda: sum_slots(grad, index, 5000, 0, False))
    assert len(names) == 2  # the first fills the result with zeros
    assert any("sum_unsorted" in name for name in names)


@pytest.mark.parametrize(("rows", "transfer"), [(500, "unpack"), (100_000, "Memcpy HtoD (Pinned")])
def test_cpu_index_of_any_length_is_one_transfer(rows, transfer):
    array, index = torch.ones(rows, 2, device="cuda"), torch.zeros(rows, dtype=torch.int64)
    names = kernels_launched_by(lambda: torch_ext.array_read_rows(array, index))
    assert len(names) == 2 and any(transfer in name for name in names)
