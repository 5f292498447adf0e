"""Checkpoints that any number of workers can write, and any other number resume.

A checkpoint is a folder, and counts only once its manifest is there. The latest and the best are
kept.
"""

import json
from dataclasses import dataclass
from threading import Thread
from typing import Self

import torch.distributed as dist
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from tabray.formats.records import as_stored, from_stored
from tabray.storage import Location, fetched, find, move, remove_tree, writing
from tabray.training.history import Evaluation, best_of, scheduled
from tabray.training.learner import Learner
from tabray.training.workers import Workers

NETWORK_FILE = "network.safetensors"
_STATE_FILE = "optimiser.safetensors"
_MANIFEST = "manifest.json"
_FORMAT = 1
_SECONDS_AFTER_AN_ERROR = 5.0  # that the last checkpoint has to be written


def load_network(network: nn.Module, folder: Location) -> None:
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

    def commit(self, history: list[Evaluation]) -> None:
        """Makes the latest evaluation's checkpoint count, once all of its files are written."""
        folder, manifest = (
            self.folder(history[-1]),
            {"format": _FORMAT, "history": as_stored(history)},
        )
        (folder / "manifest.partial").write_bytes(json.dumps(manifest).encode())
        move(folder / "manifest.partial", folder / _MANIFEST)
        self._remove_all_but(history)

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


class CheckpointWriter:
    """Copies each checkpoint, and writes it while training goes on. Every worker has one."""

    def __init__(self, checkpoints: Checkpoints | None, workers: Workers) -> None:
        self._checkpoints, self._rank = checkpoints, workers.rank
        # Collectives of two threads must not share a group.
        self._group = dist.new_group(backend="gloo") if workers.count > 1 else None
        self._thread: Thread | None = None
        self._error: Exception | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self._finish()
            if self._group:
                dist.destroy_process_group(self._group)
        elif self._thread:  # with others, it may wait for a worker that will never come
            self._thread.join(_SECONDS_AFTER_AN_ERROR if self._group else None)

    def save(self, learner: Learner, history: list[Evaluation]) -> None:
        if not (checkpoints := self._checkpoints):
            return
        self._finish()
        (folder := checkpoints.folder(history[-1])).mkdir(parents=True, exist_ok=True)
        write_embeddings, files = learner.store.save(folder), {}
        if self._rank == 0:
            files[NETWORK_FILE] = _copied(learner.averaged_network().state_dict())
            files[_STATE_FILE] = _copied(learner.state())

        def write() -> None:
            try:
                write_embeddings()
                for name, tensors in files.items():
                    with writing(folder / name) as local:
                        save_file(tensors, local)
                self._wait_for_all()
                if self._rank == 0:
                    checkpoints.commit(history)
                self._wait_for_all()
            except Exception as error:
                self._error = error

        self._thread = Thread(target=write, daemon=True)
        self._thread.start()

    def _finish(self) -> None:
        """Waits for the last checkpoint, and raises what its writing raised."""
        if self._thread:
            self._thread.join()
        if self._error:
            raise self._error

    def _wait_for_all(self) -> None:
        if self._group:
            dist.barrier(self._group)


def _copied(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}
