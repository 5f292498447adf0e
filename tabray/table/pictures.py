"""Cells that hold a picture: its file's path or address, a `data:` URI, or its bytes."""

import base64
import io
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tabray.errors import InputError
from tabray.storage import locate
from tabray.table.cells import Cells, plain
from tabray.table.ids import id_keys

_NAME = r"^data:image/|\.(jpe?g|png|webp|gif|bmp|tiff?|avif)$"
_IS_WHOLE = r"^(/|~|data:|\w+://)"
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"RIFF", b"GIF8", b"BM", b"II*\0", b"MM\0*")
_N_PROBED = 20
_LARGEST_SIDE, _LONGEST_SHAPE = 1024, 8


def holds_bytes(dtype: pa.DataType) -> bool:
    return bool(pa.types.is_binary(dtype) or pa.types.is_large_binary(dtype))


def picture_sources(cells: Cells, folders: Sequence[str]) -> pa.Array:
    """Bytes, or addresses that mean the same in any process.

    Relative paths start from the first of `folders` in which one of them leads to a file.
    """
    cells = plain(cells)
    if holds_bytes(cells.type):
        return pc.if_else(pc.greater(pc.binary_length(cells), 0), cells, None).cast(pa.binary())
    text = id_keys(cells)
    is_whole = pc.match_substring_regex(text, _IS_WHOLE)
    probed = text.filter(pc.invert(is_whole)).unique()[:_N_PROBED].to_pylist()
    folders = [*folders, str(locate("."))]
    folder = next((f for f in folders if any(_is_file(_below(f, p)) for p in probed)), folders[0])
    start, mark, query = folder.partition("?") if "://" in folder else (folder, "", "")
    return pc.if_else(
        is_whole, text, pc.binary_join_element_wise(f"{start}/", text, mark + query, "")
    )


def looks_like_pictures(cells: pa.Array, folders: Sequence[str]) -> bool:
    if holds_bytes(cells.type):
        return any(
            cell.startswith(_SIGNATURES) for cell in cells.drop_null()[:_N_PROBED].to_pylist()
        )
    if not pa.types.is_string(cells.type):
        return False
    first = id_keys(cells[:1000]).drop_null()
    if (pc.mean(pc.match_substring_regex(first, _NAME, ignore_case=True)).as_py() or 0) < 0.5:
        return False
    sources = picture_sources(first.unique()[:_N_PROBED], folders).to_pylist()
    return any(source.startswith("data:") or _is_file(source) for source in sources)


def open_picture(source: str | bytes) -> Any:
    """Upright and in RGB, or None if it cannot be read. Web addresses are never fetched."""
    from PIL import Image, ImageOps

    with suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        if isinstance(source, str) and source.startswith("data:"):
            source = base64.b64decode(source.partition(",")[2])
        with io.BytesIO(source) if isinstance(source, bytes) else locate(source).open("rb") as file:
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


def _below(folder: str, path: str) -> str:
    return str(locate(folder) / path)


def _is_file(address: str) -> bool:
    with suppress(OSError, InputError, ValueError):
        return locate(address).is_file()
    return False
