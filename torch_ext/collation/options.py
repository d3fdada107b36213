"""Checks `collate`'s arguments, and finds what `pad` and `fields` have chosen for each field."""

import dataclasses
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import torch

from torch_ext._core import arguments, fills
from torch_ext.collation import layouts
from torch_ext.collation.errors import OP, Keys, nested_mapping
from torch_ext.collation.layouts import Layout
from torch_ext.collation.rules import Keep, Pack, Pad, Rule, Stack
from torch_ext.ops.padding import ragged

Fills: TypeAlias = complex | Mapping[Any, "Fills"] | None
Fields: TypeAlias = Pad | Pack | Stack | Keep | Mapping[Any, "Fields"] | None


@dataclasses.dataclass(slots=True)
class Choice:
    """One fill value from `pad` or one rule from `fields`, and the leaves that it applies to."""

    name: str  # for errors, such as "pad['ids']"
    layout: Layout
    rule: Rule | None = None  # None if it is from `pad`
    extras: layouts.Extras = ()
    # Set when it applies to a whole container. It lists the keys and the rank of each leaf found
    # inside, except for scalars, which are always stacked.
    leaves: list[tuple[Keys, int]] | None = None

    @property
    def is_named(self) -> bool:
        """Whether it is under a key, rather than the argument itself."""
        return self.name not in ("pad", "fields")


# A mapping in `pad` or `fields`. Each key has its name for errors, and the scope under it.
Entries: TypeAlias = dict[Any, tuple[str, "Scope"]]


class Both(NamedTuple):
    """The scope of a field that both arguments reach. At most one of the two is a `Choice`."""

    pad: "Choice | Entries"
    fields: "Choice | Entries"


# What applies to one field: a choice for all of it, entries for some of its keys, or nothing.
Scope: TypeAlias = Choice | Entries | Both | None


def choice_in(scope: Scope) -> Choice | None:
    if type(scope) is Choice:
        return scope
    return choice_in(scope.pad) or choice_in(scope.fields) if type(scope) is Both else None


class Options:
    """The arguments of one call. It records where they have applied, so it cannot be reused."""

    def __init__(
        self, fields: Fields, pad: Fills, side: ragged.Side, multiple_of: int, memory_format: Any
    ) -> None:
        ragged.check_side(OP, side)
        if type(multiple_of) is not int:
            multiple_of = arguments.as_int(OP, "multiple_of", multiple_of)
        if not 0 < multiple_of < 2**63:
            given = arguments.describe(multiple_of)
            raise RuntimeError(f"{OP}: multiple_of is {given}; it must be a positive int64")
        if memory_format is not None:
            arguments.check_option(OP, "memory_format", memory_format, torch.memory_format)
        if pad is None and fields is not None and (side, multiple_of) != ("right", 1):
            raise ValueError(
                f"{OP}: side is {side!r} and multiple_of is {multiple_of}, but they apply only to "
                "pad, which is None; give them to each Pad in fields"
            )
        self.memory_format: torch.memory_format | None = memory_format
        self._pads_left, self._multiple_of = side == "left", multiple_of
        self._unmatched: dict[str, None] = {}  # an ordered set of the keys not yet found
        self._shared: list[Choice] = []
        self.has_rules = fields is not None
        self.scope: Scope = None if pad is None else self._parse(pad, "pad", self._parse_fill)
        if fields is not None:
            self.scope = _combine(self.scope, self._parse(fields, "fields", _parse_rule))

    def _parse(
        self, given: Any, name: str, parse_choice: Callable[[Any, str], Choice]
    ) -> Choice | Entries | None:
        if given is None:
            return None
        if type(given) is not dict and (type(given) is int or not isinstance(given, Mapping)):
            return parse_choice(given, name)
        entries: Entries = {}
        for key, inner in given.items():
            inner_name = f"{name}[{key!r}]"
            self._unmatched[inner_name] = None
            entries[key] = (inner_name, self._parse(inner, inner_name, parse_choice))
        return entries

    def _parse_fill(self, fill: Any, name: str) -> Choice:
        if not (type(fill) is float or (type(fill) is int and abs(fill) < 2**63)):
            try:
                fill = fills.as_number(OP, fill)
            except (RuntimeError, ValueError):
                hint = ". Rules go in fields" * isinstance(fill, Rule)
                raise RuntimeError(
                    f"{OP}: {name} is {arguments.describe(fill)}; it must be a number of up to 64 "
                    f"bits, a mapping from key to fill, or None{hint}"
                ) from None
        layout = (None, (0,), False, False, fill, (), self._multiple_of, self._pads_left, "error")
        return Choice(name, tuple.__new__(Layout, layout))  # Layout(...) takes three times as long

    def for_container(self, scope: Scope) -> Scope:
        """Returns the scope of a container, in which a choice records the leaves that it reaches.

        One key may match several containers. Each gets its own copy, and is checked alone.
        """
        if type(scope) is Both:
            return Both(*map(self.for_container, scope))  # type: ignore[arg-type]
        if type(scope) is Choice and scope.leaves is None:
            scope = Choice(scope.name, scope.layout, scope.rule, scope.extras, leaves=[])
            self._shared.append(scope)
        return scope

    def scope_under(self, scope: Scope, keys: Keys) -> Scope:
        """Returns a child's scope. In a named tuple, `keys` has its name and its position."""
        if type(scope) is not dict:
            if type(scope) is not Both:
                return scope
            return _combine(self.scope_under(scope.pad, keys), self.scope_under(scope.fields, keys))
        for key in keys:
            if key in scope:
                name, inner = scope[key]
                self._unmatched.pop(name, None)
                return inner
        # Names may still match in nested containers. Positions are not passed down, since they
        # would match in every nested sequence.
        return {
            key: x
            for key, x in scope.items()
            if type(key) is str or not isinstance(key, numbers.Integral)
        }

    def check_they_fit_batch(self) -> None:
        """Raises if a key is unused or a fill is ambiguous. Call it after planning."""
        for name in self._unmatched:
            raise ValueError(f"{OP}: {name} is given, but batch[0] has no such key")
        for choice in self._shared:
            if choice.layout.fill is not None and choice.leaves and len(choice.leaves) > 1:
                _check_shared_fill(choice, choice.leaves)


