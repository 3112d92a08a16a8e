"""Reads the labelled photos of a run, and finds the tables in which their labels stand."""

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from chrf_jax.data import sources, splits
from chrf_jax.data.dataset import SPLITS, Dataset
from chrf_jax.data.layouts import table
from chrf_jax.data.locating import Finder
from chrf_jax.data.options import Options
from chrf_jax.runs.run import Run
from chrf_jax.settings.data import DataSettings
from chrf_jax.tools.review import cards, findings, label_tables
from chrf_jax.tools.review.cards import Card
from chrf_jax.tools.review.label_tables import Columns, LabelTable
from chrf_jax.utils import files, user_tables
from chrf_jax.utils.errors import UserError
from chrf_jax.utils.taxonomy import Names

# As `Reading.sources` words them.
ONE_TABLE = " as a table of photos"
CLASS_FOLDERS = " as class folders"


class Root(NamedTuple):
    """A part of `data.root`, and the table that replaces it once a label in it has changed."""

    path: str  # empty if training has not had it yet
    table: LabelTable
    is_reviewed: bool = False  # if so, it is saved in any case, with the model's answers
    is_class_folders: bool = False


def read(run: Run, root: str | None) -> tuple[Dataset, DataSettings]:
    """Reads them as training does, if they fit its settings. Gives the settings that did fit."""
    data = dataclasses.replace(run.settings.data, root=root or run.settings.data.root)
    try:
        return splits.found_for_training(data), data
    except UserError:
        return splits.found_for(run.training_data, root), dataclasses.replace(data, taxonomy="")


def as_cards(dataset: Dataset) -> list[Card]:
    return [Card(photo.record, photo.names, photo.split) for photo in findings.photos_of(dataset)]


def roots(dataset: Dataset, labelled: Sequence[Card], data: DataSettings) -> list[Root]:
    """A root that is one table keeps that table. The photos of any other are listed anew."""
    named = sources.roots(data.root) or [str(sources.default_folder(data.name))]
    found = []
    for number, path in enumerate(str(files.absolute(path)) for path in named):
        listed = [card for card in labelled if card.record.source == number]
        source = dataset.reading.sources[number]
        labels = _table_of(listed, source, path, dataset, data)
        found.append(Root(path, labels, is_class_folders=source.endswith(CLASS_FOLDERS)))
    return found


def _table_of(
    listed: Sequence[Card], source: str, root: str, dataset: Dataset, data: DataSettings
) -> LabelTable:
    # Boxes from a file of their own all have their photo's label, and so they share its row.
    box_file = Options.of(data).box_file
    share_rows = box_file and not source.startswith(str(files.absolute(box_file)))
    in_row = defaultdict(list)
    for card in listed:
        box = None if share_rows else card.record.box
        in_row[cards.subject(card.record.image, box)].append(card)

    found = None
    with contextlib.suppress(UserError):  # it can be read only together with its folder
        found = _own_table(source, root, dataset, data)
    if not found or in_row.keys() - {entry.subject for entry in found.entries}:
        firsts = []
        paths = []
        for (_, box), (first, *_) in in_row.items():
            firsts.append(dataclasses.replace(first, record=first.record._replace(box=box)))
            paths.append(cards.whole_path(first.record))
        found = label_tables.listing(firsts, paths, dataset.taxonomy.levels)

    entries = []
    for entry in found.entries:
        records = [card.record for card in in_row[entry.subject]] or [entry.record]
        entries += [entry._replace(record=record) for record in records]
    return dataclasses.replace(found, entries=entries)


def _own_table(source: str, root: str, dataset: Dataset, data: DataSettings) -> LabelTable | None:
    if not source.endswith(ONE_TABLE) or not source.startswith(root):
        return None
    file = files.absolute(source.removesuffix(ONE_TABLE))
    if SPLITS.get(file.stem.lower(), "train") != "train":  # a copy's name would lose the split
        return None
    finder = Finder(file.parent)
    sheets = table.all_in(file)
    listed = max(sheets, key=lambda sheet: len(sheet.rows))
    tree = dataset.taxonomy
    levels = tuple(map(user_tables.heading, tree.levels))
    options = Options.of(data)
    options = options._replace(levels=options.levels or levels, strict=False)
    found = table.rows_of(listed, "train", finder, options)
    is_one_hot = found.table is not listed
    if is_one_hot or set(found.levels) & set(found.image) or len(found.levels) > len(levels):
        return None
    columns = Columns(found.image, _for_each_level(found.levels, levels), found.group)
    own = label_tables.own(listed, columns, tree, options)
    own.entries = [entry for entry in own.entries if entry.state == "labelled" or entry.left_out]
    return own


def _for_each_level(headings: Names, levels: Names) -> Names:
    """A table under a taxonomy may have only the finest levels, with headings of its own."""
    if set(headings) <= set(levels):
        return levels
    return levels[: len(levels) - len(headings)] + headings
