"""`tabray export`: the network as an ONNX file that takes raw ids, numbers and times."""

import json
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from tabray.cluster.session import refuse_if_temporary
from tabray.errors import InputError
from tabray.formats.records import reading
from tabray.models.saved import SavedModel
from tabray.pipeline.run_folder import RESULT_FILE
from tabray.report.summary import digits
from tabray.scoring.metrics import is_higher_better, metric_title
from tabray.storage import Location, locate, move, reaching
from tabray.table.output import ADVICE, check_new


@dataclass(frozen=True)
class Export:
    """What `export` wrote."""

    files: tuple[str, ...]  # the ONNX file, and then that of its constants if they are beside it
    n_bytes: int
    difference: float  # the largest from `predict`, in probabilities or in a target's spread
    given_up: tuple[str, ...]  # a sentence for each target that ships another model

    def __str__(self) -> str:
        wrote = (
            f"Wrote {' and '.join(self.files)} ({self.n_bytes / 1e6:,.1f} MB). On made-up rows it "
            f"differs from `predict --model network` by at most {self.difference:.1g}."
        )
        return "\n".join([wrote, *self.given_up])


def export_network(run: str | Path, out: str | Path, overwrite: bool = False) -> Export:
    """Writes the run's network to `out`, once the file has given `predict`'s numbers."""
    for library in (name for name in ("onnx", "onnxruntime") if not find_spec(name)):
        raise InputError(
            f"`export` needs the `onnx` extra ({library} is missing). "
            "Install it with `pip install '/path/to/clone[onnx]'`."
        )
    from tabray.models.onnx import check, file, model, vocabulary

    refuse_if_temporary(path := locate(out))
    if not path.name.lower().endswith(".onnx"):
        raise InputError(f"--out {path} must end in .onnx.")
    check_new(path, overwrite)
    model.check_exportable(saved := SavedModel(run))
    given_up, known = _given_up(saved), vocabulary.known_ids(saved)
    with _scratch_for(path) as scratch:
        graph, arrays = model.build(saved, known, most_text_bytes=file.MOST_BYTES // 2)
        with reaching(path, ADVICE, "write"):
            written = file.write_model(graph, arrays, Path(scratch) / path.name)
        del graph, arrays  # the check loads them again
        difference = check.largest_difference(saved, known, written[-1])
        n_bytes = sum(each.stat().st_size for each in written)
        targets = [path.parent / each.name for each in written]
        for target in targets:
            check_new(target, overwrite)
        with reaching(path, ADVICE, "write"):
            for source, target in zip(written, targets, strict=True):
                move(source, target)
    return Export(tuple(map(str, reversed(targets))), n_bytes, difference, given_up)


def _scratch_for(path: Location) -> TemporaryDirectory[str]:
    """A local folder, which is on the same disk if it can be."""
    with reaching(path, ADVICE, "write"):
        path.parent.mkdir(parents=True, exist_ok=True)
        folder = path.parent if isinstance(path, Path) else None
        return TemporaryDirectory(prefix=".tabray-", dir=folder)


def _given_up(saved: SavedModel) -> tuple[str, ...]:
    """How the network did on the test rows, for each target that ships another model."""
    shipped = {spec.target.name: spec.shipped for spec in saved.target_specs}
    sentences, file = [], saved.run / RESULT_FILE
    for name in (name for name, model in shipped.items() if model != "network"):
        sentence = (
            f'For "{name}" the run ships {shipped[name]}, and this file is the network alone.'
        )
        if file.exists():
            with reading(file):
                target = json.loads(file.read_bytes())["targets"][name]
                figures = (target["test"][model] for model in ("network", shipped[name]))
                sentence += _comparison(target["metric"], *figures)
        sentences.append(sentence)
    return tuple(sentences)


def _comparison(metric: str, network: float | None, shipped: float | None) -> str:
    if network is None or not shipped:
        return ""
    change = (network - shipped) / abs(shipped)
    is_better = (change > 0) == is_higher_better(metric)
    return (
        f" Its test {metric_title(metric)} is {digits(network, 5)} against {digits(shipped, 5)}: "
        f"{abs(change):.2%} {'better' if is_better else 'worse'}."
    )
