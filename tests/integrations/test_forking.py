"""A forked child can use torch's threads, whatever its parent has run."""

from tests.support.helpers import run_python

PROGRAM = """
import os, signal, torch, torch_ext

torch.set_num_threads(2)
torch_ext.accelerate()
rows, square = [torch.ones(1024)] * 256, torch.ones(512, 512)
CALLS = [lambda: torch.cat(rows), square.exp, lambda: torch_ext.collate(rows * 4)]

for in_parent in CALLS:
    for in_child in CALLS:
        expected = in_child()
        in_parent()
        if (child := os.fork()) == 0:
            signal.alarm(10)
            os._exit(0 if torch.equal(in_child(), expected) and torch.get_num_threads() == 2 else 1)
        assert os.waitpid(child, 0)[1] == 0
print(torch.get_num_threads())
"""


def test_child_finishes_and_both_keep_their_threads():
    assert run_python("-c", PROGRAM).stdout == "2\n"
