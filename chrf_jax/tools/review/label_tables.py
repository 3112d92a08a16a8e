"""Prepares the tables that the page saves, so that its script has only to fill in cells."""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from etils import epath

from chrf_jax.data import box_columns, given_boxes, matching, placeholders, rows
from chrf_jax.data.dataset import Record, split_in
from chrf_jax.data.locating import Finder
from chrf_jax.data.options import Options
from chrf_jax.settings.data import DataSettings
from chrf_jax.tools.review import cards, spelling
from chrf_jax.tools.review.cards import Card, Subject
from chrf_jax.utils import boxes, user_tables
from chrf_jax.utils.taxonomy import Names, Taxonomy, plain, trimmed
from chrf_jax.utils.user_tables import Table

GROUP = "observation_id"  # a heading that training takes for groups unasked

# What a row's names are: a person's, none, our model's from an earlier review, or another guess.
State = Literal["labelled", "open", "predicted", "guessed"]


class Entry(NamedTuple):
    """A row that names a photo."""

    line: int
    record: Record
    state: State
    label: Names = ()
    left_out: str = ""
    guess_statuses: Sequence[int] = ()  # the columns in which a status marks it as a guess

    @property
    def subject(self) -> Subject:
        return cards.subject_of(self.record)


class Columns(NamedTuple):
    """The headings under which training finds what a table holds."""

    image: Names
    levels: Names  # one for each level of the tree
    group: Names


@dataclasses.dataclass
class LabelTable:
    spelt: spelling.Spelt
    columns: Columns
    entries: list[Entry]
    original: epath.Path | None = None  # the user's file, at whose folder its paths start
    has_boxes: bool = False

    def place_of(self, heading: str) -> int:
        return self.spelt.headings.index(heading)


def listing(listed: Sequence[Card], paths: Sequence[str], levels: Names) -> LabelTable:
    """Lists photos that came without a table of their own, in only the columns that they fill."""
    by_heading = {"path": list(paths)}
    if any(card.split for card in listed):
        by_heading["split"] = [card.split for card in listed]
    if any(card.record.group for card in listed):
        by_heading[GROUP] = [card.record.group for card in listed]
    if any(card.record.box for card in listed):
        by_heading["box"] = [boxes.as_text(card.record.box or ()) for card in listed]
    for depth, level in enumerate(levels):
        by_heading[level] = ["".join(card.label[depth : depth + 1]) for card in listed]
    by_heading[rows.DECIDED_BY] = [""] * len(listed)
    by_heading[rows.LEFT_OUT] = [card.left_out for card in listed]

    spell = functools.cache(spelling.cell)
    grid = [list(by_heading), *zip(*by_heading.values(), strict=True)]
    spelt_rows = {line: list(map(spell, cells)) for line, cells in enumerate(grid)}
    spelt = spelling.Spelt(spelt_rows, 0, list(map(user_tables.heading, by_heading)))
    entries = [
        Entry(line, card.record, "labelled" if card.label else "open", card.label, card.left_out)
        for line, card in enumerate(listed, 1)
    ]
    group = (GROUP,) if GROUP in by_heading else ()
    columns = Columns(("path",), tuple(map(user_tables.heading, levels)), group)
    return LabelTable(spelt, columns, entries, has_boxes="box" in by_heading)


