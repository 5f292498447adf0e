"""`tabray.load`, and the model that it returns."""

from pathlib import Path
from typing import TYPE_CHECKING

from tabray.api.results import Run
from tabray.cluster.predicting import open_dataset
from tabray.models.model import Model
from tabray.models.own_outputs import own_output
from tabray.storage import locate

if TYPE_CHECKING:
    from tabray.commands.export import Export


class LoadedModel(Model):
    """A finished run's model, as `tabray.load` returns it. It outlives its folder, and pickles."""

    def export(self, out: str | Path, *, overwrite: bool = False) -> "Export":
        """Write the network as an ONNX file that takes raw ids, numbers and times.

        The result has the `files`, and what is `given_up` if the run ships another model.
        """
        from tabray.commands.export import export_network

        with own_output(locate(out), "export") as is_own:
            return export_network(str(self.saved.run), out, overwrite or is_own)


def load(run: Run | str | Path) -> LoadedModel:
    """Open a run, or the `model` folder of one, for prediction. Needs no Ray."""
    return LoadedModel(folder_of(run), open_dataset)


def folder_of(run: Run | Model | str | Path) -> str:
    if isinstance(run, Model):
        return str(run.saved.folder)
    return run.folder if isinstance(run, Run) else str(run)
