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
from tabray.table.cells import Cells, plain, plain_type
from tabray.table.ids import id_texts

_NAME = r"^data:image/|\.(jpe?g|png|webp|gif|bmp|tiff?|avif)(\?[\w.-]+=.*)?$"
_IS_WHOLE = r"^(/|~|data:|\w+://)"
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"RIFF", b"GIF8", b"BM", b"II*\0", b"MM\0*")
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_BETWEEN = "\n"
_N_TRIED = 20
_LARGEST_SIDE, _LONGEST_SHAPE = 1024, 8


def picture_sources(cells: Cells, folders: Sequence[str]) -> pa.Array:
    """Bytes, or addresses that mean the same in any process.

    A relative path follows the folders that it may start from: `folders`, then the current one.
    """
    cells = plain(cells)
    if cells.type == pa.binary():
        return pc.if_else(pc.greater(pc.binary_length(cells), 0), cells, None)
    text = id_texts(cells)
    is_whole = pc.match_substring_regex(text, _IS_WHOLE)
    starts = _BETWEEN.join(dict.fromkeys([*folders, str(locate("."))]))
    return pc.if_else(is_whole, text, pc.binary_join_element_wise(starts, text, _BETWEEN))


def as_written(source: str) -> str:
    return source.rpartition(_BETWEEN)[2]


def looks_like_pictures(cells: pa.Array, folders: Sequence[str]) -> bool:
    if plain_type(cells.type) == pa.binary():
        tried = cells.drop_null()[:_N_TRIED].to_pylist()
        return any(cell.startswith(_SIGNATURES) for cell in tried)
    if not pa.types.is_string(cells.type):
        return False
    first = id_texts(cells[:1000]).drop_null()
    if (pc.mean(pc.match_substring_regex(first, _NAME, ignore_case=True)).as_py() or 0) < 0.5:
        return False
    sources = picture_sources(first.unique()[:_N_TRIED], folders).to_pylist()
    return any(s.startswith("data:") or _has_credentials(s) or _find(s) for s in sources)


def _has_credentials(source: str) -> bool:
    """Whether the address holds a secret, which as an id would be saved with the model."""
    cell = as_written(source)
    return cell.startswith(("s3://", "gs://", "gcs://", "abfs")) and holds_credentials(cell)


def open_picture(source: str | bytes) -> Any:
    """The picture upright and in RGB, or None if unreadable. Web addresses are never fetched."""
    from PIL import Image, ImageOps

    with suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        if isinstance(source, str) and source.startswith("data:"):
            source = base64.b64decode(source.partition(",")[2])
        if isinstance(source, str):
            source = path.read_bytes() if (path := _find(source)) else b""
        with io.BytesIO(source) as file:
            picture: Image.Image = Image.open(file, formats=_FORMATS)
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
        candidates = [locate(folder) / path for folder in folders] or [locate(path)]
        if not folders and _is_on_another_azure(candidates[0]):
            return None
        return next((location for location in candidates if location.is_file()), None)
    return None


def _is_on_another_azure(location: Location) -> bool:
    """Whether the address would choose the server that is sent the user's token."""
    if not isinstance(location, Remote) or location.store != "Azure":
        return False
    return bool(location.options) or not location.root.endswith(".core.windows.net")
