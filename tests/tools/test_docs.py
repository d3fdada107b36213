"""The demo runs, and so does the code in the docs, whose commands and links all exist."""

import importlib.util
import os
import re
import sys
from pathlib import Path

import pytest

from benchmarks.__main__ import COMMANDS
from tests.support.helpers import ROOT, run_python, run_tool, slow

ALL_PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
# A block marked `py` in place of `python` is not run. That is for code that needs a GPU or Paddle.
PAGES = [
    x for x in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in x.read_text()
]
DEPLOYING = ROOT / "docs/deploying.md"


@pytest.mark.slow
def test_demo_agrees_with_stock():
    assert "identical to stock" in run_python("examples/demo.py", PYTHONPATH=ROOT).stdout


@pytest.mark.slow
def test_demo_needs_no_compiler():
    printed = run_python("examples/demo.py", PYTHONPATH=ROOT, CXX="absent").stdout
    assert "aot_eager" in printed and "identical to stock" in printed


def snippets_of(page, language):
    snippets = re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    assert snippets
    return "\n".join(snippets)


@pytest.mark.parametrize(
    "page", [slow(x) if x == DEPLOYING else x for x in PAGES], ids=lambda page: page.name
)
def test_python_in_the_docs_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(snippets_of(page, "python"), {})


@pytest.mark.slow
def test_commands_for_deploying_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    finished = run_tool(
        "bash", "-ec", snippets_of(DEPLOYING, "sh"), PATH=path, PYTHONPATH=str(ROOT)
    )
    assert "tensors are identical to eager's" in finished.stdout
    assert "TORCH_EXT_NATIVE is 0" in finished.stderr


def test_commands_in_the_docs_exist():
    text = "".join(page.read_text() for page in ALL_PAGES)
    targets = set(re.findall(r"(?:`|^)make ([a-z][\w-]*)", text, re.MULTILINE))
    assert targets and targets <= set(
        re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    )
    modules = set(re.findall(r"python -m ([\w.]+)", text))
    assert modules and all(map(importlib.util.find_spec, modules))
    commands = set(re.findall(r"python -m benchmarks ([a-z][\w-]*)", text))
    assert commands and commands <= set(COMMANDS)
    # A path with a <placeholder> or a * names no one file.
    pattern = r"\b(?:tests|benchmarks|examples|csrc|torch_ext)/[\w./]*[\w/](?![\w./]*[<*])"
    paths = set(re.findall(pattern, text))
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    """The anchors that GitHub makes from the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.name)
def test_links_in_the_docs_lead_somewhere(page):
    def exists(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors_of(target))

    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page))
    assert [link for link in links if not exists(link)] == []
