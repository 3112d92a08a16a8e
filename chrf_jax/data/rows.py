"""From a reader's rows to photos: one way for all layouts."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from etils import epath

from chrf_jax.data import box_columns, downloads, placeholders, taxa
from chrf_jax.data.dataset import ImageFile, Reading
from chrf_jax.data.given_boxes import GivenBox
from chrf_jax.data.locating import Finder
from chrf_jax.data.options import Condition, Options
from chrf_jax.utils.errors import some
from chrf_jax.utils.taxonomy import Names, names_in, plain, tidy, trimmed
from chrf_jax.utils.user_tables import Table

GUESSES = {"predicted", "dubious", "unvalidated", "unverified", "unreviewed", "rejected"}
# The columns that the review page adds to a table, and the cells that keep a row from training.
DECIDED_BY, BY_MODEL = "decided_by", "model"
LEFT_OUT, LEFT_OUT_AS = "left_out", {"yes", "duplicate"}
PATH = "path of the photo"  # the column that a reader adds
SEVERAL = "photos of several classes"


class Rows(NamedTuple):
    """What a reader gives: a table with a row for each label, and what its columns hold."""

    table: Table
    image: Names  # joined by `/`
    levels: Names
    group: Names
    splits: Sequence[str]  # a row each
    roles: dict[str, str] = {}  # of the other columns, in a table that a user wrote
    boxes: Sequence[GivenBox | None] = ()  # a row each, unless the columns give them


class Labels(NamedTuple):
    """What a reader makes of its label files."""

    layout: str  # words that follow "Reading FILES as"
    files: Sequence[epath.Path]
    parts: list[Rows]
    remarks: Sequence[str] = ()


class LabelledPhoto(NamedTuple):
    """A photo with one label, before its names are cleaned."""

    id: str
    image: ImageFile
    split: str
    names: Names  # as far down as they are given, and empty where a level is skipped
    group: str = ""
    place: str = ""  # in the label file, if it is a web address
    source: int = 0  # which of several roots it comes from
    box: GivenBox | None = None


class LabelledPhotos(NamedTuple):
    """The photos of one root, in which a photo comes once for each of its labels."""

    files: Sequence[epath.Path]
    levels: Names
    photos: list[LabelledPhoto]
    reading: Reading


def read(labels: Labels, finder: Finder, options: Options) -> LabelledPhotos:
    reading = Reading([f"{some(labels.files)} as {labels.layout}"], remarks=list(labels.remarks))
    photos = [photo for rows in labels.parts for photo in _photos(rows, finder, options, reading)]
    return LabelledPhotos(
        labels.files, labels.parts[0].levels if labels.parts else (), photos, reading
    )


def _photos(
    rows: Rows, finder: Finder, options: Options, reading: Reading
) -> Iterator[LabelledPhoto]:
    table = rows.table
    reading.roles = reading.roles or _roles(rows, options)
    reading.remarks += box_columns.remarks(table, options)
    boxes = rows.boxes or box_columns.read(table, options)
    paths = paths_in(table, rows.image)
    groups = groups_in(table, rows.group, options)
    names = _names(rows, options, reading)
    filters = list(filters_of(table, options))
    # All rows tell where the paths start, so that leaving some out moves no other.
    splits = list(itertools.compress(rows.splits, paths))
    located = iter(finder.located(list(filter(None, paths)), splits, table.file))
    for i, (line, _) in enumerate(table.rows):
        if not paths[i]:
            reading.left_out["rows without a photo"].append(f"line {line}")
            continue
        photo = next(located)
        reasons = [reason for reason, fits in filters if not fits[i]]
        if reasons:
            reading.left_out[reasons[0]].append(photo.id)
        else:
            place = table.place(line) if downloads.is_url(photo.id) else ""
            yield LabelledPhoto(
                photo.id, photo.file, rows.splits[i], names[i], groups[i], place, box=boxes[i]
            )


def paths_in(table: Table, columns: Names) -> list[str]:
    """Joins each row's cells in those columns to a path, which is empty without a file name."""
    return [
        "/".join(filter(None, cells)) if cells[-1] else "" for _, cells in table.select(columns)
    ]


