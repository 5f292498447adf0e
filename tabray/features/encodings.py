"""The settings of every field, and the embedding tables that they make."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tabray.errors import InputError, suggestion
from tabray.features.aggregates import AGGREGATES
from tabray.features.aggregates.base import AggregateEncoder
from tabray.features.aggregates.spec import COMBINATIONS, NONE, Request
from tabray.features.bags import NO_ITEM, Bag, HistorySettings, TextSettings
from tabray.features.combinations import CombinationSettings
from tabray.features.fields import TEXT_VECTOR
from tabray.features.id_stats import IdStats, Totals, subset
from tabray.features.ids import IdSettings
from tabray.features.keys import has_class
from tabray.features.numbers import NumberSettings
from tabray.features.profile import Profile
from tabray.features.statistics import StatisticSettings, faded_totals
from tabray.features.vectors import VectorSettings
from tabray.formats.records import stored_as

# Each kind of field: its settings, and where `Encodings` keeps them.
KINDS: dict[str, tuple[type, str]] = {
    "categorical": (IdSettings, "ids"),
    "numeric": (NumberSettings, "numbers"),
    "text": (TextSettings, "texts"),
    "history": (HistorySettings, "histories"),
    "vector": (VectorSettings, "vectors"),
}


@stored_as("Encodings")
@dataclass(frozen=True)
class Encodings:
    """Each field's encoder and its settings, by the field's kind and name."""

    ids: dict[str, IdSettings]
    numbers: dict[str, NumberSettings]
    combinations: CombinationSettings
    texts: dict[str, TextSettings] = field(default_factory=dict)
    histories: dict[str, HistorySettings] = field(default_factory=dict)
    vectors: dict[str, VectorSettings] = field(default_factory=dict)

    @property
    def by_kind(self) -> dict[str, dict[str, Any]]:
        return {kind: getattr(self, attribute) for kind, (_, attribute) in KINDS.items()}

    def lookups(self, profile: Profile) -> dict[int, list[tuple[str, int]]]:
        """The tables (field, row count) that are fused into one for each width, the ids' first."""
        lookups: dict[int, list[tuple[str, int]]] = {}
        for name, key in profile.ids.items():
            for size in self.ids[name].table_sizes(key):
                lookups.setdefault(self.ids[name].width(key.n_values), []).append((name, size))
        for bag in self.bags(profile):
            if bag.owner == bag.field and not bag.of_pairs:
                size = (self.texts.get(bag.field) or self.histories[bag.field]).buckets
                lookups.setdefault(bag.d, []).append((bag.field, size))
        return lookups

    def first_rows(self, profile: Profile) -> dict[str, list[int]]:
        """Where each of a field's tables starts in the fused one."""
        firsts: dict[str, list[int]] = {}
        for fused in self.lookups(profile).values():
            first = 0
            for name, size in fused:
                firsts.setdefault(name, []).append(first)
                first += size
        return firsts

    def bags(self, profile: Profile) -> list[Bag]:
        bags = []
        for name, width in ((bag.name, bag.column.width) for bag in profile.fields.bags):
            settings = self.texts.get(name) or self.histories[name]
            if settings.encoder == "none":
                continue
            bag = Bag(name, name, settings.dim, width, settings.dropout)
            if isinstance(settings, HistorySettings) and (item := self._item(name)):
                d = self.ids[item].width(profile.ids[item].n_values)
                bag = replace(bag, owner=item, d=d, attends=settings.encoder == "attention")
            bags.append(bag)
            if settings.encoder == "pairs":
                bags.append(replace(bag, n_slots=width - 1, of_pairs=True))
        for aggregate in (encoder.aggregate for encoder in self.aggregates(profile).values()):
            name, owner = aggregate.column, aggregate.sources[0].name
            if aggregate.kind == "shares" and not aggregate.key[1:] and self._can_share(owner):
                d = self.ids[owner].width(profile.ids[owner].n_values)
                bags.append(Bag(name, owner, d, 1, self.ids[name].dropout, of_id=True))
        return bags

    def requests(self) -> list[Request]:
        """The aggregates that the settings ask for."""
        asked = [
            Request(name, kind, getattr(self.ids[name], kind))
            for name in self.ids
            for kind in AGGREGATES
        ]
        asked.append(Request(COMBINATIONS, "timeline", self.combinations.timeline))
        return [request for request in asked if request.value != NONE]

    def aggregates(self, profile: Profile) -> dict[int, AggregateEncoder]:
        """The encoders of those, by their positions among the id statistics."""
        requests, encoders = set(self.requests() if profile.aggregates else ()), {}
        for position, aggregate in enumerate(profile.aggregates, len(profile.keys)):
            if aggregate.request in requests:
                settings = self.ids.get(aggregate.column, self.combinations)
                encoder = AGGREGATES[aggregate.kind](aggregate, profile, settings)
                encoders[aggregate.name] = position, encoder  # both columns of a pair may ask
        return dict(encoders.values())

    def content(self, name: str) -> str:
        """The vector field that a semantic id's code is made from."""
        content = self.ids[name].content
        wanted = (content, f"{content}:{TEXT_VECTOR}")
        found = [vector for vector in self.vectors if content is None or vector in wanted]
        if len(found) != 1:
            raise InputError(
                f'The semantic id "{name}" needs its item\'s content: a column of vectors, of '
                "pictures, or of text with a pretrained model. Name it with --set "
                f"columns.{name}.content=COL. The table has {', '.join(self.vectors) or 'none'}."
            )
        return found[0]

    def check(self) -> None:
        """Refuses settings that name a column which is not there."""
        for name in self.histories:
            self._item(name)
        for name, settings in self.ids.items():
            if settings.encoder == "semantic":
                self.content(name)

    def statistics(self, profile: Profile) -> list[StatisticSettings]:
        """The settings of the profile's first keys: the ids, then the combinations in use."""
        combinations = [self.combinations] * min(self.combinations.count, len(profile.combinations))
        return [*(self.ids[name] for name in profile.ids), *combinations]

    def class_counts(self, profile: Profile) -> list[int]:
        """The positions of the keys whose class counts are in use."""
        return [
            at
            for at, key in enumerate(profiled.key for profiled in profile.keys)
            if has_class(key) and self.ids[key[0].name].statistic not in ("none", "count")
        ]

    def totals(self, profile: Profile, id_stats: Iterable[tuple[int, IdStats]]) -> Iterator[Totals]:
        """The totals that encode new rows, from statistics that come with their positions."""
        settings, encoders = self.statistics(profile), self.aggregates(profile)
        for at, stats in id_stats:
            if at in encoders:
                yield encoders[at].totals(stats)
            elif at >= len(profile.keys):  # only a search's other trials used it
                yield subset(stats.totals, np.zeros(0, int), stats.totals.sums)
            elif at < len(settings) and profile.time and settings[at].fades:
                yield replace(stats.totals, recent=faded_totals(stats, settings[at]))
            else:
                yield stats.totals

    def _item(self, history: str) -> str | None:
        """The id whose embeddings a history shares."""
        if (item := self.histories[history].item) == NO_ITEM:
            return None
        if item not in self.ids:
            raise InputError(
                f'columns.{history}.item is "{item}", which is no column of ids in use.'
                + suggestion(item, self.ids)
            )
        return item if self._can_share(item) else None

    def _can_share(self, name: str) -> bool:
        """Whether another column can use this one's embeddings: an id must have a single row."""
        return self.ids[name].encoder in ("embedding", "hash", "semantic")