def own(table: Table, columns: Columns, tree: Taxonomy, options: Options) -> LabelTable:
    """Takes the user's table as it is, and adds the columns that a review needs and it lacks."""
    read_names = _names_reader(columns.levels, tree, options.settings)
    rows_names = [read_names(row) for _, row in table.dicts()]
    guessed_columns = _are_predictions(table, columns.levels)
    spelt = spelling.of_table(table)
    statuses = [name for name in table.header if name.endswith("status")]

    entries = []
    deciders = []
    for (line, row), record, (_, label) in zip(
        table.dicts(), _records(table, columns.image, options), rows_names, strict=True
    ):
        guessing = [name for name in statuses if plain(row.get(name, "")) in rows.GUESSES]
        state: State = "labelled" if label else "open"
        if plain(row.get(rows.DECIDED_BY, "")) == rows.BY_MODEL:
            state = "predicted"
        elif label and (guessing or guessed_columns):
            state = "guessed"
        deciders.append(rows.BY_MODEL if state == "guessed" and guessed_columns else "")
        if record:
            left_out = plain(row.get(rows.LEFT_OUT, ""))
            entry = Entry(
                line,
                record,
                state,
                label if state == "labelled" else (),
                left_out if left_out in rows.LEFT_OUT_AS else "",
                list(map(spelt.headings.index, guessing)),
            )
            entries.append(entry)

    for depth, level in enumerate(columns.levels):
        cells = ["".join(filled[depth : depth + 1]) for filled, _ in rows_names]
        add_column(spelt, table, level, cells)
    add_column(spelt, table, rows.DECIDED_BY, deciders)
    add_column(spelt, table, rows.LEFT_OUT, [""] * len(table.rows))
    has_boxes = any(entry.record.box for entry in entries)
    return LabelTable(spelt, columns, entries, table.file, has_boxes)


def add_column(spelt: spelling.Spelt, table: Table, heading: str, cells: Sequence[str]) -> None:
    """Adds a column at the right, with a cell for each of the table's rows, unless it is there."""
    if heading in spelt.headings:
        return
    spell = functools.cache(functools.partial(spelling.cell, separator=spelt.separator))
    added = {line: cell for (line, _), cell in zip(table.rows, cells, strict=True)}
    header = spelt.rows[spelt.header_line]
    for line, row in spelt.rows.items():
        if row == header:  # tables that were joined repeat it
            added[line] = heading
        elif line not in added and row[0].strip('"') in ("[t]", "[f]"):  # EcoTaxa's row of types
            added[line] = "[t]"
    width = max(len(spelt.rows[line]) for line in added)
    for line, cell in added.items():
        spelt.rows[line] += [""] * (width - len(spelt.rows[line])) + [spell(cell)]
    spelt.headings.extend([""] * (width - len(spelt.headings)) + [heading])


def _records(table: Table, image: Names, options: Options) -> list[Record | None]:
    """Gives each row's photo with its box, or None if the row names no photo."""
    paths = rows.paths_in(table, image)
    filled = list(filter(None, paths))
    splits = [split_in(table.file.stem) or ""] * len(filled)
    photos = Finder(table.file.parent).located(filled, splits, table.file)
    given = list(itertools.compress(box_columns.read(table, options), paths))
    checked = given_boxes.in_shares([photo.file for photo in photos], given, options)
    records = (
        Record(photo.id, photo.file, ()).with_box(each.box if each else None)
        for photo, each in zip(photos, checked, strict=True)
    )
    return [next(records) if path else None for path in paths]


def _are_predictions(table: Table, levels: Names) -> bool:
    """Tells whether `chrf predict` filled the levels' columns, and no review has marked that."""
    ours = {f"{level}_{word}" for level in levels for word in ("probability", "score")}
    return bool(ours & set(table.header)) and rows.DECIDED_BY not in table.header


def _names_reader(
    levels: Names, tree: Taxonomy, data: DataSettings
) -> Callable[[dict[str, str]], tuple[Names, Names]]:
    """Makes a function that gives a row's names with their gaps filled, and its label."""
    classes = defaultdict(list)
    for lineage in (lineage for level in reversed(tree.lineages) for lineage in level):
        classes[plain(lineage[-1])].append(lineage)

    def in_tree(names: Names) -> Names:
        given = tuple(filter(None, names))
        fitting = [each for each in classes[plain(given[-1])] if matching.agree(each, given)]
        if len(set(map(matching.short, fitting))) == 1:
            return fitting[0]
        return tuple(name or next(filter(None, names[depth:])) for depth, name in enumerate(names))

    @functools.cache
    def read(*cells: str) -> tuple[Names, Names]:
        given = trimmed(cells)
        known = trimmed("" if placeholders.is_unknown(name, data) else name for name in given)
        label = in_tree(known) if known else ()
        last = label[-1:] or given[-1:]
        return label + last * (len(given) - len(label)), label

    return lambda row: read(*(row.get(level, "") for level in levels))
