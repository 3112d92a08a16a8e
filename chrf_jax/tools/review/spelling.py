"""Reads a user's table as its file spells it, so that it can be written again cell for cell."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from chrf_jax.utils import sheets, tables, text_encoding, user_tables
from chrf_jax.utils.user_tables import Table

LINE_END = re.compile(r"\r\n|\r|\n")


class Spelt(NamedTuple):
    rows: dict[int, list[str]]  # by line, with the titles and the empty rows
    header_line: int
    headings: list[str]  # of all columns, even those that the reader passes over
    separator: str = ","
    line_end: str = "\n"


def of_table(table: Table) -> Spelt:
    """A text file's cells keep their spaces and quotation marks. Other files become CSV."""
    suffix = table.file.suffix.lower()
    if suffix == ".xlsx":
        grids = sheets.of_workbook(table.file)
        filled = (grid for grid in grids.values() if any(any(cells) for _, cells in grid))
        return _as_csv(grids.get(table.sheet) or next(filled), table.header_line)
    if suffix == ".jsonl" or not table.header_line:  # the header is not a line of the file
        return _as_csv([(0, list(table.titles)), *table.rows], 0)
    text = text_encoding.read_text(table.file)
    parsed = user_tables.parsed(table.file, user_tables.SEPARATORS)
    headings = list(map(user_tables.heading, dict(parsed.rows)[table.header_line]))
    rows = dict(_split(text, parsed.separator, parsed.plain))
    line_end = LINE_END.search(text)
    assert line_end, "a table has a header and a row"
    return Spelt(rows, table.header_line, headings, parsed.separator, line_end[0])


def cell(text: str, separator: str = ",") -> str:
    """Spells a new cell, so that it stays one cell and is no formula."""
    spelt = tables.as_csv([[text]], numbers=True).removesuffix("\n") if text else ""
    return f'"{spelt}"' if separator in spelt and not spelt.startswith('"') else spelt


def _as_csv(grid: Sequence[user_tables.Line], header_line: int) -> Spelt:
    headings = list(map(user_tables.heading, dict(grid)[header_line]))
    return Spelt({line: list(map(cell, cells)) for line, cells in grid}, header_line, headings)


def _split(text: str, separator: str, plain: bool) -> Iterator[user_tables.Line]:
    """Cuts the text where `csv.reader` does, and numbers the rows by their first lines."""
    quotation = "" if plain else '(?: *"(?:[^"]|"")*")?'
    between = re.escape(separator)
    pattern = rf"({quotation}[^{between}\r\n]*)({between}|{LINE_END.pattern})"
    ended = text if text.endswith(("\r", "\n")) else f"{text}\n"
    line = 1
    cells = []
    for spelt, end in re.findall(pattern, ended):
        cells.append(spelt)
        if end != separator:
            yield line, cells
            line += 1 + len(LINE_END.findall(separator.join(cells)))
            cells = []
