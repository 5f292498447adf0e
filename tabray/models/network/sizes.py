"""Embedding sizes that pay for their bytes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tabray.errors import InputError, require_range
from tabray.features.profile import Profile
from tabray.formats.records import stored_as
from tabray.models.network.screening import SizeCosts
from tabray.training.config import NetworkConfig, Overrides, SettingPath
from tabray.training.plan import size

# Few enough that columns share fused tables.
_SIZES = (1, 2, 3, 4, 6, 8, 10, 12, 14, 16, 20, 24, 32, 48, 64, 96, 128, 192, 256, 512, 1024)
# A narrow embedding learns less than can be projected from a wide one, so no cut is quite free.
_RISE_OF_A_HALVING = 2e-5


@stored_as("SizeSettings")
@dataclass(frozen=True)
class SizeSettings:
    widest: int = 64  # what `learned` sizes are cut from
    tolerance: float = 0.002  # the share of the loss that saving all the bytes would be worth
    max_mb: float | None = None  # of all embeddings in the saved model

    def __post_init__(self) -> None:
        require_range(self, widest=(1, 1024), tolerance=(0, 1), max_mb=(1e-6, 1e9))

    @property
    def max_bytes(self) -> float:
        return round(1e6 * self.max_mb) if self.max_mb else np.inf


@stored_as("Cut")
@dataclass(frozen=True)
class Sizing:
    """A choice of embedding sizes, with its bytes and its cost in loss."""

    sizes: dict[str, int]
    n_bytes: int  # of all embeddings, cut or not
    rise: float  # in the log of the loss


@stored_as("Front", cuts="sizings")
@dataclass(frozen=True)
class SizeFront:
    sizings: list[Sizing]


def as_dims(sizes: Mapping[str, int]) -> dict[SettingPath, int]:
    return {("columns", name, "dim"): dim for name, dim in sizes.items()}


def size_front(costs: SizeCosts, config: NetworkConfig, profile: Profile) -> list[Sizing]:
    """The best cuts of `config` at every price of a weight, from the largest to the smallest."""
    options, n_rows = {}, {}
    for name, measured in costs.items():
        tried = sorted(measured)
        # A wider embedding can do whatever a narrower one does, so a fall is noise.
        rises = np.minimum.accumulate([measured[dim] for dim in tried])
        sizes = np.array([*(dim for dim in _SIZES if dim < tried[-1]), tried[-1]])
        projected = np.interp(np.log(sizes), np.log(tried), rises - rises[-1])
        # Where the cut did better than the whole, the rest was only overfitted.
        gains = np.interp(np.log(sizes), np.log(tried), [max(0, -measured[dim]) for dim in tried])
        halvings = np.maximum(0, _RISE_OF_A_HALVING * np.log2(tried[-1] / sizes) - gains)
        options[name] = sizes, projected + halvings
        n_rows[name] = sum(config.encodings.ids[name].table_sizes(profile.ids[name]))
    # A dimension also costs weights in the first layer, however few rows have it.
    first_layer = config.network.members * config.network.width
    each = config.network.bytes_of_a_weight
    uncut = config.embedding_bytes(profile) - each * sum(n_rows[n] * max(costs[n]) for n in costs)
    front: list[Sizing] = []
    for price in np.geomspace(1e-18, 1, 400):
        picks = {
            name: int(np.argmin(rises + price * (n_rows[name] + first_layer) * sizes))
            for name, (sizes, rises) in options.items()
        }
        chosen = {name: int(options[name][0][pick]) for name, pick in picks.items()}
        if not front or chosen != front[-1].sizes:
            n_bytes = uncut + each * sum(n_rows[name] * dim for name, dim in chosen.items())
            rise = sum(options[name][1][pick] for name, pick in picks.items())
            front.append(Sizing(chosen, n_bytes, float(rise)))
    return front


def choose_sizing(front: list[Sizing], settings: SizeSettings) -> Sizing:
    """The sizing under the cap with the least rise in loss + tolerance * share of bytes kept.

    So the tolerance is not spent on small columns, whose bytes hardly count.
    """
    price = settings.tolerance / max(1, front[0].n_bytes)
    allowed = [sizing for sizing in front if sizing.n_bytes <= settings.max_bytes] or front[-1:]
    return min(allowed, key=lambda sizing: sizing.rise + price * sizing.n_bytes)


def learned_columns(config: NetworkConfig) -> list[str]:
    return [name for name, settings in config.encodings.ids.items() if settings.dim == "learned"]


def capped_defaults(
    defaults: NetworkConfig, overrides: Overrides, profile: Profile, settings: SizeSettings
) -> NetworkConfig:
    """Lowers the default sizes alike until, with the user's overrides, they fit the cap."""
    learned = learned_columns(defaults.with_overrides(overrides))
    kinds = {kind: defaults.encodings.by_kind[kind] for kind in ("categorical", "text", "history")}
    widest = max((c.dim for columns in kinds.values() for c in columns.values()), default=1)
    for dim in range(widest, 0, -1):
        lowered = defaults.with_overrides({(kind, "dim"): dim for kind in kinds})
        least = lowered.with_overrides({**overrides, **as_dims(dict.fromkeys(learned, 1))})
        if (n_bytes := least.embedding_bytes(profile)) <= settings.max_bytes:
            return lowered
    raise InputError(
        f"sizes.max_mb allows {size(settings.max_bytes)}, but the embeddings need {size(n_bytes)} "
        "or more. Raise it, set smaller sizes, or hash the largest columns into fewer rows (--set "
        "columns.NAME.encoder=hash --set columns.NAME.buckets=N)."
    )


def at_widest(config: NetworkConfig, settings: SizeSettings) -> NetworkConfig:
    """The network from which every `learned` size is cut."""
    return config.with_overrides(as_dims(dict.fromkeys(learned_columns(config), settings.widest)))
