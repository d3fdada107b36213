"""Real process groups, on loopback."""

import re

import pytest

from tests.support.helpers import ROOT, run_python

pytestmark = pytest.mark.slow


def torchrun(ranks, *args):
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = ["-m", "torch.distributed.run", *rendezvous, f"--nproc-per-node={ranks}", *args]
    return run_python(*command, GLOO_SOCKET_IFNAME="lo", PYTHONPATH=ROOT).stdout


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize(
    ("example", "size"),
    [("vocabulary_parallel", "--tokens=64"), ("sharded_embedding", "--rows=1001")],
)
def test_training_matches_one_process(example, size, ranks):
    printed = torchrun(ranks, f"examples/{example}.py", "--steps=3", size)
    assert f"match on {ranks} ranks" in printed
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", printed)]
    assert len(losses) == 3 and losses[2] < losses[1] < losses[0]


def test_dtensors_match_whole_tensors():
    assert torchrun(2, "tests/integrations/dtensor_checks.py").count("checked") == 2
