"""Checkpoints that any number of workers can write, and any other number resume.

A checkpoint is a folder, and counts only once its manifest is there. The latest and the best are
kept.
"""

import json
from dataclasses import dataclass

from safetensors.torch import load_file, save_file

from tabray.formats.records import as_stored, from_stored
from tabray.network.network import Network
from tabray.storage import Location, fetched, find, move, remove_tree, writing
from tabray.training.history import Evaluation, best_of, scheduled
from tabray.training.learner import Learner
from tabray.training.workers import Workers

NETWORK_FILE = "network.safetensors"
_STATE_FILE = "optimiser.safetensors"
_MANIFEST = "manifest.json"
_FORMAT = 1


def load_network(network: Network, folder: Location) -> None:
    network.load_state_dict(load_file(fetched(folder / NETWORK_FILE)))


@dataclass(frozen=True)
class Checkpoints:
    root: Location

    def folder(self, evaluation: Evaluation) -> Location:
        return self.root / f"step-{evaluation.step:012d}"

    def history(self) -> list[Evaluation]:
        """The evaluations up to the latest whole checkpoint."""
        manifest = max(find(self.root, f"step-*/{_MANIFEST}"), key=str, default=None)
        try:
            entries = json.loads(manifest.read_bytes())["history"] if manifest else []
        except FileNotFoundError:  # training has just replaced it
            return self.history()
        return from_stored(list[Evaluation], entries)

    def save(self, learner: Learner, history: list[Evaluation], workers: Workers) -> None:
        folder = self.folder(history[-1])
        folder.mkdir(parents=True, exist_ok=True)
        learner.store.save(folder)
        if workers.rank == 0:
            weights = learner.averaged_network().state_dict()
            with writing(folder / _STATE_FILE) as state, writing(folder / NETWORK_FILE) as network:
                save_file(learner.state(), state)
                save_file({name: value.clone() for name, value in weights.items()}, network)
        workers.wait_for_all()
        if workers.rank == 0:
            manifest = {"format": _FORMAT, "history": as_stored(history)}
            (folder / "manifest.partial").write_bytes(json.dumps(manifest).encode())
            move(folder / "manifest.partial", folder / _MANIFEST)
            self._remove_all_but(history)
        workers.wait_for_all()

    def resume(self, learner: Learner, workers: Workers) -> list[Evaluation]:
        """Load the latest whole checkpoint, if there is one, and return the history up to it."""
        if history := self.history():
            learner.store.load(self.folder(history[-1]))
            saved = load_file(fetched(self.folder(history[-1]) / _STATE_FILE))
            for name, tensor in learner.state().items():
                tensor.copy_(saved[name])
        if workers.rank == 0:
            self._remove_all_but(history)  # a half-written one may hold another layout's shards
        workers.wait_for_all()
        return history

    def _remove_all_but(self, history: list[Evaluation]) -> None:
        bests = [best_of(among) for among in (history, scheduled(history)) if among]
        kept = set(map(self.folder, [*history[-1:], *bests]))
        for folder in find(self.root, "step-*") - kept:
            remove_tree(folder)
