"""The cells that --null declares to be empty."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tabray.table.cells import Cells, is_number, plain, plain_type
from tabray.table.ids import id_texts

_WRITTEN = (pa.string(), pa.binary())


def with_nulls(cells: Cells, markers: Sequence[str]) -> Cells:
    """Markers are matched by the id rule, so -999 stands for " -999" and -999.0 too."""
    if not markers or not (is_number(dtype := plain_type(cells.type)) or dtype in _WRITTEN):
        return cells
    cells = plain(cells)
    marked = pc.is_in(id_texts(cells), id_texts(pa.array(markers, pa.string())), skip_nulls=True)
    return pc.if_else(marked, None, cells)
