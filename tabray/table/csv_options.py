"""What the user says about how a table is written."""

import re
from dataclasses import dataclass

import pandas as pd

from tabray.errors import InputError
from tabray.table.dialect import DELIMITERS, Dialect


@dataclass(frozen=True)
class CsvOptions:
    delimiter: str | None = None
    skip_rows: int | None = None  # lines above the header
    header: bool | None = None  # None: there is one, unless `names` are given
    names: tuple[str, ...] = ()
    decimal: str | None = None
    date_format: str | None = None
    encoding: str | None = None
    quote: str | None = None  # a character, or "none"
    escape: str | None = None
    null: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        elif self.delimiter is not None and len(self.delimiter.strip()) == 1:
            object.__setattr__(self, "delimiter", self.delimiter.strip())
        if (mark := self.delimiter) is not None and (
            len(mark) != 1 or not mark.isascii() or mark in '"\r\n'
        ):
            raise InputError(f'--delimiter is "{mark}". Give one ASCII character, or "tab".')
        for flag, mark in (("--quote", self.quote), ("--escape", self.escape)):
            if mark not in (None, "", "none") and not re.fullmatch(r"[!-~]", mark or ""):
                raise InputError(f'{flag} is "{mark}". Give one ASCII character, or "none".')
            if mark and mark in (self.delimiter or DELIMITERS):
                raise InputError(f'{flag} is "{mark}", which separates cells. Give another.')
        if self.decimal not in (None, ".", ","):
            raise InputError(f'--decimal is "{self.decimal}". Use "." or ",".')
        if (self.skip_rows or 0) < 0:
            raise InputError(f"--skip-rows is {self.skip_rows}. Give a number of lines, from 0.")
        try:
            "x".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(
                f'--encoding "{self.encoding}" is unknown. Try cp1252, latin-1 or utf-16.'
            ) from None
        if self.date_format is not None:
            try:
                for one in set(self.date_format.split("|")) - {"%s"}:
                    pd.to_datetime(["x"], format=one, errors="coerce")
                    one.index("%")
            except Exception:  # pandas raises ValueError or re.error
                raise InputError(
                    f'--date-format "{self.date_format}" is not a strptime format, like %d/%m/%Y.'
                ) from None

    def laid_over(self, found: Dialect) -> Dialect:
        """--quote and --escape win over what was found."""
        marks = {"quote": self.quote, "escape": self.escape}
        quote, escape = (
            getattr(found, key) if mark is None else None if mark in ("", "none") else mark
            for key, mark in marks.items()
        )
        return Dialect(found.delimiter, quote, None if escape == quote else escape)
