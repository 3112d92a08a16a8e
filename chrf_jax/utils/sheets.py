"""Reads the cells of a workbook, or of a file of JSON Lines, as text."""

import io
import json
import re
import zipfile
from typing import Any

from etils import epath

from chrf_jax.utils.errors import UserError
from chrf_jax.utils.text_encoding import read_text

Grid = list[tuple[int, list[str]]]  # each row's number and cells

MAX_UNPACKED_BYTES = 2**30
MAX_CELLS = 50_000_000


def text(value: object) -> str:
    """Gives a cell as it was typed: a workbook holds 7 as 7.0, and pandas writes a gap as NaN."""
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def of_workbook(file: epath.Path) -> dict[str, Grid]:
    """Reads each visible sheet, by name."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    try:
        content = file.read_bytes()
        _check_size(file, content)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        shown = [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible
        ]
        return {name: _grid(book.get_sheet_by_name(name)) for name in shown}
    except (UserError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException:  # a panic in the Rust reader is no `Exception`
        raise UserError(
            f"{file} is damaged, has a password, or is no workbook. Save it as CSV UTF-8."
        ) from None


def _check_size(file: epath.Path, content: bytes) -> None:
    """The reader makes room for every cell up to the farthest, and aborts if there is none."""

    def area(sheet: bytes) -> int:
        cells = re.findall(rb'<c r="([A-Z]+)(\d+)"[^>/]*>', sheet)
        letters = {column for column, _ in cells}
        width = max(map(_column_number, letters), default=0)
        return width * max((int(row) for _, row in cells), default=0)

    with zipfile.ZipFile(io.BytesIO(content)) as zipped:
        sheets = (zipped.read(name) for name in zipped.namelist() if "worksheets/" in name)
        size = sum(member.file_size for member in zipped.infolist())
        if size > MAX_UNPACKED_BYTES or any(area(sheet) > MAX_CELLS for sheet in sheets):
            raise UserError(
                f"{file} is over the limit of {MAX_CELLS:,} cells a sheet, or of 1 GiB unpacked.\n"
                "Remove unused columns, and stray cells far from the table."
            )


def _column_number(letters: bytes) -> int:
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number


def _grid(sheet: Any) -> Grid:
    rows = [list(map(text, row)) for row in sheet.to_python(skip_empty_area=False)]
    # Filled downwards only, so that a merged title stays one cell.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = rows[top][left]
    return list(enumerate(rows, 1))


def of_json_lines(file: epath.Path) -> Grid:
    """Reads JSON Lines with the keys as the header. Objects, such as boxes, are passed over."""
    rows = {}
    for number, line in enumerate(read_text(file).split("\n"), 1):
        try:
            if line.strip():
                rows[number] = {key: _plain(value) for key, value in json.loads(line).items()}
                # JSON can spell half a surrogate pair, which is no text, and fails here.
                "".join([*rows[number], *rows[number].values()]).encode()
        except (ValueError, AttributeError, RecursionError):
            raise UserError(f"{file}, line {number}: not a JSON object. Mend it.") from None
    keys = list(dict.fromkeys(key for row in rows.values() for key in row if row[key]))
    grid = [(1, keys)]
    for number, row in rows.items():
        grid.append((number, [row.get(key, "") for key in keys]))
    return grid


def _plain(value: object) -> str:
    """A list of one name is that name. A longer one stays JSON, which is never a name."""
    if not isinstance(value, list):
        return "" if isinstance(value, dict) else text(value)
    items = [text(item) for item in value if not isinstance(item, dict | list)]
    if any(isinstance(item, str) for item in value):  # the numbers of a box may repeat
        items = list(dict.fromkeys(items))
    return json.dumps(items) if len(items) > 1 else "".join(items)
