"""The file of a saved network's totals, which is written in pieces and mapped to be read."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from safetensors.torch import load_file

from tabray.features.encodings import Encodings
from tabray.features.id_stats import Totals
from tabray.features.key_stats import KeyStats
from tabray.formats.records import reading, stored_fields
from tabray.formats.tensors import StreamedTensor, write_tensors
from tabray.storage import Location, fetched, writing
from tabray.training.job import TrainingData

TOTALS_FILE = "totals.safetensors"


def save_totals(folder: Location, encodings: Encodings, data: TrainingData) -> None:
    with writing(folder / TOTALS_FILE) as local:
        write_tensors(local, dict(_streamed_totals(encodings, data)))


def load_totals(folder: Location, positions: Iterable[int]) -> list[Totals]:
    with reading(folder / TOTALS_FILE):
        arrays = load_file(fetched(folder / TOTALS_FILE))
        names = stored_fields(Totals)
        return [
            Totals(**{name: arrays[f"{position}.{key}"].numpy() for key, name in names.items()})
            for position in positions
        ]


def _streamed_totals(
    encodings: Encodings, data: TrainingData
) -> Iterator[tuple[str, StreamedTensor]]:
    """Each key's totals by their stored names. Those of a sharded key are made part by part."""
    held = encodings.totals(data.profile, enumerate(stats.get() for stats in data.id_stats))
    for at, (stats, totals) in enumerate(zip(data.id_stats, held, strict=True)):

        def parts(at: int = at, stats: KeyStats = stats) -> Iterator[Totals]:
            return encodings.totals(data.profile, ((at, part) for part in stats.each_part()))

        if stats.parts:
            tensors = _end_to_end(parts, totals)
        else:
            tensors = {
                name: StreamedTensor(a.dtype, a.shape, [a]) for name, a in vars(totals).items()
            }
        yield from ((f"{at}.{key}", tensors[name]) for key, name in stored_fields(Totals).items())


def _end_to_end(parts: Callable[[], Iterator[Totals]], common: Totals) -> dict[str, StreamedTensor]:
    """The fields of a sharded key's totals, given those of its `common` values."""
    n_values, indices = 0, []
    for part in parts():
        found = part.find(common.hashes)
        indices.append(n_values + found[found >= 0])
        n_values += len(part.hashes)

    def streamed(name: str) -> StreamedTensor:
        like = getattr(common, name)
        if name == "recent" and not len(like):  # the statistic does not fade
            return StreamedTensor(like.dtype, like.shape, [])
        unknown = like[len(common.hashes) :]
        known = (getattr(part, name)[: len(part.hashes)] for part in parts())
        return StreamedTensor(
            like.dtype, (n_values + len(unknown), *like.shape[1:]), chain(known, [unknown])
        )

    tensors = {name: streamed(name) for name in ("hashes", "sums", "rows", "recent")}
    return tensors | {"common": StreamedTensor(common.common.dtype, common.hashes.shape, indices)}