def _parse_rule(rule: Any, name: str) -> Choice:
    if isinstance(rule, Keep):
        return Choice(name, layouts.STACKED, rule)
    if not isinstance(rule, (Pad, Pack, Stack)):
        raise TypeError(
            f"{OP}: {name} is {arguments.describe(rule)}; it must be Pad(), Pack(), Stack(), "
            "Keep(), a mapping from key to such a rule, or None"
        )
    extras = layouts.extras_of(rule)
    return Choice(name, layouts.layout_of(rule, has_extra=bool(extras)), rule, extras)


def _combine(pad: Any, fields: Any) -> Scope:
    """A choice under a key goes before one that the other argument makes for the whole sample."""
    if not pad or not fields:
        return pad or fields
    if not (isinstance(pad, Choice) and isinstance(fields, Choice)):
        return Both(pad, fields)
    if pad.is_named == fields.is_named:
        raise ValueError(
            f"{OP}: {pad.name} and {fields.name} both apply to one field; give only one of them"
        )
    return pad if pad.is_named else fields


def _check_shared_fill(choice: Choice, found: list[tuple[Keys, int]]) -> None:
    """Raises if applying one fill to several leaves is probably a mistake.

    A nonzero pad token would also fill the attention mask, and `multiple_of` would add channels to
    an image.
    """
    layout, rule = choice.layout, choice.rule
    leaves = [keys for keys, _ in found]
    flat = [keys for keys, rank in found if rank == 1]
    if layout.multiple_of > 1 and layout.dims == (0,) and len(flat) < len(leaves):
        fault = f"multiple_of is {layout.multiple_of}, and not all of them are 1-D"
        leaves = flat or leaves[:1]
    elif layout.fill != 0:
        fault = "only 0 may serve several"
    else:
        return
    # The suggestion gives the fill to the first leaf that is not a mask, and 0 to the rest.
    chosen = min(leaves, key=lambda keys: "mask" in str(keys[-1]).lower())
    given, zero = (rule, dataclasses.replace(rule, fill=0)) if rule else (layout.fill, 0)  # type: ignore[type-var]
    mapping = nested_mapping({keys: given if keys == chosen else zero for keys in leaves})
    raise ValueError(
        f"{OP}: {choice.name} is {given} for {len(found)} leaves, but {fault}. Name each leaf to "
        f"pad with its own fill, as in {'fields' if rule else 'pad'}={mapping}"
    )
