"""Tables with a row a photo: its path, its names, and perhaps its split, group and box."""

import dataclasses
import json
import re
from collections.abc import Sequence

from etils import epath

from chrf_jax.data import box_columns, listing, taxa
from chrf_jax.data.layouts import columns, label_files, levels
from chrf_jax.data.locating import Finder
from chrf_jax.data.options import Options
from chrf_jax.data.rows import Labels, Rows, filters_of
from chrf_jax.utils import text_encoding
from chrf_jax.utils.errors import UserError, some
from chrf_jax.utils.user_tables import Table

PATH_AND_CLASS = re.compile(r"(.+?)((?:\s+-?\d+)+|\s+[^\s,;]+)")
TYPES = re.compile(r"\[\w\]")  # EcoTaxa's second row says `[t]` for text


def all_in(file: epath.Path) -> list[Table]:
    """Reads each sheet of a file, or a list with lines of `path number`."""
    listed = _path_list(file) if file.suffix.lower() == ".txt" else None
    return [listed] if listed else list(map(_without_types, Table.all_in(file)))


def _path_list(file: epath.Path) -> Table | None:
    """Gives a list with lines of `path number` the header that it lacks. Other text gives None."""
    rows = {}  # by line
    strays = []
    for number, line in enumerate(text_encoding.read_text(file).splitlines(), 1):
        match = PATH_AND_CLASS.fullmatch(line.strip())
        if match:
            rows[number] = [match[1], *match[2].split()]
        elif line.strip():
            strays.append(number)
    if not rows or (strays and strays[0] < min(rows)):
        return None
    starts_with_photo = listing.is_photo(rows[min(rows)][0])
    all_numbered = not strays and all(cells[1].isdigit() for cells in rows.values())
    if not starts_with_photo and not all_numbered:
        return None
    if strays:
        raise UserError(f"{file}, line {strays[0]}: not a photo's path and its class's number.")
    width = max(map(len, rows.values()))
    header = ["path", "label"]
    if width > 2:
        header[1:] = [f"number{column}" for column in range(1, width)]
    dicts = ((number, dict(zip(header, cells, strict=False))) for number, cells in rows.items())
    return Table.of_dicts(file, dicts)


def _without_types(table: Table) -> Table:
    if table.rows and all(map(TYPES.fullmatch, table.rows[0][1])):
        return dataclasses.replace(table, rows=table.rows[1:])
    return table


def read(tables: Sequence[Table], finder: Finder, options: Options) -> Labels:
    """Reads one table, one for each split, or one for each folder."""
    splits = label_files.splits_of(
        [(table.file, table.sheet) for table in tables], finder.top, options
    )
    listed = sorted(zip(tables, splits, strict=True), key=lambda pair: pair[1] != "train")
    first = listed[0][0]
    if len(tables) > 1:
        # One folder's table may show only one class, so all that are alike choose the levels.
        alike = [row for table in tables if table.header == first.header for row in table.rows]
        found = rows_of(dataclasses.replace(first, rows=alike), "train", finder, options)
        if set(found.levels) <= set(first.header):
            options = options._replace(levels=found.levels, group=found.group)
    parts = []
    remarks = []
    for table, split in listed:
        lacks_levels = not set(options.levels) & set(table.header) and bool(options.levels)
        if set(table.header) < set(first.header) and (lacks_levels or len(table.header) == 1):
            remarks.append(f"Leaving out the photos of {table}, which gives them no names.")
            continue
        parts.append(rows_of(table, split, finder, options))
        if parts[-1].levels != parts[0].levels:
            raise UserError(
                f"{table} has the levels {some(parts[-1].levels)}, but {first} has "
                f"{some(parts[0].levels)}. Give both the same columns."
            )
    layout = "a table of photos" if len(tables) == 1 else "tables of photos"
    return Labels(layout, list(dict.fromkeys(table.file for table in tables)), parts, remarks)


def rows_of(table: Table, split: str, finder: Finder, options: Options) -> Rows:
    """Finds what a table's columns hold. `split` is the photos' if no column tells."""
    check_rows(table.checked())
    image = columns.image(table, finder, options)
    group = columns.group(table, options)
    if len(group) == 1 and group[0] in options.levels:
        raise UserError(f"'{group[0]}' is data.group_column, so take it out of data.level_columns.")
    # The column that names a photo's folder may give its class or its split too.
    box = box_columns.find(table, options).names
    free = [name for name in table.header if name not in (image[-1], *group, *box)]
    hot = levels.one_hot(table, free)
    is_one_hot = hot and all(len(ones) < 2 for ones in hot)
    taken: list[str] = []
    splits: list[str] = []
    if not is_one_hot:  # among such columns, `train` is a class
        taken, splits = columns.splits(table, free, options.levels)
    free = [name for name in free if name not in taken]
    chosen = _without_left_out(table, options)  # only these rows tell the levels
    kinds = levels.kinds(chosen, free)
    roles = {name: f"not used ({kind})" for name, kind in kinds.items()}
    roles |= dict.fromkeys(taken, "split") | {image[-1]: "photo"}
    splits = splits or [split] * len(table.rows)

    given = [name for name in options.levels if name in table.header]
    others = (levels.NOTES, levels.UNIQUE, levels.DATES, levels.CODES)
    binary = given or [name for name in kinds if kinds[name] not in others]
    hot = levels.one_hot(table, binary)
    if hot and (not given or all(len(ones) < 2 for ones in hot)):
        roles |= dict.fromkeys(binary, "a class, where it is 1")
        return Rows(_with_label(table, hot), image, ("label",), group, splits, roles)
    if options.levels and options.strict:
        found = options.levels
    elif options.levels and options.levels[-1] in given:
        found = tuple(given)
    else:
        found = levels.chosen(chosen, kinds, options)
    if not group and options.settings.split_by == "content" and set(found) <= set(table.header):
        group = levels.sightings(chosen, kinds, found)
    return Rows(table, image, found, group, splits, roles)


def _without_left_out(table: Table, options: Options) -> Table:
    filters = [fits for _, fits in filters_of(table, options)]
    if not filters:
        return table
    kept = [row for row, *fits in zip(table.rows, *filters, strict=True) if all(fits)]
    return dataclasses.replace(table, rows=kept or table.rows)


def _with_label(table: Table, hot: list[list[str]]) -> Table:
    rows = []
    for (line, cells), ones in zip(table.rows, hot, strict=True):
        # Roboflow has a column for the photos that have no class.
        named = [title for title in ones if title != "Unlabeled"]
        named = [title for title in named if title.lower() not in taxa.NOTHING_THERE] or named
        rows.append((line, [*cells, json.dumps(named) if len(named) > 1 else "".join(named)]))
    header = ["label_" if name == "label" else name for name in table.header]
    return dataclasses.replace(table, header=[*header, "label"], rows=rows)


def check_rows(table: Table) -> None:
    if any(map(listing.is_photo, table.header)):
        raise UserError(
            f"{table.place(table.header_line)} names a photo. Put a header above it, "
            "such as: path,family,species"
        )
    if not table.rows:
        raise UserError(f"{table} has a header but no photos.")
    for line, cells in table.rows:
        for cell in cells:
            if "\n" not in cell:
                continue
            pieces = re.split(r"[,;\t\r\n]", cell)
            if len(pieces) > len(cells) and any(map(listing.is_photo, pieces)):
                raise UserError(
                    f"{table.place(line)}: a quotation mark is left open, and swallows the next "
                    "rows. Close or remove it."
                )
