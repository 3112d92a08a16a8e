"""Reads the photos that are to be reviewed: files, folders, or one table."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import NamedTuple

from etils import epath

from chrf_jax.data import given, photo_check, rows, sightings
from chrf_jax.data.dataset import Dataset, Record
from chrf_jax.data.layouts import columns
from chrf_jax.data.layouts import table as table_layout
from chrf_jax.data.listing import PhotoFile
from chrf_jax.data.locating import Finder
from chrf_jax.data.options import Options, headings
from chrf_jax.settings.data import DataSettings
from chrf_jax.tools.review import cards, label_tables
from chrf_jax.tools.review.cards import Card
from chrf_jax.tools.review.label_tables import Columns, LabelTable
from chrf_jax.utils import files, user_tables
from chrf_jax.utils.errors import UserError, some
from chrf_jax.utils.taxonomy import Taxonomy

log = logging.getLogger(__name__)


class Request(NamedTuple):
    named: Sequence[str]
    image_column: str | None = None
    group_column: str | None = None
    group_gap: float | None = None


def read(
    request: Request, tree: Taxonomy, data: DataSettings, earlier: Sequence[LabelTable]
) -> tuple[list[Card], LabelTable | None]:
    """Gives a card for each readable photo, and the user's table if they gave one.

    earlier: the tables that the run was trained on, whose headings this one may share.
    """
    if not any(map(_is_table, request.named)):
        if request.image_column or request.group_column:
            raise UserError("--group_column and --image_column need a table of photos.")
        table = None
        listed = [Card(record) for named in request.named for record in _records(named)]
        listed = _in_sightings(listed, request, data)
    elif len(request.named) > 1:
        raise UserError("Give one table by itself, or photos and folders.")
    else:
        listed, table = _from_table(request, tree, data, earlier)

    # A photo may be in several rows, and one that has a label speaks for it.
    distinct: dict[cards.Subject, Card] = {}
    for card in listed:
        first = distinct.setdefault(cards.subject_of(card.record), card)
        first.label = first.label or card.label
    return _readable(list(distinct.values()), request, tree, data), table


def _is_table(named: str) -> bool:
    has_suffix = named.lower().endswith((*user_tables.SUFFIXES, ".txt"))
    return has_suffix and not files.absolute(named).is_dir()


def _table_in(file: epath.Path) -> user_tables.Table:
    sheets = table_layout.all_in(file)
    listed = sheets[0].checked() if len(sheets) == 1 else user_tables.Table.read(file)
    table_layout.check_rows(listed)
    return listed


def _records(named: str) -> list[Record]:
    """A photo's id is its path from the folder that was named."""
    records = []
    for path in given.paths(named):
        file = PhotoFile(given.file_at(path))
        below = path.removeprefix(named.rstrip("/") + "/")
        records.append(Record(file if below == path else below, file, ()))
    return records


def _from_table(
    request: Request, tree: Taxonomy, data: DataSettings, earlier: Sequence[LabelTable]
) -> tuple[list[Card], LabelTable | None]:
    image = headings(request.image_column or "")
    options = Options(image, group=headings(request.group_column or ""), prefix="--")
    listed = _table_in(files.absolute(request.named[0]))
    image = columns.image(listed, Finder(listed.file.parent), options)
    as_in_training = Options.of(data)._replace(strict=False)
    group = columns.group(listed, options) or columns.group(listed, as_in_training)
    shared = (each.columns.levels for each in earlier if each.columns.levels[-1] in listed.header)
    levels = next(shared, tuple(map(user_tables.heading, tree.levels)))
    table = label_tables.own(listed, Columns(image, levels, group), tree, as_in_training)

    lines = [line for line, _ in listed.rows]
    groups = dict(zip(lines, rows.groups_in(listed, group, options), strict=True))
    found = [
        Card(entry.record._replace(group=groups[entry.line]), entry.label, left_out=entry.left_out)
        for entry in table.entries
    ]
    found = _in_sightings(found, request, data)
    for entry, card in zip(table.entries, found, strict=True):
        groups[entry.line] = card.record.group

    # Training must find the sightings too, or it would test on frames of those that it learnt.
    if any(groups.values()) and not columns.group(listed, Options()):
        label_tables.add_column(table.spelt, listed, label_tables.GROUP, list(groups.values()))
        table.columns = table.columns._replace(group=(label_tables.GROUP,))
    if set(image) & set(levels):
        log.warning("A name in %s is part of a path, so the page saves a new table.", listed)
        return found, None
    return found, table


def _in_sightings(listed: list[Card], request: Request, data: DataSettings) -> list[Card]:
    gap = request.group_gap if request.group_gap is not None else data.group_gap
    if not gap:
        return listed
    paths = [str(card.record.image) for card in listed]
    groups = sightings.of_paths(paths, [card.record.group for card in listed], gap)
    return [
        dataclasses.replace(card, record=card.record._replace(group=group))
        for card, group in zip(listed, groups, strict=True)
    ]


def _readable(
    listed: list[Card], request: Request, tree: Taxonomy, data: DataSettings
) -> list[Card]:
    """Gives each record its digest, by which the trunk's cache knows it."""
    unchecked = Dataset(tree, {"new": [card.record for card in listed]})
    root = ",".join(str(files.absolute(named)) for named in request.named)
    checked = photo_check.checked(unchecked, root, dataclasses.replace(data, skip_unreadable=True))
    for reason, photos in checked.reading.left_out.items():
        log.warning("The page leaves out %s (%d): %s.", reason, len(photos), some(photos, 3))
    by_subject = {cards.subject_of(card.record): card for card in listed}
    return [
        dataclasses.replace(by_subject[cards.subject_of(record)], record=record)
        for record in checked.records()
    ]
