"""Aggregates: encoders that describe an id by sums over other rows, besides its own statistic."""

from typing import TYPE_CHECKING

from tabray.registry import Registry

if TYPE_CHECKING:
    from tabray.features.aggregates.base import AggregateEncoder

# By the setting of an id column that asks for each.
AGGREGATES: "Registry[type[AggregateEncoder]]" = Registry(
    shares="tabray.features.aggregates.roles:OtherRole",
    timeline="tabray.features.aggregates.timeline:Timeline",
    means="tabray.features.aggregates.means:NumberMeans",
    cooccurrence="tabray.features.aggregates.cooccurrence:Cooccurrence",
    distinct="tabray.features.aggregates.distinct:DistinctPartners",
)
