"""The saved network. Its embeddings and statistics stay in their files, which are mapped."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from safetensors.numpy import save_file
from safetensors.torch import load_file
from torch import Tensor

from tabray.embeddings.files import MappedRows
from tabray.features.block import Block
from tabray.features.encoder import Encoder, Inputs, index_new_rows
from tabray.features.id_stats import Totals
from tabray.features.profile import Profile
from tabray.formats.records import as_stored, read_document, reading, stored_fields, write_document
from tabray.network.network import Network, mix
from tabray.storage import Location, fetched, share_file, writing
from tabray.training.batches import SCORING_ROWS, Batch
from tabray.training.checkpoints import NETWORK_FILE, load_network
from tabray.training.config import NetworkConfig
from tabray.training.job import TrainingData

_CONFIG_FILE, TOTALS_FILE = "recipe.json", "totals.safetensors"


def save_network(
    folder: Location, config: NetworkConfig, data: TrainingData, checkpoint: Location
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_document(folder / _CONFIG_FILE, config)
    totals = config.encodings.totals(data.profile, [stats.get() for stats in data.id_stats])
    arrays = {
        f"{index}.{name}": array
        for index, key_totals in enumerate(totals)
        for name, array in as_stored(key_totals).items()
    }
    with writing(folder / TOTALS_FILE) as local:
        save_file(arrays, local)
    for file in [checkpoint / NETWORK_FILE, *checkpoint.glob("embeddings-*")]:
        share_file(file, folder / file.name)


def copy_member_weights(scored: Location, refitted: Location) -> None:
    """Gives a refit the scored network's weighting of members, which held-out rows chose."""
    tensors = load_file(fetched(file := refitted / NETWORK_FILE))
    tensors["member_weights"] = load_file(fetched(scored / NETWORK_FILE))["member_weights"]
    arrays = {name: tensor.numpy().copy() for name, tensor in tensors.items()}
    file.unlink()  # it may be a link to the checkpoint's
    with writing(file) as local:
        save_file(arrays, local)


def load_config(folder: Location) -> NetworkConfig:
    return read_document(folder / _CONFIG_FILE, NetworkConfig)


def load_totals(folder: Location, positions: Iterable[int]) -> list[Totals]:
    with reading(folder / TOTALS_FILE):
        arrays = load_file(fetched(folder / TOTALS_FILE))
        names = stored_fields(Totals)
        return [
            Totals(**{name: arrays[f"{position}.{key}"].numpy() for key, name in names.items()})
            for position in positions
        ]


class NetworkModel:
    """A network that is ready to score rows."""

    def __init__(
        self, weights: Location, profile: Profile, config: NetworkConfig, totals: Sequence[Totals]
    ) -> None:
        """`weights` is a checkpoint, or a saved network."""
        self.profile, self.config, self.totals = profile, config, totals
        self.rows = MappedRows(weights, config.tables(profile))
        self.encoder = Encoder(profile, config.encodings, totals)
        self.network = Network(self.encoder.shape, profile.labels, config.network, seed=0).eval()
        with reading(weights / NETWORK_FILE):
            load_network(self.network, weights)
        self.network.trunk.first.freeze()

    def embeddings(self, column: str, hashes: np.ndarray) -> np.ndarray:
        """[n, n_lookups * d]: the rows that these ids look up, side by side."""
        d = self.config.encodings.ids[column].width(self.profile.ids[column].n_values)
        rows = np.column_stack(self.encoder.id_rows(column, hashes))
        return self.rows.of_width(d).take(rows).reshape(len(rows), rows.shape[1] * d)

    def encode(self, block: Block) -> Iterator[Inputs]:
        indexed = index_new_rows(block, self.profile, self.totals)
        for start in range(0, max(1, len(block)), SCORING_ROWS):
            yield self.encoder.transform(indexed[start : start + SCORING_ROWS])

    def scores(self, block: Block) -> list[np.ndarray]:
        """Raw scores [n, n_outputs] for each target, in float32 so that batches do not matter."""
        batches = (Batch.of(inputs, torch.device("cpu")) for inputs in self.encode(block))
        return self.forward((batch, self.rows.pull(batch.ids)) for batch in batches)

    @torch.inference_mode()
    def forward(self, batches: Iterable[tuple[Batch, Sequence[Tensor]]]) -> list[np.ndarray]:
        """The scores of batches that come with their embeddings."""
        parts = [self.network(rows, b.filled, b.widened, b.dense) for b, rows in batches]
        by_target = (torch.cat(scores, dim=1) for scores in zip(*parts, strict=True))
        return [mixed.numpy() for mixed in map(mix, self.network.member_weights, by_target)]