def groups_in(table: Table, columns: Names, options: Options) -> list[str]:
    """Names each row's group from those columns. A photo whose group is unknown is in none."""
    data = options.settings
    spellings: dict[str, str] = {}

    @functools.cache
    def group(*cells: str) -> str:
        unknown = [cell for cell in cells if placeholders.is_placeholder(cell, data.clean_names)]
        if not all(cells) or not all(placeholders.is_kept(cell, data) for cell in unknown):
            return ""
        name = "/".join(map(tidy, cells))
        return spellings.setdefault(name.casefold(), name) if data.clean_names else name

    return [group(*cells) for _, cells in table.select(columns)]


def _names(rows: Rows, options: Options, reading: Reading) -> list[Names]:
    if rows.roles:
        paths = names_in(rows.table, rows.levels)
    else:
        tidied = functools.cache(_tidied)
        paths = [tidied(*cells) for _, cells in rows.table.select(rows.levels)]
    if options.under_taxonomy and len(rows.levels) == 1 and options.settings.clean_names:
        genera = {path: _genus_if_known(path, options) for path in set(paths) if path}
        paths = [genera.get(path, path) for path in paths]
    return taxa.with_other_columns(rows.table, rows.levels, paths, options.settings, reading)


def _genus_if_known(path: Names, options: Options) -> Names:
    """`Larus sp.` has no level above it here, but the taxonomy may have `Larus`."""
    genus = re.match(r"([^ _]+)[ _](spp?|cf|aff)\b", path[0])
    is_doubt = placeholders.is_unknown(path[0], options.settings)
    return (genus[1],) if genus and is_doubt and plain(genus[1]) in options.known else path


def _tidied(*cells: str) -> Names:
    names = trimmed(cells)
    return names[-1:] if "".join(names).lower() in taxa.CLASSES_WITHOUT_RANKS else names


def filters_of(table: Table, options: Options) -> Iterator[tuple[str, list[bool]]]:
    """Yields each reason to leave rows out, and for each row whether it stays."""

    def fits(condition: Condition) -> list[bool]:
        cells = table.column(condition.column)
        return [(plain(cell) in condition.values) == condition.wanted for cell in cells]

    for condition in options.where:
        if condition.column in table.header:
            yield f"photos whose {condition.column} does not fit data.where", fits(condition)
    asked = [*(condition.column for condition in options.where), *options.levels]
    for reason, condition in (
        ("photos that only a model has named", Condition(DECIDED_BY, {BY_MODEL}, wanted=False)),
        ("photos that were left out in a review", Condition(LEFT_OUT, LEFT_OUT_AS, wanted=False)),
    ):
        if condition.column in table.header and condition.column not in asked:
            yield reason, fits(condition)
    for name in table.header if options.settings.clean_names else ():
        if name.endswith("status") and name not in asked:
            reason = f"photos whose {name} marks a guess (data.where can keep them)"
            yield reason, fits(Condition(name, GUESSES, wanted=False))
        elif taxa.heading_key(name) == "species2" and name not in asked:
            yield (
                SEVERAL,
                [not cell or placeholders.is_placeholder(cell) for cell in table.column(name)],
            )


def _roles(rows: Rows, options: Options) -> dict[str, str]:
    """Says what each column is used for, by its title."""
    roles = rows.roles | {condition.column: "chooses the rows" for condition in options.where}
    roles |= dict.fromkeys(rows.image, "photo")
    roles |= dict.fromkeys(rows.group, "group")
    roles |= dict.fromkeys(box_columns.find(rows.table, options).names, "box")
    roles |= {name: f"level {number}" for number, name in enumerate(rows.levels, 1)}
    # A reader may have made the path or the species from its other fields, so they are not unused.
    other = "not used" if rows.roles else "not a level"
    titles = dict(zip(rows.table.header, rows.table.titles, strict=False))
    columns = [name for name in rows.table.header if name != PATH]
    return {titles.get(name, name): roles.get(name, other) for name in columns}
