"""Checkpoints that any number of workers can write, and any other number resume.

A checkpoint is a folder, and counts only once its manifest is there. The latest and the best are
kept.
"""

import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

from tabray.training.history import Evaluation, best_of
from tabray.training.learner import Learner
from tabray.training.workers import Workers

NETWORK_FILE = "network.safetensors"
_STATE_FILE = "optimiser.safetensors"
_MANIFEST = "manifest.json"
_FORMAT = 1


@dataclass(frozen=True)
class Checkpoints:
    root: Path

    def folder(self, evaluation: Evaluation) -> Path:
        return self.root / f"step-{evaluation.step:012d}"

    def history(self) -> list[Evaluation]:
        """The evaluations up to the latest whole checkpoint."""
        manifest = max(self.root.glob(f"step-*/{_MANIFEST}"), default=None)
        try:
            entries = json.loads(manifest.read_text())["history"] if manifest else []
        except FileNotFoundError:  # training has just replaced it
            return self.history()
        return [Evaluation(**entry) for entry in entries]

    def save(self, learner: Learner, history: list[Evaluation], workers: Workers) -> None:
        from safetensors.torch import save_file

        folder = self.folder(history[-1])
        folder.mkdir(parents=True, exist_ok=True)
        learner.store.save(folder)
        if workers.rank == 0:
            save_file(learner.state(), folder / _STATE_FILE)
            weights = learner.averaged_network().state_dict()
            save_file(
                {name: value.clone() for name, value in weights.items()}, folder / NETWORK_FILE
            )
        workers.wait_for_all()
        if workers.rank == 0:
            manifest = {"format": _FORMAT, "history": [asdict(entry) for entry in history]}
            (folder / "manifest.partial").write_text(json.dumps(manifest))
            (folder / "manifest.partial").replace(folder / _MANIFEST)
            self._remove_all_but(history)
        workers.wait_for_all()

    def resume(self, learner: Learner, workers: Workers) -> list[Evaluation]:
        """Load the latest whole checkpoint, if there is one, and return the history up to it."""
        from safetensors.torch import load_file

        if history := self.history():
            learner.store.load(self.folder(history[-1]))
            saved = load_file(self.folder(history[-1]) / _STATE_FILE)
            for name, tensor in learner.state().items():
                tensor.copy_(saved[name])
        if workers.rank == 0:
            self._remove_all_but(history)  # a half-written one may hold another layout's shards
        workers.wait_for_all()
        return history

    def _remove_all_but(self, history: list[Evaluation]) -> None:
        kept = {self.folder(history[-1]), self.folder(best_of(history))} if history else set()
        for folder in set(self.root.glob("step-*")) - kept:
            shutil.rmtree(folder)
