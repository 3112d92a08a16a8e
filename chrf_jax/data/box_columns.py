"""Finds the columns of a table that give a box, and reads them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from chrf_jax.data import given_boxes, locating
from chrf_jax.data.given_boxes import GivenBox
from chrf_jax.data.options import Options, headings
from chrf_jax.utils import boxes
from chrf_jax.utils.boxes import WHOLE, Box
from chrf_jax.utils.errors import UserError, some
from chrf_jax.utils.taxonomy import Names
from chrf_jax.utils.user_tables import Table

# Headings are matched without their spaces and signs, and may start with one of these.
PREFIX = "(bbox|box|bndbox|boundingbox)"
LEFT = "left xmin minx x1 x0 x"
TOP = "top ymin miny y1 y0 y"
SIDES = "w width", "h height"
# In the order in which they are tried, since beside corners a `width` is the photo's.
FORMS = [
    ("corners", LEFT, TOP, "right xmax maxx x2", "bottom ymax maxy y2"),
    ("corners", "x0", "y0", "x1", "y1"),
    ("sides", LEFT, TOP, *SIDES),
    ("centre", "cx xcenter xcentre centerx centrex", "cy ycenter ycentre centery centrey", *SIDES),
]
LIKE_A_BOX = re.compile(r"bbox.*|box(left|x\d?)|xmin")
MISSING = "", "na", "nan", "n/a", "null", "none", "[]"
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


class BoxColumns(NamedTuple):
    names: Names = ()  # four, or one that holds four numbers
    form: str = "sides"


def find(table: Table, options: Options) -> BoxColumns:
    """Gives the columns that `data.boxes` names or that are headed as a box's, or none."""
    if not options.reads_boxes_in(table.file):
        return BoxColumns()
    named = () if options.box_file else headings(options.settings.boxes)
    must_have_them = options.strict and table.header_line  # a reader's own table has no such line
    if not named or not (must_have_them or set(named) <= set(table.header)):
        taken = {*options.levels, *options.group}
        free = [name for name in table.header if name not in taken]
        return _by_headings(free) or _holding_four(table, free)
    if len(named) not in (1, 4) or not set(named) <= set(table.header):
        raise UserError(
            "The boxes must be a .json file, a table, `none`, or the columns of the left, top, "
            f"width and height, but are '{options.settings.boxes}'.\n"
            f"The columns of {table} are {some(table.header, 40)}."
        )
    return _by_headings(named) or BoxColumns(named)


def _key(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading)


def _by_headings(header: Sequence[str]) -> BoxColumns | None:
    for prefix in PREFIX, "":
        for form, *sides in FORMS:
            patterns = [[prefix + word for word in side.split()] for side in sides]
            found = [_first(header, each) for each in patterns]
            if all(found):
                return BoxColumns(tuple(found), form)
    return None


def _first(header: Sequence[str], patterns: Sequence[str]) -> str:
    fitting = (name for each in patterns for name in header if re.fullmatch(each, _key(name)))
    return next(fitting, "")


def _holding_four(table: Table, header: Sequence[str]) -> BoxColumns:
    """Goes by the cells too, since a column `box` may number nest boxes."""
    for name in header:
        if re.fullmatch(PREFIX, _key(name)):
            filled = [cell for cell in table.column(name) if cell.lower() not in MISSING]
            if any(len(_pieces(cell)) == 4 for cell in locating.sample(filled)):
                return BoxColumns((name,))
    return BoxColumns()


def _pieces(cell: str) -> list[str]:
    """Splits at commas only if nothing else parts the numbers, as they may be decimal commas."""
    text = cell.replace('"', "").strip("[]() ")
    return re.split(r",?\s+|\s*;\s*" if re.search(r"[\s;]", text) else ",", text)


def read(table: Table, options: Options) -> list[GivenBox | None]:
    """Gives each row's box. A row without one, or with the whole photo's, gets None."""
    columns = find(table, options)
    if not columns.names:
        return [None] * len(table.rows)
    given = []
    with given_boxes.offering_no_boxes(options):
        for line, cells in table.select(columns.names):
            box = _box(cells, columns.form, table.place(line))
            given.append(GivenBox(box, table.place(line)) if box and box != WHOLE else None)
        return given_boxes.with_units(given, may_be_percent=True)


def _box(cells: Sequence[str], form: str, place: str) -> Box | None:
    if all(cell.lower() in MISSING for cell in cells):
        return None
    texts = _pieces(cells[0]) if len(cells) == 1 else cells
    x, y, third, fourth = boxes.of_numbers([_number(text, place) for text in texts], place)
    if form == "corners":
        return Box(x, y, third - x, fourth - y)
    if form == "centre":
        return Box(x - third / 2, y - fourth / 2, third, fourth)
    return Box(x, y, third, fourth)


def _number(text: str, place: str) -> float:
    digits = text.removesuffix("%").removesuffix("px").strip()
    if not NUMBER.fullmatch(digits):
        raise UserError(
            f"{place}: the box has '{text}' in place of a number. Give all four, or none."
        )
    if THOUSANDS.fullmatch(digits):
        raise UserError(
            f"{place}: the box's {text} is unclear. Write it as {digits.replace(',', '')} or as "
            f"{digits.replace(',', '.')}."
        )
    number = float(digits.replace(",", "."))
    return number / 100 if text.endswith("%") else number


def remarks(table: Table, options: Options) -> list[str]:
    """Warns of columns that look like a box's, but do not make one."""
    alike = [name for name in table.header if LIKE_A_BOX.fullmatch(_key(name))]
    if not alike or not options.reads_boxes_in(table.file) or find(table, options).names:
        return []
    return [
        f"{table} has no whole box in {some(alike)}, so each row stands for its whole photo. "
        f"Name a box's columns as in {options.flag('boxes', 'LEFT,TOP,WIDTH,HEIGHT')}"
    ]
