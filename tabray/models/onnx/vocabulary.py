"""Ids as strings to their hashes: known ones by a vocabulary, and others only where it matters."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.compute as pc

from tabray.features.encoder import Encoder
from tabray.features.profile import Profile
from tabray.models.onnx.graph import ML_DOMAIN, Value, either, joined, where
from tabray.models.onnx.text_hashes import text_hashes
from tabray.models.saved import SavedModel
from tabray.models.vocabulary import VOCABULARY_FILE, read_vocabulary
from tabray.table.ids import id_texts
from tabray.table.schema import Column

_UNSEEN = 0x5DEECE66D5DEECE6  # any hash that no known id has
_OTHER_SPELLINGS = ("", "-0", "0", "1", "true", "True", "TRUE", "false", "False", "FALSE")
_WHOLE = r"-?\d+\.0+"
_ENTRY_BYTES = 16  # besides the text


def known_ids(saved: SavedModel) -> dict[str, pa.Array]:
    """By column, the ids that the training rows had."""
    fields, chunks = saved.profile.fields.ids, defaultdict(list)
    for position, texts in read_vocabulary(saved.files.verified(VOCABULARY_FILE)):
        chunks[fields[position].name].append(texts)
    return {
        field.name: pa.chunked_array(chunks[field.name], pa.string()).combine_chunks()
        for field in fields
        if not field.aspect
    }


class Vocabulary:
    """Hashes all columns of ids in one lookup, whose keys start with the column's number."""

    def __init__(
        self, profile: Profile, encoder: Encoder, known: Mapping[str, pa.Array], most_bytes: int
    ) -> None:
        """Strings cannot be kept beside the file, so beyond `most_bytes` every id is hashed."""
        self._columns = [c for c in profile.fields.columns if c.kind == "categorical"]
        # A column that shares its ids is looked up in the other's statistics and embeddings.
        sources = {column.name: {column.name} for column in self._columns}
        for aggregate in (each.aggregate for each in encoder.aggregates.values()):
            for factor, source in zip(aggregate.key, aggregate.sources, strict=False):
                if aggregate.kind == "shares" and factor.name in sources:
                    sources[factor.name] |= {source.name} & known.keys()
        self._known = [[known[name] for name in sorted(names)] for names in sources.values()]
        every = [texts for each in self._known for texts in each]
        if is_too_large := sum(t.nbytes + _ENTRY_BYTES * len(t) for t in every) > most_bytes:
            self._known = [[] for _ in sources]
        self._hashed = [
            at
            for at, names in enumerate(sources.values())
            if is_too_large or any(encoder.lookups.ids[name].uses_hashes for name in names)
        ]

    def hashes(self, cells: Value) -> Value:
        """Strings [n, n_columns] to uint64."""
        texts, keys, hashes = _tidied(cells), [], []
        prefixes = [f"{at}:" for at in range(len(self._columns))]
        for prefix, column, known in zip(prefixes, self._columns, self._known, strict=True):
            spellings = _spellings(column, known)
            keys += pc.binary_join_element_wise(prefix, spellings, "").cast(pa.binary()).to_pylist()
            hashes.append(column.read(spellings).view(np.int64))
        found = cells.graph.node("StringConcat", [prefixes, texts], object).then(
            "LabelEncoder",
            dtype="i8",
            domain=ML_DOMAIN,
            keys_strings=keys,
            values_tensor=onnx.numpy_helper.from_array(np.concatenate(hashes)),
            default_tensor=onnx.numpy_helper.from_array(np.array([_UNSEEN])),
        )
        return (self._with_unseen(found, texts) if self._hashed else found).astype("u8")

    def _with_unseen(self, found: Value, texts: Value) -> Value:
        """Hashing takes hundreds of nodes, so it is in a branch that known ids skip."""
        is_unseen = (found == _UNSEEN).logical_and(np.isin(range(len(self._columns)), self._hashed))

        def hashed() -> Value:
            cells = is_unseen.then("NonZero", dtype="i8").transpose(1, 0)
            return found.then("ScatterND", cells, text_hashes(texts.then("GatherND", cells)))

        return either(is_unseen.any(), hashed, lambda: found)


def _spellings(column: Column, known: Sequence[pa.Array]) -> pa.Array:
    """The strings that stand for known ids, or whose hash is not that of their own bytes."""
    texts = pa.concat_arrays([*known, pa.array([*_OTHER_SPELLINGS, *column.nulls, *column.truths])])
    forms = [texts, id_texts(texts)]
    if column.is_binned:
        forms.append(pc.replace_substring_regex(texts, r"([(\[ ]-?\d+)([,)\]])", r"\1.0\2"))
    return pa.concat_arrays(forms).drop_null().unique()


def _tidied(cells: Value) -> Value:
    """Without spaces around them, and whole numbers without ".0", as by the id rule."""

    def tidy() -> Value:
        trimmed = _first_piece(cells, maxsplit=0)
        whole = _first_piece(trimmed, delimiter=".", maxsplit=1)
        return where(trimmed.matches(_WHOLE), whole, trimmed)

    return either(cells.matches(f"(?s) .*|.* |{_WHOLE}").any(), tidy, lambda: cells)


def _first_piece(cells: Value, **attributes: str | int) -> Value:
    pieces, _ = cells.graph.nodes("StringSplit", [cells], [object, "i8"], **attributes)
    blanks = cells.graph.constant("").then("Expand", cells.then("Shape", dtype="i8"))
    return joined([pieces, blanks[:, :, None]], axis=2)[:, :, 0]  # there may be no piece
