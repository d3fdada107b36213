"""Each public name documents its result and its errors, with an example that runs."""

import doctest
import inspect

import pytest
import torch

import torch_ext

pytestmark = pytest.mark.parametrize("name", [*torch_ext.__all__, "range"])


def test_docstring_says_what_is_returned_and_raised(name):
    public = getattr(torch_ext, name)
    lines = inspect.getdoc(public).splitlines()
    assert "Returns:" in lines or inspect.isclass(public)
    assert "Raises:" in lines or not inspect.signature(public).parameters


def test_example_prints_what_it_shows(name):
    names = {"torch": torch, "torch_ext": torch_ext}
    example = doctest.DocTestParser().get_doctest(
        getattr(torch_ext, name).__doc__, names, name, "", 0
    )
    assert any(f"torch_ext.{name}(" in line.source for line in example.examples)
    assert any(line.want for line in example.examples)
    assert doctest.DocTestRunner(verbose=False).run(example).failed == 0
