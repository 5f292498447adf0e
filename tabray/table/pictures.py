"""Cells that hold a picture: its file's path or address, a `data:` URI, or its bytes."""

import base64
import io
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tabray.credentials import holds_credentials
from tabray.storage import Location, Remote, locate
from tabray.table.cells import Cells, plain
from tabray.table.ids import id_texts

_NAME = r"^data:image/|\.(jpe?g|png|webp|gif|bmp|tiff?|avif)(\?[\w.-]+=.*)?$"
_IS_WHOLE = r"^(/|~|data:|\w+://)"
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"RIFF", b"GIF8", b"BM", b"II*\0", b"MM\0*")
_BETWEEN = "\n"
_N_PROBED = 20
_LARGEST_SIDE, _LONGEST_SHAPE = 1024, 8


def holds_bytes(dtype: pa.DataType) -> bool:
    return bool(pa.types.is_binary(dtype) or pa.types.is_large_binary(dtype))


def picture_sources(cells: Cells, folders: Sequence[str]) -> pa.Array:
    """Bytes, or addresses that mean the same in any process.

    A relative path follows the folders that it may start from: `folders`, then the current one.
    """
    cells = plain(cells)
    if holds_bytes(cells.type):
        return pc.if_else(pc.greater(pc.binary_length(cells), 0), cells, None).cast(pa.binary())
    text = id_texts(cells)
    is_whole = pc.match_substring_regex(text, _IS_WHOLE)
    starts = _BETWEEN.join(dict.fromkeys([*folders, str(locate("."))]))
    return pc.if_else(is_whole, text, pc.binary_join_element_wise(starts, text, _BETWEEN))


def as_written(source: str) -> str:
    return source.rpartition(_BETWEEN)[2]


def looks_like_pictures(cells: pa.Array, folders: Sequence[str]) -> bool:
    if holds_bytes(cells.type):
        return any(
            cell.startswith(_SIGNATURES) for cell in cells.drop_null()[:_N_PROBED].to_pylist()
        )
    if not pa.types.is_string(cells.type):
        return False
    first = id_texts(cells[:1000]).drop_null()
    if (pc.mean(pc.match_substring_regex(first, _NAME, ignore_case=True)).as_py() or 0) < 0.5:
        return False
    sources = picture_sources(first.unique()[:_N_PROBED], folders).to_pylist()
    return any(s.startswith("data:") or _has_credentials(s) or _find(s) for s in sources)


def _has_credentials(source: str) -> bool:
    """Such a picture is never opened. Taken for an id, it would be saved with the model."""
    cell = as_written(source)
    return cell.startswith(("s3://", "gs://", "gcs://", "abfs")) and holds_credentials(cell)


def open_picture(source: str | bytes) -> Any:
    """Upright and in RGB, or None if it cannot be read. Web addresses are never fetched."""
    from PIL import Image, ImageOps

    with suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        if isinstance(source, str) and source.startswith("data:"):
            source = base64.b64decode(source.partition(",")[2])
        if isinstance(source, str):
            source = path.read_bytes() if (path := _find(source)) else b""
        with io.BytesIO(source) as file:
            picture: Image.Image = Image.open(
                file, formats=["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF"]
            )
            picture.draft("RGB", (_LARGEST_SIDE, _LARGEST_SIDE))
            picture = ImageOps.exif_transpose(picture)
            if picture.mode.startswith("I"):  # 16 bits, which `convert` would turn white
                picture = picture.convert("I").point(lambda value: value / 256)
            picture = picture.convert("RGB")
        picture.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
        # Models scale the short side up, which would make a thin strip huge.
        return picture.resize([min(n, _LONGEST_SHAPE * min(picture.size)) for n in picture.size])
    return None


def _find(source: str) -> Location | None:
    *folders, path = source.split(_BETWEEN)
    with suppress(OSError, ValueError):
        places = [locate(folder) / path for folder in folders] or [locate(path)]
        if not folders and _is_on_another_azure(places[0]):
            return None
        return next((place for place in places if place.is_file()), None)
    return None


def _is_on_another_azure(place: Location) -> bool:
    """A cell must not choose the server that is sent the user's token."""
    if not isinstance(place, Remote) or place.store != "Azure":
        return False
    return bool(place.options) or not place.root.endswith(".core.windows.net")
