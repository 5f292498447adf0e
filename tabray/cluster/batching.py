"""Predicts several requests' rows as one table, without one request affecting another."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

Rows = list[dict[str, Any]]
_MOST_ROWS = 16  # of a request that joins others
_EXACT_IN_A_FLOAT = 2**53


def predict_together(
    requests: Sequence[Rows], predict: Callable[[Rows], Rows]
) -> list[Rows | None]:
    """Each request's predictions, or None for one that must be predicted alone.

    That is one which is long or like no other, or which fails: alone, it gets an error of its own.
    """
    predicted: list[Rows | None] = [None] * len(requests)

    def attempt(members: list[int]) -> None:
        if len(members) < 2:
            return
        with suppress(Exception):
            rows = predict([row for at in members for row in requests[at]])
            ends = accumulate(len(requests[at]) for at in members)
            for at, end in zip(members, ends, strict=True):
                predicted[at] = rows[end - len(requests[at]) : end]
            return
        attempt(members[: len(members) // 2])
        attempt(members[len(members) // 2 :])

    for group in _groups(requests):
        attempt(group.members)
    return predicted


@dataclass
class _Group:
    """Requests with the same keys, and under each key values of one type.

    A column of mixed types would be converted to one of them, which might change an id.
    """

    keys: frozenset[str]
    types: dict[str, object]  # of the keys that have had a value other than null
    members: list[int]

    def accepts(self, other: "_Group") -> bool:
        types = other.types.items()
        return self.keys == other.keys and all(self.types.get(k, t) == t for k, t in types)


def _groups(requests: Sequence[Rows]) -> list[_Group]:
    groups: list[_Group] = []
    for at, rows in enumerate(requests):
        typed = {pair for row in rows for pair in _types(row)}
        keys = {frozenset(row) for row in rows}
        if len(rows) > _MOST_ROWS or len(keys) != 1 or len(types := dict(typed)) < len(typed):
            continue
        new = _Group(keys.pop(), types, [at])
        if group := next((group for group in groups if group.accepts(new)), None):
            group.types |= types
            group.members.append(at)
        else:
            groups.append(new)
    return groups


def _types(row: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    """The type of each cell that is not null. One that is like no other gets a new `object`."""
    for key, cell in row.items():
        if isinstance(cell, list):
            types = frozenset(_type_of(item) for item in cell if item is not None)
            yield key, types if len(types) < 2 else object()
        elif cell is not None:
            yield key, _type_of(cell)


def _type_of(cell: Any) -> object:
    """Whole numbers count as floats, since JSON writers drop the point from 2.0."""
    if type(cell) is not int:
        return type(cell)
    if abs(cell) < _EXACT_IN_A_FLOAT:
        return float
    return int if -(2**63) <= cell < 2**63 else object()
