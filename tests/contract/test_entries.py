"""The entries describe every operator, and no released schema changes."""

import torch

from tests.support.opinfos import FAMILIES, each_family, entry_for


def test_entries_are_the_dispatchers_operators():
    registered = {x for x in torch._C._dispatch_get_all_op_names() if x.startswith("ext::")}
    described = {op.name() for family in FAMILIES for op in family.all_ops()}
    assert registered == described, "each operator needs an entry in tests/ops/<family>_entries.py"


@each_family
def test_schemas_are_stable(family):
    assert sorted(str(op._schema) for op in family.all_ops()) == sorted(family.schemas)


@each_family
def test_each_operator_has_a_bad_input_and_a_long_call(family):
    for calls in (family.bad_without_data(), family.long_calls(64)):
        assert {entry_for(each) for each in calls} >= set(family.ops)
