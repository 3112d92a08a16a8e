"""Tables with a row a photo: its path, its names, and perhaps its split and group."""

import logging
import re
from collections import Counter
from collections.abc import Sequence

from etils import epath

from chrf_jax.base.errors import UserError, some
from chrf_jax.base.tables import Table
from chrf_jax.base.taxonomy import Names
from chrf_jax.data import listing
from chrf_jax.data.layouts import columns, locating
from chrf_jax.data.layouts.labels import Entry, Labels, Photo, splits_of
from chrf_jax.data.options import Options

log = logging.getLogger(__name__)


def read(tables: Sequence[Table], top: epath.Path, options: Options) -> Labels:
    """One table, or one for each split."""
    splits = splits_of([(table.file, table.sheet) for table in tables], top)
    (first, split), *others = sorted(
        zip(tables, splits, strict=True), key=lambda p: p[1] != "train"
    )
    levels, photos = _read(first, top, options, split)
    if set(levels) <= set(first.header):
        options = options._replace(levels=levels)
    for table, split in others:
        unlabelled = set(table.header) <= set(first.header) - set(levels)
        if unlabelled and (len(table.header) == 1 or set(levels) <= set(first.header)):
            log.warning("Leaving out the photos of %s, which gives them no names.", table)
            continue
        found, listed = _read(table, top, options, split)
        if options.binding and found != levels:
            raise UserError(
                f"{table} has the levels {some(found)}, but {first} has {some(levels)}. "
                "Give both the same columns."
            )
        photos += listed
    listings = Counter(photo.id for photo in photos)
    if twice := [name for name, count in listings.items() if count > 1]:
        raise UserError(
            f"Photos are listed in two splits' tables: {some(twice)}. Keep each in one."
        )
    layout = "a table of photos" if len(tables) == 1 else "a table of photos for each split"
    return Labels(layout, list(dict.fromkeys(table.file for table in tables)), levels, photos)


def _read(table: Table, top: epath.Path, options: Options, split: str) -> tuple[Names, list[Photo]]:
    """`split` is the photos' if no column tells."""
    check_rows(table.checked())
    image, group = image_column(table, top, options), columns.group(table, options)
    groups = table.column(group) if group else [""] * len(table.rows)
    free = [name for name in table.header if name not in (image, group)]
    taken, splits = columns.splits(table, free, options.levels)
    levels, names = columns.labels(table, [name for name in free if name not in taken], options)
    rows = zip(table.select([image]), splits or [split] * len(names), names, groups, strict=True)
    entries = [Entry(cell, s, n, g, table.place(line)) for (line, (cell,)), s, n, g in rows]
    if blank := [entry.place for entry in entries if not entry.path]:
        if not columns.is_export(table):  # which has observations without a photo too
            raise UserError(f"{blank[0]}: no {image} is given. Name the photo, or remove the line.")
        log.info("Passing over rows without a photo (%d).", len(blank))
    photos = locating.located([entry for entry in entries if entry.path], table.file, top)
    return levels, _without_repeats(table, photos)


def check_rows(table: Table) -> None:
    if any(map(listing.is_photo, table.header)):
        raise UserError(
            f"{table.place(table.header_line)} names a photo. Put a header above it, "
            "such as: path,family,species"
        )
    if not table.rows:
        raise UserError(f"{table} has a header but no photos.")
    for line, cells in table.rows:
        for pieces in (re.split(r"[,;\t\r\n]", cell) for cell in cells if "\n" in cell):
            if len(pieces) > len(cells) and any(map(listing.is_photo, pieces)):
                raise UserError(
                    f"{table.place(line)}: a quotation mark is left open, and swallows the next "
                    "rows. Close or remove it."
                )


def image_column(table: Table, top: epath.Path, options: Options) -> str:
    if options.image and (options.binding or options.image in table.header):
        return options.image
    found = columns.of_photos(table) or columns.of_bare_names(table, locating.photos_in(top))
    if len(found) != 1:
        raise UserError(
            f"{table} needs one column of photos' paths, but has {some(found) or 'none'}.\n"
            f"Choose it with --config.data.image_column, from {some(table.header, 40)}."
        )
    return found[0]


def _without_repeats(table: Table, photos: list[Photo]) -> list[Photo]:
    firsts: dict[str, Photo] = {}
    repeats = []
    for photo in photos:
        first = firsts.setdefault(photo.id, photo)
        if (first.split, first.names) != (photo.split, photo.names):
            raise UserError(
                f"{photo.place}: {photo.id} has other names or another split in line "
                f"{_line(first)}. Keep one of the two."
            )
        if first is not photo:
            repeats.append(_line(photo))
    if repeats:
        log.warning("%s repeats photos, which count once, in lines %s.", table, some(repeats))
    return list(firsts.values())


def _line(photo: Photo) -> str:
    return photo.place.rpartition(" ")[2]
