"""Writes a table as an Excel workbook, in which a user's text stays text."""

import io
import re
from collections.abc import Sequence
from typing import Any

MAX_ROWS = 2**20 - 1  # below a sheet's header
NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# Only what a spreadsheet shows just as it is spelt, so not `007`, `1.10` or a long serial number.
PLAIN_NUMBER = re.compile(r"(?!-0$)(?=.{1,11}$)-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?")


def as_xlsx(name: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> bytes:
    """Rows that do not fit a sheet go on in the next."""
    import openpyxl  # slow to import
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter

    def cell(sheet: Any, value: object) -> object:
        if not isinstance(value, str):
            return value
        if not value:
            return None
        if PLAIN_NUMBER.fullmatch(value):
            return float(value)
        text = WriteOnlyCell(sheet, NOT_IN_XML.sub(lambda match: ascii(match[0])[1:-1], value))
        text.data_type = "s"  # or `=1+1` would be a formula
        return text

    book = openpyxl.Workbook(write_only=True)
    for start in range(0, max(len(rows), 1), MAX_ROWS):
        sheet = book.create_sheet(name)
        sheet.freeze_panes = "A2"
        for number, column in enumerate(zip(header, *rows[:100], strict=True), 1):
            width = max(len(str(value)) for value in column)
            sheet.column_dimensions[get_column_letter(number)].width = min(width + 2, 60)
        for row in header, *rows[start : start + MAX_ROWS]:
            sheet.append([cell(sheet, value) for value in row])
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()
