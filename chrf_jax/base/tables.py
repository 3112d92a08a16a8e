"""Tables as people save them, and as we print them."""

import csv
import dataclasses
import io
import itertools
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NoReturn

from etils import epath

from chrf_jax.base import files
from chrf_jax.base.errors import UserError, some

Rows = Iterable[Sequence[object]]
Line = tuple[int, list[str]]  # its number, and its cells

SUFFIXES = ".csv", ".tsv"
MAX_BYTES = 2**28
SAMPLE_ROWS = 200  # enough to tell the separator, and what a column holds
END = "end"  # a row that we add, to see whether an open quotation swallows it

# A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
FORMULA = r"'*[=+\-@\t\r]"


def heading(text: str) -> str:
    return " ".join(text.lower().split())


@dataclasses.dataclass(frozen=True)
class Table:
    """A user's table, whose columns are asked for by heading."""

    file: epath.Path
    header_line: int
    header: list[str]
    rows: list[Line]

    @classmethod
    def read(cls, file: epath.Path, separators: str = ",;\t") -> "Table":
        (line, header), *rows = read(file, separators)
        # Tables that were joined repeat their header.
        rows = [row for row in rows if row[1] != header or len(header) == 1]
        if not header[0] and all(cells[0].isdigit() for _, cells in rows):  # pandas and R do this
            header, rows = header[1:], [(line, cells[1:]) for line, cells in rows]
        table = cls(file, line, list(map(heading, header)), rows)
        if not header[-1]:  # a stray separator shifts cells, whichever columns are asked for
            table._refuse_unheaded(-1)
        return table

    def place(self, line: int) -> str:
        return f"{self.file}, line {line}"

    def column(self, name: str) -> list[str]:
        index = self._index(name)
        return [cells[index] for _, cells in self.rows]

    def select(self, names: Sequence[str]) -> Iterator[Line]:
        indices = list(map(self._index, names))
        return ((line, [cells[index] for index in indices]) for line, cells in self.rows)

    def _index(self, name: str) -> int:
        if name not in self.header:
            raise UserError(
                f"{self.place(self.header_line)}: there is no column '{name}'. "
                f"Choose from {some(self.header, 40)}."
            )
        index = self.header.index(name)
        if not name:
            self._refuse_unheaded(index)
        if self.header.count(name) > 1:
            raise UserError(
                f"{self.place(self.header_line)}: each column needs a name of its own, "
                f"but '{name}' is there twice."
            )
        return index

    def _refuse_unheaded(self, index: int) -> NoReturn:
        line = next(line for line, cells in self.rows if cells[index])
        raise UserError(
            f"{self.place(line)}: a cell has no heading in line {self.header_line}.\n"
            "Name its column, quote a cell that holds the separator, or remove a title."
        )


def read(path: epath.Path, separators: str = ",;\t") -> list[Line]:
    """Gives the header and the rows, each with its line number, all equally long.

    One of `separators` stands between the cells. Empty rows and columns are passed over,
    and so are titles: leading rows with a single cell, in a table that has more.
    """
    if path.exists() and path.stat().length > MAX_BYTES:
        raise UserError(
            f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB. Remove unused columns."
        )
    text = files.read_text(path)
    if named := re.match(r"sep=(.)(?=[\r\n])", text):  # as Excel names it
        text, separators = text[named.end() :], named[1]
    source = io.StringIO(f"{text}\n{END}", newline="")

    def rows_split(separator: str) -> int:
        sample = itertools.islice(_rows(path, source, separator), SAMPLE_ROWS)
        return sum(_filled(cells) > 1 for _, cells in sample)

    *rows, (line, last) = _rows(path, source, max(separators, key=rows_split))
    if last != [END]:
        raise UserError(f"{path}, line {line}: a quotation mark is left open. Close or remove it.")
    if not rows:
        raise UserError(f"{path} is empty.")
    rows = rows[next((i for i, (_, cells) in enumerate(rows) if _filled(cells) > 1), 0) :]
    columns = sorted({column for _, cells in rows for column, cell in enumerate(cells) if cell})
    return [(line, [cells[c] if c < len(cells) else "" for c in columns]) for line, cells in rows]


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _rows(path: epath.Path, source: io.StringIO, separator: str) -> Iterator[Line]:
    source.seek(0)
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            if any(cells := [_text(cell.strip()) for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}. Is a quotation mark left open?") from None


def _text(cell: str) -> str:
    # Interned, since most cells of a long table repeat.
    return sys.intern(cell[1:] if cell[:1] == "'" and re.match(FORMULA, cell) else cell)


def as_csv(rows: Rows) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and re.match(FORMULA, cell) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()


def as_markdown(rows: Rows) -> str:
    """The first row is the header. Columns are padded, so that it also reads in a terminal."""
    rows = list(rows)
    return "".join(markdown_lines(rows, rows))


def markdown_lines(rows: Rows, room_for: Rows) -> Iterator[str]:
    """A table whose rows are still to come, with columns wide enough for those of `room_for`."""
    texts = (list(map(_markdown_text, row)) for row in rows)
    header = next(texts)
    columns = zip(header, *(map(_markdown_text, row) for row in room_for), strict=True)
    widths = [max(3, *map(len, column)) for column in columns]
    for row in itertools.chain([header, ["-" * width for width in widths]], texts):
        yield f"| {' | '.join(map(str.ljust, row, widths))} |\n"


def _markdown_text(cell: object) -> str:
    return re.sub(r"([|<*`\\]|\](?=\())", r"\\\1", " ".join(str(cell).split()))
