"""A table with a row a photo: its path, its names and perhaps its split."""

import itertools
import logging
import posixpath
from collections import Counter
from typing import NamedTuple
from unicodedata import normalize

from etils import epath

from chrf_jax.base import files, tables
from chrf_jax.base.errors import UserError, some
from chrf_jax.base.tables import Table
from chrf_jax.base.taxonomy import MAX_LEVELS, Names, names_in_row
from chrf_jax.data import listing
from chrf_jax.data.dataset import SPLITS
from chrf_jax.settings.data import DataSettings

log = logging.getLogger(__name__)

# Besides `split`. These can mean other things, so their cells must name a split.
SPLIT_HEADINGS = "set", "subset", "partition", "dataset", "data set", "fold", "phase"


class Photo(NamedTuple):
    id: str
    image: epath.Path
    split: str
    names: Names  # as far down as they are known


class Columns(NamedTuple):
    """The headings that the settings choose. Where they are empty, the table's cells decide."""

    image: str = ""
    levels: tuple[str, ...] = ()
    binding: bool = True  # if not, they are only tried first: the tree comes from elsewhere

    @classmethod
    def of(cls, data: DataSettings) -> "Columns":
        levels = tuple(filter(None, map(tables.heading, data.level_columns.split(","))))
        if len(set(levels)) < len(levels):
            raise UserError(f"data.level_columns names a column twice: {data.level_columns}.")
        return cls(tables.heading(data.image_column), levels)


def lists_photos(table: Table, columns: Columns) -> bool:
    return bool(_photo_columns(table)) or (bool(columns.image) and columns.image in table.header)


def read(table: Table, columns: Columns, split: str) -> tuple[Names, list[Photo]]:
    """Gives the levels and the photos. `split` is theirs if no column tells."""
    if any(map(listing.is_photo, table.header)):
        raise UserError(
            f"{table.place(table.header_line)} names a photo. Put a header above it, "
            "such as: path,family,species"
        )
    image, split_column = _image_column(table, columns), _split_column(table)
    levels = _level_columns(table, columns, taken={image, split_column})
    splits = table.column(split_column) if split_column else [split] * len(table.rows)
    folder = _photo_folder(table, image)
    photos: dict[str, tuple[int, Photo]] = {}
    repeats = []
    for (line, (cell, *cells)), given in zip(table.select([image, *levels]), splits, strict=True):
        place = table.place(line)
        if not cell:
            raise UserError(f"{place}: no {image} is given. Name the photo, or remove the line.")
        if given.lower() not in SPLITS:
            raise UserError(f"{place}: the split is '{given}', but must be train, val or test.")
        path = _path(cell, place)
        file = _file(folder, path)
        name = path if folder == table.file.parent else f"{folder.name}/{path}"
        photo = Photo(name, file, SPLITS[given.lower()], names_in_row(cells, levels, place))
        first_line, first = photos.setdefault(path, (line, photo))
        if first != photo:
            raise UserError(
                f"{place}: {path} has other names or another split in line {first_line}. "
                "Keep one of the two."
            )
        if first_line != line:
            repeats.append(line)
    if repeats:
        log.warning("%s repeats photos, which count once, in lines %s.", table.file, some(repeats))
    return levels, [photo for _, photo in photos.values()]


def _path(cell: str, place: str) -> str:
    if cell.startswith(("http://", "https://")):
        raise UserError(f"{place}: {cell} is a web address. Download the photos, and list those.")
    return cell if files.is_remote(cell) else posixpath.normpath(cell.replace("\\", "/"))


def _file(folder: epath.Path, path: str) -> epath.Path:
    if files.is_remote(path):
        return files.absolute(path)
    if path.isascii():
        return folder / path
    # Files from macOS have their accents apart from their letters, and a table may not.
    forms = [folder / path, folder / normalize("NFC", path), folder / normalize("NFD", path)]
    return next((file for file in forms if file.exists()), forms[0])


