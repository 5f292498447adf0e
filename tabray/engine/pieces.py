"""Cuts a table's large CSV files into pieces, with a task for each range of their bytes."""

from dataclasses import replace
from functools import partial
from itertools import islice

from tabray.engine.protocol import Engine
from tabray.logs import logger
from tabray.table.csv import CsvFile
from tabray.table.cuts import cut, ranges_to_survey, survey
from tabray.table.source import Piece, Table


def cut_large_files(table: Table, engine: Engine) -> Table:
    """The same rows in more pieces. It reads a large CSV file once, and no other file at all."""
    tasks = [
        [partial(survey, text, span) for span in ranges_to_survey(text)]
        if isinstance(text := piece.chunk, CsvFile)
        else []
        for piece in table.pieces
    ]
    if not any(tasks):
        return table
    logger.info(f"Cutting {table.name} into pieces")
    surveys = iter(engine.run([task for of_piece in tasks for task in of_piece]))
    pieces: list[Piece] = []
    for piece, of_piece in zip(table.pieces, tasks, strict=True):
        found = [handle.get() for handle in islice(surveys, len(of_piece))]
        chunks = cut(piece.chunk, found) if isinstance(piece.chunk, CsvFile) else [piece.chunk]
        pieces += [replace(piece, chunk=chunk) for chunk in chunks]
    return replace(table, pieces=tuple(pieces))
