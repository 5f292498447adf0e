"""What tabray made of a log, in words."""

from collections.abc import Iterator
from dataclasses import dataclass

from tabray.features.profile import Profile
from tabray.report.table_summary import TableSummary, describe_signs, describe_table, tabulate
from tabray.retrieval.data import items_of, user_and_item
from tabray.table.schema import Column


@dataclass(frozen=True)
class LogSummary:
    """The profile and the counts of a log, with what was dropped or suspect."""

    profile: Profile
    n_rows: tuple[int, ...]  # by `Part`
    n_incomplete: int  # rows without a user or an item
    n_users: int
    n_new_items: int  # of the catalogue, in no training row
    dropped: dict[str, str]
    warnings: tuple[str, ...]

    @property
    def item(self) -> str:
        return user_and_item(self.profile)[1]

    def roles(self) -> Iterator[tuple[Column, str, Profile]]:
        """Each column in use, what it is, and the profile of its tower."""
        sides = ((self.profile, "user", "context"), (items_of(self.profile), "item", "attribute"))
        for profile, first, others in sides:
            for index, column in enumerate(profile.fields.columns):
                role = "time" if column.name == profile.time else others if index else first
                yield column, role, profile


def describe_profile(summary: TableSummary | LogSummary) -> str:
    """What `profile` shows of a table, or of a log."""
    if isinstance(summary, LogSummary):
        return describe_log(summary)
    return f"{describe_table(summary)}\n\n{describe_signs(summary)}"


def describe_log(summary: LogSummary) -> str:
    (train, valid, test), profile = summary.n_rows, summary.profile
    rows = [["column", "role", "kind", "values", "why"]]
    for column, role, side in summary.roles():
        n_values = f"{key.n_values:,}" if (key := side.ids.get(column.name)) else ""
        rows.append([column.name, role, column.kind, n_values, column.reason])
    rows += [[name, "dropped", "", "", reason] for name, reason in summary.dropped.items()]
    sizes = f"{train:,} training, {valid:,} validation and {test:,} test rows"
    if summary.n_incomplete:
        sizes += f"; {summary.n_incomplete:,} without a user or an item are left out"
    pairs = (
        f"{profile.n_rows:,} distinct pairs of {summary.n_users:,} users and "
        f"{items_of(profile).n_rows:,} items"
    )
    pairs += f", of which {summary.n_new_items:,} have no events" * bool(summary.n_new_items)
    return "\n".join([sizes, pairs, tabulate(rows)])
