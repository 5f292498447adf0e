"""Every setting of one network, and how a user's overrides are laid over the defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

from tabray.embeddings.store import TableShape
from tabray.errors import require_range
from tabray.features.encodings import KINDS, Encodings
from tabray.features.profile import Profile
from tabray.formats.records import stored_as
from tabray.network.network import NetworkSettings

SettingPath = tuple[str, ...]
# Settings by path: ("network", "width"), ("categorical", "dim") or ("columns", "tailnum", "dim").
Overrides = Mapping[SettingPath, Any]


def section(overrides: Overrides, name: str) -> dict[str, Any]:
    """The overrides of one section, such as `catboost`, by the names of its settings."""
    return {path[1]: value for path, value in overrides.items() if path[0] == name}


@stored_as("TrainingSettings")
@dataclass(frozen=True)
class TrainingSettings:
    epochs: float = 8.0
    batch_size: int = 1024  # over all workers
    learning_rate: float = 0.003
    weight_decay: float = 0.01
    embedding_learning_rate: float = 0.015
    embedding_decay: float = 4.0  # at the full learning rate, an epoch shrinks rows by exp(-this)
    clip_norm: float = 1.0
    averaging: float = 0.1  # the share of the run that the dense weights are averaged over
    evaluations: int = 12
    patience: int = 6  # evaluations without a better loss
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    seed_offset: int = 0  # added to --seed for this model alone, so that the split stays
    listwise: float = 0.2  # under --query, the weight of the listwise loss beside the rows' own
    list_rows: int = 64  # a query or a user with more rows is trained on in several lists

    def __post_init__(self) -> None:
        require_range(
            self,
            epochs=(0.001, 10_000),
            batch_size=(1, 2**22),
            learning_rate=(0, 10),
            weight_decay=(0, 10),
            embedding_learning_rate=(0, 10),
            embedding_decay=(0, 1000),
            clip_norm=(0.001, 1e9),
            averaging=(0, 1),
            evaluations=(1, 10_000),
            patience=(1, 10_000),
            seed_offset=(0, 10**9),
            listwise=(0, 1000),
            list_rows=(2, 65_536),
        )


@stored_as("Recipe")
@dataclass(frozen=True)
class NetworkConfig:
    """All the settings of a network: its encoders, its layers and its training."""

    encodings: Encodings
    network: NetworkSettings = field(default_factory=NetworkSettings)
    training: TrainingSettings = field(default_factory=TrainingSettings)

    learner: ClassVar[str] = "tabray.training.table_learner:TableLearner"  # which trains it

    def tables(self, profile: Profile) -> list[TableShape]:
        return tables_of(self.encodings, profile)

    def embedding_bytes(self, profile: Profile) -> int:
        """The embeddings' size in the saved model, which has no optimiser."""
        n_weights = sum(table.n_rows * table.d for table in self.tables(profile))
        return n_weights * self.network.bytes_of_a_weight

    def with_overrides(self, overrides: Overrides) -> Self:
        """This config with some settings changed. A column's setting wins over its kind's."""
        return replace(
            self,
            encodings=changed_encodings(self.encodings, overrides),
            network=replace(self.network, **section(overrides, "network")),
            training=replace(self.training, **section(overrides, "training")),
        )

    def as_overrides(self) -> dict[SettingPath, Any]:
        """Every setting, spelled out."""
        sections: dict[SettingPath, Any] = {
            ("network",): self.network,
            ("training",): self.training,
            ("combinations",): self.encodings.combinations,
        }
        for columns in self.encodings.by_kind.values():
            sections |= {("columns", name): settings for name, settings in columns.items()}
        return {(*path, key): v for path, s in sections.items() for key, v in vars(s).items()}


def tables_of(encodings: Encodings, profile: Profile) -> list[TableShape]:
    lookups = encodings.lookups(profile)
    return [TableShape(sum(size for _, size in fused), d) for d, fused in lookups.items()]


def changed_encodings(encodings: Encodings, overrides: Overrides) -> Encodings:
    sections: dict[SettingPath, dict[str, Any]] = {}
    for path, value in overrides.items():
        sections.setdefault(path[:-1], {})[path[-1]] = value

    def changed(settings: Any, *paths: SettingPath) -> Any:
        chosen = {key: value for path in paths for key, value in sections.get(path, {}).items()}
        return replace(settings, **chosen)

    def columns(kind: str, defaults: Mapping[str, Any]) -> dict[str, Any]:
        return {name: changed(s, (kind,), ("columns", name)) for name, s in defaults.items()}

    return Encodings(
        **{KINDS[kind][1]: columns(kind, defaults) for kind, defaults in encodings.by_kind.items()},
        combinations=changed(encodings.combinations, ("combinations",)),
    )
