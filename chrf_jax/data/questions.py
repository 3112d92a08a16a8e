"""What `chrf predict` is asked about: photos, folders or a table, and a list of names."""

import pathlib
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from chrf_jax.base import files, tables
from chrf_jax.base.errors import UserError
from chrf_jax.base.taxonomy import Taxonomy, plain, tidy
from chrf_jax.data import downloads, given, placeholders
from chrf_jax.data.layouts import locating, table
from chrf_jax.data.layouts.labels import Entry, Photo
from chrf_jax.data.options import Options


class Question(NamedTuple):
    """One answer is given for all its photos."""

    paths: list[str]
    cells: list[str]  # the user's own columns


class Questions(NamedTuple):
    titles: list[str]  # of those columns
    asked: list[Question]
    from_table: bool = False
    group_column: int | None = None


def read(named: Sequence[str], image_column: str | None, group_column: str | None) -> Questions:
    if not any(map(_is_table, named)):
        if image_column or group_column:
            raise UserError("--group_column and --image_column need a table of photos.")
        paths = [path for each in named for path in given.paths(each)]
        return Questions(["path"], [Question([path], [path]) for path in paths])
    if len(named) > 1:
        raise UserError("Give one table by itself, or photos and folders.")
    listed = tables.Table.read(files.absolute(named[0]))
    table.check_rows(listed)
    try:
        image = table.image_column(
            listed, listed.file.parent, Options(tables.heading(image_column or ""))
        )
    except UserError as error:
        raise UserError(str(error).replace("--config.data.", "--")) from None
    cells = list(listed.select([image]))
    entries = [Entry(cell, "", (), "", listed.place(line)) for line, (cell,) in cells if cell]
    photos = iter(locating.located(entries, listed.file, listed.file.parent))
    paths = [_path(next(photos)) if cell else "" for _, (cell,) in cells]
    rows = [
        Question([path] if path else [], row)
        for path, (_, row) in zip(paths, listed.rows, strict=True)
    ]
    if not group_column:
        return Questions(list(listed.titles), rows, True)
    name, members = tables.heading(group_column), dict[object, list[Question]]()
    for group, row in zip(map(tidy, listed.column(name)), rows, strict=True):
        members.setdefault(
            group if group and not placeholders.is_one(group) else object(), []
        ).append(row)
    return Questions(
        list(listed.titles), list(map(_joined, members.values())), True, listed.header.index(name)
    )


def _is_table(path: str) -> bool:
    return path.lower().endswith(tables.SUFFIXES) and not files.absolute(path).is_dir()


def _path(photo: Photo) -> str:
    """A web address is in the cache if training has fetched it."""
    return photo.id if downloads.is_url(photo.id) and not photo.image.exists() else str(photo.image)


def _joined(rows: Sequence[Question]) -> Question:
    """A column whose cells differ within the group lists them all."""
    columns = zip(*(row.cells for row in rows), strict=True)
    cells = ["; ".join(filter(None, dict.fromkeys(column))) for column in columns]
    return Question([path for row in rows for path in row.paths], cells)


def names(listed: str, taxonomy: Taxonomy) -> list[str]:
    """From names with commas between them, or from a file: a name a line, or a table."""
    known = {plain(name) for level in taxonomy.names for name in level}
    if plain(listed) in known:
        return [listed]
    if pathlib.PurePath(listed).suffix.lower() not in (".txt", *tables.SUFFIXES):
        is_file = len(listed) < 200 and "," not in listed and files.absolute(listed).is_file()
        if not is_file:
            return [name.strip() for name in re.split("[,;\n]", listed)]
    file = files.absolute(listed)
    if file.suffix.lower() in (".xlsx", ".jsonl"):
        sheet = tables.Table.read(file)
        rows = [list(sheet.titles), *(cells for _, cells in sheet.rows)]
    else:
        lines = list(filter(None, map(str.strip, files.read_text(file).splitlines())))
        rows = [cells for _, cells in tables.lines(file, tables.SEPARATORS)] if lines else []
        if sum(plain(line) in known for line in lines) > len(lines) / 2:  # names may hold commas
            rows = [
                [line] if plain(line) in known else row
                for line, row in zip(lines, rows, strict=False)
            ]
    if len(rows) == 1:
        return rows[0]
    return _column_of_names(rows, known, taxonomy)


def _column_of_names(rows: list[list[str]], known: set[str], taxonomy: Taxonomy) -> list[str]:
    """The one with the finest names, and then with the most that the model knows."""
    depths = {plain(name): depth for depth, level in enumerate(taxonomy.names) for name in level}

    def fitness(cells: list[str]) -> tuple[bool, float, int]:
        found = [depths[name] for name in known & set(map(plain, cells))]
        headed = plain(taxonomy.levels[-1]) in map(plain, cells[:12])
        return headed, statistics.median(found or [-1]), len(found)

    width = max(map(len, rows), default=0)
    columns = [[row[n] for row in rows if n < len(row) and row[n]] for n in reversed(range(width))]
    column = max(columns, key=fitness, default=[])
    headings = {*map(plain, taxonomy.levels), "name", "names", "scientific name", "scientificname"}
    start = next(
        (n + 1 for n, cell in enumerate(column[:12]) if plain(cell) in headings - known), 0
    )
    return column[start:]