def _photo_folder(table: Table, image: str) -> epath.Path:
    """Paths start beside the table or, failing that, in the one subfolder that has the photos."""
    beside, rows = table.file.parent, itertools.islice(table.select([image]), 20)
    sample = [_path(cell, table.place(line)) for line, (cell,) in rows if cell]

    def has_photos(folder: epath.Path) -> bool:
        return any(_file(folder, path).exists() for path in sample)

    if has_photos(beside):
        return beside
    found = [beside / name for name in listing.children(beside)[0] if has_photos(beside / name)]
    found = [folder for folder in found if folder.name == table.file.stem] or found
    return found[0] if len(found) == 1 else beside


def _photo_columns(table: Table) -> list[str]:
    sample = [cells for _, cells in table.rows[: tables.SAMPLE_ROWS]]
    return [
        name
        for index, name in enumerate(table.header)
        if 2 * sum(listing.is_photo(cells[index]) for cells in sample) > len(sample)
    ]


def _image_column(table: Table, columns: Columns) -> str:
    if columns.image and (columns.binding or columns.image in table.header):
        return columns.image
    if not table.rows:
        raise UserError(f"{table.file} has a header but no photos.")
    if len(found := _photo_columns(table)) != 1:
        raise UserError(
            f"{table.file} needs one column of photos' paths, but has {some(found) or 'none'}.\n"
            f"Choose it with --config.data.image_column, from {some(table.header, 40)}."
        )
    return found[0]


def _split_column(table: Table) -> str | None:
    if "split" in table.header:
        return "split"
    for name in filter(table.header.__contains__, SPLIT_HEADINGS):
        if any(cell.lower() in SPLITS for cell in table.column(name)):
            return name
    return None


def _level_columns(table: Table, columns: Columns, taken: set[str | None]) -> Names:
    if columns.levels and columns.binding:
        return columns.levels
    if columns.levels and columns.levels[-1] in table.header:
        return tuple(name for name in columns.levels if name in table.header)
    cells = {name: table.column(name) for name in table.header if name not in taken}
    cells = {name: column for name, column in cells.items() if any(column)}
    if not cells:
        raise UserError(f"{table.file} has no column of names. Add one for each level.")
    constant = [name for name, column in cells.items() if len(set(column)) == 1]
    if 0 < len(constant) < len(cells):
        log.info("Passing over columns that hold a single value: %s.", some(constant))
        cells = {name: column for name, column in cells.items() if name not in constant}
    # A coarser level is known for more photos, and has fewer classes.
    levels = sorted(cells, key=lambda name: (cells[name].count(""), len(set(cells[name]))))
    if len(levels) > 1 and not _form_a_tree([cells[name] for name in levels]):
        raise UserError(
            f"The columns of {table.file} do not all look like levels: {some(cells, 40)}.\n"
            "Choose them, coarse to fine, as in --config.data.level_columns=family,species."
        )
    log.info("Taking these columns as the levels: %s.", ", ".join(levels))
    return tuple(levels)


def _form_a_tree(columns: list[list[str]]) -> bool:
    """False if one column looks like notes, like an id, or like a trait such as sex."""
    if len(columns) > MAX_LEVELS:
        return False
    for parents, column in zip([[""] * len(columns[0]), *columns], columns, strict=False):
        filled = len(column) - column.count("")
        parent_counts = Counter(name for _, name in set(zip(parents, column, strict=True)) if name)
        names, shared = len(parent_counts), sum(count > 1 for count in parent_counts.values())
        if 4 * filled < len(column) or names > max(0.8 * filled, 8) or 2 * shared > names:
            return False
    return not any(_numbers(*pair) for pair in itertools.permutations(columns, 2))


def _numbers(column: list[str], names: list[str]) -> bool:
    """Whether the column only numbers the classes of another."""
    pairs = set(zip(column, names, strict=True))
    return "".join(column).isdigit() and len(pairs) == len(set(column)) == len(set(names))
