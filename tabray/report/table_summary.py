"""What tabray made of a table, in words."""

from dataclasses import dataclass, field

from tabray.features.counts import TableCounts
from tabray.features.profile import Profile
from tabray.table.schema import Column, Target

_MANY_ROWS, _MANY_VALUES = 500_000, 100


@dataclass(frozen=True)
class TableSummary:
    """The profile, targets and row counts of a table, with what was dropped or suspect."""

    profile: Profile
    targets: tuple[Target, ...]
    n_rows: tuple[int, ...]  # by `Part`
    n_unlabelled: tuple[int, ...]  # by target
    dropped: dict[str, str]
    leaks: dict[str, list[str]] = field(default_factory=dict)  # warnings, by target
    warnings: tuple[str, ...] = ()  # about how cells were read

    @classmethod
    def of(
        cls,
        profile: Profile,
        targets: tuple[Target, ...],
        counts: TableCounts,
        dropped: dict[str, str],
    ) -> "TableSummary":
        n_rows, n_unlabelled = tuple(counts.rows.tolist()), tuple(counts.unlabelled.tolist())
        return cls(profile, targets, n_rows, n_unlabelled, dropped)


def describe_table(summary: TableSummary) -> str:
    profile = summary.profile
    train, valid, test = summary.n_rows
    rows = [["column", "kind", "values", "why"]]
    for target, n_unlabelled in zip(summary.targets, summary.n_unlabelled, strict=True):
        note = f"; {n_unlabelled:,} rows without a usable label left out" if n_unlabelled else ""
        n_classes = str(len(target.classes) or "")
        rows.append([target.name, f"{target.task} target", n_classes, target.reason + note])
    gaps = {
        number.column.name: distribution.n_missing
        for number, distribution in zip(profile.fields.numbers, profile.distributions, strict=True)
    }
    ids = profile.ids
    for column in profile.fields.columns:
        note = f"; {gaps[column.name]:,} missing" if gaps.get(column.name) else ""
        n_values = ""
        if key := ids.get(column.name):
            n_values = f"{key.n_values:,}"
            note += "; rarer ids are hashed" if key.capped else ""
        why = column.reason + note + _content(column, profile)
        rows.append([column.name, column.kind, n_values, why])
    rows += [[name, "dropped", "", reason] for name, reason in summary.dropped.items()]
    sizes = f"{train:,} training, {valid:,} validation and {test:,} test rows"
    warnings = [f"Warning: {leak}" for leaks in summary.leaks.values() for leak in leaks]
    return "\n".join([sizes, tabulate(rows), *warnings])


def _content(column: Column, profile: Profile) -> str:
    if column.kind == "history":
        item = profile.items.get(column.name)
        return f"; the last {column.width} ids" + (f', as values of "{item}"' if item else "")
    if column.kind == "text":
        return f"; the first {column.width} words, " + (
            f"and {column.model}" if column.model else "with no pretrained model"
        )
    return f"; {column.model or f'{column.d:,} numbers'}" if column.d else ""


def describe_signs(summary: TableSummary) -> str:
    rows = [[sign, "yes" if holds else "no", note] for sign, holds, note in signs(summary)]
    return tabulate([["sign for a network", "here", ""], *rows])


def signs(summary: TableSummary) -> list[tuple[str, bool, str]]:
    """The five things that favour a network. With none of them, trees usually win."""
    profile, n_rows = summary.profile, summary.profile.n_rows
    large = [name for name, key in profile.ids.items() if key.n_values > _MANY_VALUES]
    rich = list({each.column.name: 0 for each in profile.fields.bags + profile.fields.vectors})
    return [
        (f"over {_MANY_ROWS:,} rows", n_rows > _MANY_ROWS, f"{n_rows:,} to train on"),
        (f"ids with over {_MANY_VALUES} values", bool(large), _listed(large)),
        ("text, pictures or history", bool(rich), _listed(rich) or "no such column is in use"),
        ("several targets", len(profile.labels) > 1, ""),
        ("drift over time", profile.time is not None, "judged by whether --time is given"),
    ]


def _listed(names: list[str]) -> str:
    return ", ".join(names[:6]) + ", ..." * (len(names) > 6)


def tabulate(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
