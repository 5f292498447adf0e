"""The saved network. Its embeddings and statistics stay in their files, which are mapped."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial

import numpy as np
import torch
from safetensors.numpy import save_file
from safetensors.torch import load_file
from torch import Tensor

from tabray.embeddings.files import MappedRows
from tabray.features.block import Block
from tabray.features.encoder import Encoder, index_new_rows
from tabray.features.id_stats import Totals
from tabray.features.inputs import Inputs
from tabray.features.key_stats import StatisticsStore
from tabray.features.profile import Profile
from tabray.formats.records import read_document, reading, write_document
from tabray.machine.hardware import is_given_a_gpu
from tabray.machine.transfer import CPU, to_device
from tabray.models.network.totals import save_totals
from tabray.network.network import Network, mix
from tabray.storage import Location, fetched, share_file, writing
from tabray.training.batches import SCORING_ROWS
from tabray.training.checkpoints import NETWORK_FILE, load_network
from tabray.training.config import NetworkConfig
from tabray.training.job import TrainingData

CONFIG_FILE = "recipe.json"
_ROWS_FOR_A_GPU = 1024  # fewer are scored before a GPU has got them


def save_network(
    folder: Location, config: NetworkConfig, data: TrainingData, checkpoint: Location
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_document(folder / CONFIG_FILE, config)
    save_totals(folder, config.encodings, data)
    share_file(checkpoint / NETWORK_FILE, folder / NETWORK_FILE)
    if config.network.embedding_dtype == "int8":
        MappedRows(checkpoint, config.tables(data.profile)).write_in_int8(folder)
        return
    for file in checkpoint.glob("embeddings-*"):
        share_file(file, folder / file.name)


def copy_validated(scored: Location, refitted: Location, name: str) -> None:
    """Gives a refit the scored network's tensor of that name, which held-out rows chose."""
    tensors = load_file(fetched(file := refitted / NETWORK_FILE))
    tensors[name] = load_file(fetched(scored / NETWORK_FILE))[name]
    arrays = {key: tensor.numpy().copy() for key, tensor in tensors.items()}
    file.unlink()  # it may be a link to the checkpoint's
    with writing(file) as local:
        save_file(arrays, local)


def load_config(folder: Location) -> NetworkConfig:
    return read_document(folder / CONFIG_FILE, NetworkConfig)


class NetworkModel:
    """A network that is ready to score rows."""

    def __init__(
        self,
        weights: Location,
        profile: Profile,
        config: NetworkConfig,
        statistics: Sequence[Totals] | StatisticsStore,
        device: torch.device = CPU,
        may_use_gpu: bool = False,
    ) -> None:
        """`weights` is a checkpoint, or a saved network."""
        self.profile, self.config, self._device = profile, config, device
        on_gpu = partial(NetworkModel, weights, profile, config, statistics, torch.device("cuda"))
        self._on_gpu = cache(on_gpu) if may_use_gpu else None
        self.rows = MappedRows(weights, config.tables(profile))
        self.encoder = Encoder(profile, config.encodings, statistics, device)
        self.totals = self.encoder.totals
        self.network = Network(self.encoder.shape, profile.labels, config.network, seed=0)
        with reading(weights / NETWORK_FILE):
            load_network(self.network, weights)
        self.network.freeze(device)

    def embeddings(self, column: str, hashes: np.ndarray) -> np.ndarray:
        """[n, n_lookups * d]: the rows that these ids look up, side by side."""
        d = self.encoder.lookups.ids[column].width
        rows = np.column_stack(self.encoder.lookups.id_rows(column, hashes))
        return self.rows.of_width(d).take(rows).reshape(len(rows), rows.shape[1] * d)

    def encode(self, block: Block) -> Iterator[Inputs]:
        indexed = index_new_rows(block, self.profile, self.totals)
        for start in range(0, max(1, len(block)), SCORING_ROWS):
            yield self.encoder.transform(indexed[start : start + SCORING_ROWS])

    def scores(self, block: Block) -> list[np.ndarray]:
        """Raw scores [n, n_outputs] for each target, in float32 so that batches do not matter."""
        if self._on_gpu and len(block) >= _ROWS_FOR_A_GPU and is_given_a_gpu():
            return self._on_gpu().scores(block)
        return self.forward((batch, self.rows.pull(batch.ids)) for batch in self.encode(block))

    def forward(self, batches: Iterable[tuple[Inputs, Sequence[Tensor]]]) -> list[np.ndarray]:
        """The scores of batches that come with their embeddings."""
        return [scores.cpu().numpy() for scores in self.scores_on_device(batches)]

    @torch.inference_mode()
    def scores_on_device(self, batches: Iterable[tuple[Inputs, Sequence[Tensor]]]) -> list[Tensor]:
        parts = []
        for batch, tables in batches:
            members = self.network([to_device(rows, self._device) for rows in tables], batch)
            parts.append(list(map(mix, self.network.member_weights, members)))
        return [torch.cat(scores) for scores in zip(*parts, strict=True)]
