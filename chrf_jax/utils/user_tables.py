"""Reads tables as people save them: with any separator, titles, gaps and several sheets."""

import contextlib
import csv
import dataclasses
import itertools
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, NoReturn

from etils import epath

from chrf_jax.utils import sheets, text_encoding
from chrf_jax.utils.errors import UserError, some
from chrf_jax.utils.tables import FORMULA

Line = tuple[int, list[str]]  # its number, and its cells

TEXT_SUFFIXES = ".csv", ".tsv"
SUFFIXES = *TEXT_SUFFIXES, ".xlsx", ".jsonl"
SEPARATORS = "\t;,"  # a comma is the likeliest to be text, so it loses a tie
NO_SEPARATOR = "\x1f"  # for a single column, in which the odd comma is text
FENCE = re.compile(r"```\w*")  # around a table that was copied from Markdown
MAX_BYTES = 2**28
TITLE_ROWS = 12
SAMPLE_ROWS = 200  # enough to tell the separator, and what a column holds
LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)")
END = "end"  # a row that we add, to see whether an open quotation swallows it


def heading(text: str) -> str:
    return " ".join(text.lower().split())


@dataclasses.dataclass(frozen=True)
class Table:
    """A user's table, whose columns are asked for by heading."""

    file: epath.Path
    header_line: int
    header: list[str]
    rows: list[Line]
    titles: Sequence[str] = ()  # the headings in their own letter case
    sheet: str = ""  # in a workbook that has several

    @classmethod
    def read(cls, file: epath.Path, separators: str = SEPARATORS, sheet: str = "") -> "Table":
        """Reads a table. Of a workbook, it takes that sheet, or the only one that is a table."""
        found = cls.all_in(file, separators)
        named = [table for table in found if heading(table.sheet) == sheet]
        found = named or [table for table in found if len(table.header) > 1] or found
        if len(found) > 1:
            raise UserError(
                f"{file} has several tables: {some(table.sheet for table in found)}.\n"
                + (f"Name the sheet to be read '{sheet}'." if sheet else "Keep one sheet.")
            )
        return found[0].checked()

    @classmethod
    def all_in(cls, file: epath.Path, separators: str = SEPARATORS) -> list["Table"]:
        """Reads the file's table, or one for each sheet that is not empty."""
        if file.suffix.lower() not in (".xlsx", ".jsonl"):
            return [cls.of(file, read(file, separators))]
        _check_size(file)
        if file.suffix.lower() == ".jsonl":
            return [cls.of(file, _squared(file, sheets.of_json_lines(file)))]
        grids = {}
        for name, rows in sheets.of_workbook(file).items():
            if any(any(cells) for _, cells in rows):
                grids[name] = rows
        if len(grids) < 2:
            return [cls.of(file, _squared(file, next(iter(grids.values()), [])))]
        # A sheet of notes need not be a sound table, so each is checked when it is used.
        return [cls._unchecked(file, _squared(file, rows), name) for name, rows in grids.items()]

    @classmethod
    def of(cls, file: epath.Path, lines: list[Line]) -> "Table":
        return cls._unchecked(file, lines).checked()

    @classmethod
    def of_dicts(cls, file: epath.Path, rows: Iterable[tuple[int, Mapping[str, str]]]) -> "Table":
        """Makes a table from rows as `dicts` gives them. A heading that none fills is left out."""
        header: dict[str, None] = {}
        lines = []
        for line, row in rows:
            header.update((name, None) for name in row if row[name] and name not in header)
            lines.append((line, [row.get(name, "") for name in header]))
        for _, cells in lines:
            cells += [""] * (len(header) - len(cells))
        return cls(file, 0, list(header), lines, list(header))

    @classmethod
    def _unchecked(cls, file: epath.Path, lines: list[Line], sheet: str = "") -> "Table":
        (line, header), *rows = lines
        # Tables that were joined repeat their header.
        rows = [row for row in rows if row[1] != header or len(header) == 1]
        if not header[0] and all(cells[0].isdigit() for _, cells in rows):  # pandas and R do this
            header = header[1:]
            rows = [(line, cells[1:]) for line, cells in rows]
        return cls(file, line, list(map(heading, header)), rows, header, sheet)

    def checked(self) -> "Table":
        if not self.header[-1]:  # a stray separator shifts cells, whichever columns are asked for
            self._refuse_unheaded(-1)
        return self

    def __str__(self) -> str:
        return f"{self.file}, sheet {self.sheet}" if self.sheet else str(self.file)

    def place(self, line: int) -> str:
        return f"{self}, line {line}" if line else str(self)

    def dicts(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Yields each row's line, and its filled cells by heading."""
        for line, cells in self.rows:
            yield line, {name: cell for name, cell in zip(self.header, cells, strict=True) if cell}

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


def read(path: epath.Path, separators: str = SEPARATORS, quoted: bool = True) -> list[Line]:
    """Gives the header and the rows, each with its line number, all equally long.

    Empty rows and columns are passed over, and so are titles.
    """
    return _squared(path, lines(path, separators, quoted))


def grid(path: epath.Path) -> list[Line]:
    """Reads the rows of a table that need not have a header."""
    if path.suffix.lower() not in (".xlsx", ".jsonl"):
        return lines(path, SEPARATORS)
    table = Table.read(path)
    return [(table.header_line, list(table.titles)), *table.rows]


def lines(path: epath.Path, separators: str, quoted: bool = True, encoding: str = "") -> list[Line]:
    return parsed(path, separators, quoted, encoding).rows


class Parsed(NamedTuple):
    rows: list[Line]
    separator: str
    plain: bool  # if so, a quotation mark holds no separator and no line's end


def parsed(path: epath.Path, separators: str, quoted: bool = True, encoding: str = "") -> Parsed:
    """Reads the rows that are not empty. One of `separators` stands between the cells.

    Unless `quoted`, no quotation reaches over a tab or a line's end.
    """
    _check_size(path)
    text = text_encoding.read_text(path, encoding)
    named = re.match(r"sep=(.)(?=[\r\n])", text)  # as Excel names it
    if named:
        text = text[named.end() :]
        separators = named[1]
    plain_tabs = '"' in text and "\t" in text and (not quoted or _tabs_line_up(text))
    text += f"\n{END}\n"

    def split(separator: str) -> Iterator[Line]:
        return _rows(path, text, separator, plain=plain_tabs and separator == "\t")

    fitness = {separator: _fitness(split(separator)) for separator in separators}
    separator = max(separators, key=fitness.__getitem__)
    mostly_split, *_ = fitness[separator]
    _, first_cells = next(split(separator))
    is_one_column = not mostly_split and len(first_cells) == 1
    *rows, (line, last) = split(NO_SEPARATOR if is_one_column else separator)
    if last != [END]:
        raise UserError(f"{path}, line {line}: a quotation mark is left open. Close or remove it.")
    return Parsed(rows, separator, plain_tabs and separator == "\t")


def _fitness(rows: Iterator[Line]) -> tuple[bool, bool, int, int]:
    """A separator must split the header: the first row that is split, as is the next.

    Decimal commas split only later rows. A comma in a title splits too few.
    """
    sample = []
    with contextlib.suppress(UserError):  # which the chosen separator raises again
        for line, cells in itertools.islice(rows, SAMPLE_ROWS):
            if cells != [END]:
                sample.append((line, cells))
    for index, (line, header) in enumerate(sample):
        below = [len(cells) for _, cells in sample[index + 1 :]]
        if _filled(header) > 1 and below[:1] != [1]:
            mostly_split = 2 * below.count(1) <= len(below)
            mostly_fit = 2 * sum(width > len(header) for width in below) <= len(below)
            return mostly_split, mostly_fit, -line, below.count(len(header))
    return False, False, -sys.maxsize, sum(len(cells) > 1 for _, cells in sample)


def _check_size(path: epath.Path) -> None:
    if path.exists() and path.stat().length > MAX_BYTES:
        raise UserError(
            f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB. Remove unused columns."
        )


def _tabs_line_up(text: str) -> bool:
    """Then each line is a whole row, and a lone quotation mark is text, as GBIF writes it."""
    counts = (line.count("\t") for line in re.split(r"[\r\n]+", text) if line.strip())
    return len(set(itertools.dropwhile(lambda count: not count, counts))) == 1


def _squared(path: epath.Path, rows: list[Line]) -> list[Line]:
    """Drops titles, and empty rows and columns, and makes all rows equally long."""
    rows = [row for row in rows if any(row[1])]
    if not rows:
        raise UserError(f"{path} is empty.")
    rows = rows[_title_rows(rows) :]
    _, header = rows[0]
    if all(header) and all(len(cells) == len(header) for _, cells in rows):
        return rows
    filled: set[int] = set()
    for _, cells in rows:
        filled.update(column for column, cell in enumerate(cells) if cell)
    columns = sorted(filled)
    for _, cells in rows:  # in place, since a table can be large
        cells[:] = [cells[column] if column < len(cells) else "" for column in columns]
    return rows


def _title_rows(rows: list[Line]) -> int:
    """Titles have one cell in a table that has more, or are narrower and end in an empty row."""
    widths = [_filled(cells) for _, cells in rows]
    for i in range(1, min(len(rows) - 1, TITLE_ROWS)):
        set_off = rows[i][0] > rows[i - 1][0] + 1
        if set_off and 1 < max(widths[:i]) < widths[i + 1] and widths[i] == max(widths):
            return i
    return next((i for i, width in enumerate(widths) if width > 1), 0)


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _rows(path: epath.Path, text: str, separator: str, plain: bool) -> Iterator[Line]:
    reader = csv.reader(
        (line[0] for line in LINE.finditer(text)),
        delimiter=separator,
        skipinitialspace=True,
        quoting=csv.QUOTE_NONE if plain else csv.QUOTE_MINIMAL,
    )
    line = 1
    try:
        for row in reader:
            unquoted = map(_unquoted, row) if plain else row
            cells = list(map(_text, unquoted))
            if any(cells) and not FENCE.fullmatch(cells[0]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}. Is a quotation mark left open?") from None


def _unquoted(cell: str) -> str:
    closed = cell[:1] == '"' and cell.count('"') % 2 == 0
    return next(csv.reader([cell], delimiter="\t"))[0] if closed else cell


def _text(cell: str) -> str:
    """Trims a cell, and drops the apostrophe that guards a formula."""
    cell = cell.strip()
    if cell[:1] == "'" and re.match(FORMULA, cell):
        cell = cell[1:]
    return sys.intern(cell)  # most cells of a long table repeat
