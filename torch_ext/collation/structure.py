"""Walks the samples, and plans each field as a leaf or as a container of further fields."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.utils.data._utils import collate as stock

from torch_ext._core import arguments
from torch_ext.collation import advice, containers, extras, kept, kinds, values
from torch_ext.collation.errors import OP, Keys, name
from torch_ext.collation.layouts import Layout
from torch_ext.collation.leaves import Build, Leaf
from torch_ext.collation.options import Choice, Options, Scope, choice_in
from torch_ext.collation.rules import Keep, Stack
from torch_ext.collation.transport.arena import Arena, arena_if_in_worker


@dataclasses.dataclass(slots=True)
class Planner:
    """Plans the fields of one batch."""

    options: Options
    arena: Arena | None  # None outside a DataLoader worker

    def plan(self, samples: Sequence[Any], keys: Keys, path: str, scope: Scope) -> Build:
        """Plans one field of the batch.

        `samples` holds that field from each sample. `keys` lead to it, and `path` names it in
        errors.
        """
        choice = choice_in(scope) if scope else None
        if choice and isinstance(choice.rule, Keep):
            return kept.plan(samples, self.arena)
        examples = values.one_of_each_type(samples)
        if len(examples) == 1:
            kind = kinds.kind_of(samples[0])
        else:
            try:
                kind = kinds.common_kind(samples, examples, path, takes_lists=choice is not None)
            except TypeError as error:
                raise advice.suggest_keeping(error, keys) from None

        if kind is kinds.MAPPING:
            return self._plan_mapping(samples, keys, path, scope)
        if kind is kinds.DATACLASS:
            return self._plan_dataclass(samples, examples, keys, path, scope)
        if kind is kinds.SEQUENCE:
            return self._plan_sequence(samples, examples, keys, path, scope)
        if kind is kinds.STRING or kind is kinds.UNKNOWN:
            return _plan_other(kind, samples, keys, path, choice)

        if choice is None:
            leaf = Leaf(keys, path, self.arena, self.options.memory_format)
        else:
            # The parts of a registered type have their own ranks, which are found when it recurses.
            rank = None if callable(kind) else kinds.rank_of_leaf(samples, examples)
            leaf = self._chosen_leaf(keys, path, choice, rank)
        if kind is kinds.TENSOR:
            return leaf.plan_tensors(samples)
        if kind is kinds.NUMBER:
            return leaf.plan_numbers(samples)
        if kind is kinds.ARRAY:
            # `default_collate` converts arrays to tensors, and calls the function for those.
            kind = stock.default_collate_fn_map.get(Tensor)
            if kind is stock.collate_tensor_fn:
                return (leaf.plan_arrays if len(examples) == 1 else leaf.plan_converted)(samples)
            samples = values.as_tensors(samples, path, leaf.layout)
        collated = kind(samples, collate_fn_map=self._with_our_functions(leaf))
        return lambda: collated

    def _chosen_leaf(self, keys: Keys, path: str, choice: Choice, rank: int | None) -> Leaf:
        layout, rule = choice.layout, choice.rule
        if rank == 0:
            # A scalar has nothing to pad or pack. That is an error if the rule is for it alone.
            if choice.leaves is None and (layout.packs or layout.has_extra or layout.lengths):
                raise IndexError(
                    f"{OP}: {choice.name} is {rule}, and {name(0, path)} has 0 dims; the rule "
                    "needs a dim"
                )
            layout = Layout(layout.dtype)
        elif rank and choice.leaves is not None:
            choice.leaves.append((keys, rank))
        own_format = rule.memory_format if isinstance(rule, Stack) else None
        return Leaf(
            keys, path, self.arena, own_format or self.options.memory_format, layout, choice
        )

    def _plan_mapping(self, samples: Sequence[Any], keys: Keys, path: str, scope: Scope) -> Build:
        first, builds = samples[0], {}
        own, scope = tuple(first), scope and self.options.for_container(scope)
        for key, column in zip(own, containers.columns_by_key(samples, own, path), strict=True):
            inner = self.options.scope_under(scope, (key,)) if scope else None
            builds[key] = self.plan(column, (*keys, key), f"{path}[{key!r}]", inner)

        def build() -> Any:
            items = {key: build_field() for key, build_field in builds.items()}
            has_new_keys = self.options.has_rules and extras.Extended in map(type, items.values())
            return containers.like_mapping(
                first, extras.with_new_keys(items) if has_new_keys else items
            )

        return build

    def _plan_dataclass(
        self, samples: Sequence[Any], examples: Sequence[Any], keys: Keys, path: str, scope: Scope
    ) -> Build:
        builds, scope = {}, self.options.for_container(scope)
        for field in containers.common_fields(samples, examples, path):
            # A field with `init=False` may never have been set.
            column = [getattr(sample, field, None) for sample in samples]
            inner = self.options.scope_under(scope, (field,))
            builds[field] = self.plan(column, (*keys, field), f"{path}.{field}", inner)
        return lambda: containers.like_dataclass(
            samples[0], {field: extras.without_new_keys(build()) for field, build in builds.items()}
        )

    def _plan_sequence(
        self, samples: Sequence[Any], examples: Sequence[Any], keys: Keys, path: str, scope: Scope
    ) -> Build:
        fields, choice = containers.common_fields(samples, examples, path), choice_in(scope)
        if choice and not fields:
            build = self._plan_lists(samples, examples, keys, path, choice)
            if build:
                return build
        try:
            containers.check_lengths(samples, path, has_fields=bool(fields))
        except RuntimeError as error:
            shapes = advice.shapes_of_lists(samples)
            raise advice.suggest_for_shapes(
                error, shapes, keys, choice.rule if choice else None
            ) from None

        scope, builds = scope and self.options.for_container(scope), []
        for at, column in enumerate(zip(*samples, strict=False)):
            names, step = ((fields[at], at), f".{fields[at]}") if fields else ((at,), f"[{at}]")
            inner = self.options.scope_under(scope, names) if scope else None
            try:
                builds.append(self.plan(column, (*keys, names[0]), path + step, inner))
            except RuntimeError as error:
                # A matrix in lists needs a rule for the whole field, and not for this row.
                shapes = advice.shapes_of_lists(samples)
                if shapes and len(set(map(tuple, shapes))) > 1:
                    advice.suggest_for_shapes(error, shapes, keys, None)
                raise
        return lambda: containers.like_sequence(
            samples[0], [extras.without_new_keys(build()) for build in builds]
        )

    def _plan_lists(
        self, samples: Sequence[Any], examples: Sequence[Any], keys: Keys, path: str, choice: Choice
    ) -> Build | None:
        """Plans sequences of numbers as one leaf, or returns None if they are containers.

        Under a rule, or a key that `pad` names, nested lists and tuples of numbers count as one
        leaf. Under a bare fill only a flat list does, since a tuple or a list of lists is often a
        record of unrelated fields. The positions of a container are then padded one by one.
        """
        is_nested = choice.rule is not None or choice.is_named
        if not all(isinstance(x, (list, tuple)) for x in examples):
            return None
        if not is_nested and not any(isinstance(x, list) for x in examples):
            return None
        rank = values.depth_of_lists(samples)
        if rank > 1 and not is_nested:
            return None
        # The leaf is recorded in `choice` only once it is known to be one.
        leaf = self._chosen_leaf(keys, path, choice, None)
        build = leaf.plan_lists(samples, rank)
        if build is None:
            flat = [values.flatten_numbers(x, is_nested=is_nested) for x in samples]
            found = [each for each in flat if each is not None]
            if len(found) < len(flat) and not any(items for _, items in found):
                return None
            rank = max(len(shape) for shape, _ in found)
            try:
                build = leaf.plan_converted(samples)
            except RuntimeError as error:
                if any(-1 in shape for shape, _ in found):
                    advice.suggest_for_uneven_lists(error, samples, keys, choice.rule)
                raise
        if choice.leaves is not None:
            choice.leaves.append((keys, rank))
        return build

    def _with_our_functions(self, leaf: Leaf) -> dict[Any, Callable[..., Any]]:
        """Returns the `collate_fn_map` to pass to a user's collate function.

        That function may recurse into the parts of its samples, so PyTorch's entries are replaced
        by ours.
        """
        choice = leaf.choice
        if choice and choice.rule is None:
            choice = Choice("pad", choice.layout)

        def collate_parts(batch: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
            # The user's function needs the result now, so it gets an arena apart from the batch's.
            planner = Planner(self.options, arena_if_in_worker())
            build = planner.plan(batch, leaf.keys, leaf.path, choice)
            return extras.without_new_keys(build())

        functions = stock.default_collate_fn_map.items()
        return {
            kind: collate_parts if id(x) in kinds.KIND_OF_FUNCTION else x for kind, x in functions
        }


def _plan_other(
    kind: str, samples: Sequence[Any], keys: Keys, path: str, choice: Choice | None
) -> Build:
    """Plans a field that becomes no tensor: strings, or None in every sample."""
    own = choice if choice and choice.leaves is None else None  # not one for a whole container
    if samples[0] is None and all(sample is None for sample in samples):
        return lambda: own and extras.attach(None, lambda _: None, own, path)
    if kind is kinds.UNKNOWN:
        allowed = (
            "be a tensor, a NumPy array, a number, a string, a mapping, a sequence, a dataclass, "
            "or of a type in default_collate_fn_map"
        )
    elif own and own.rule:
        allowed = f"hold numbers, since {own.name} is {own.rule}"
    else:
        return lambda: samples
    position = next(at for at, sample in enumerate(samples) if sample is not None)
    given = f"{name(position, path)} is {arguments.describe(samples[position])}"
    raise advice.suggest_keeping(TypeError(f"{OP}: {given}; it must {allowed}"), keys)
