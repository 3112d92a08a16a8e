"""Reads a checklist: a table of classes, which may have common names and notes beside them."""

import difflib
import itertools
import logging
from collections.abc import Collection, Iterator

from chrf_jax.data import matching, taxa
from chrf_jax.data.dataset import Dataset
from chrf_jax.data.layouts import levels
from chrf_jax.utils.errors import UserError, some
from chrf_jax.utils.taxonomy import Names, Taxonomy, plain
from chrf_jax.utils.user_tables import TITLE_ROWS, Table, heading

log = logging.getLogger(__name__)

LIKELY_TYPO = 0.85  # difflib's ratio


def _common_columns(table: Table) -> list[str]:
    return [name for name in table.header if levels.COMMON_NAME.search(taxa.heading_key(name))]


def level_columns(table: Table, photo_names: Collection[str]) -> Names:
    """Picks the levels, coarse to fine. Common names are one only if the photos go by them.

    photo_names: the finest name of each class that has photos, spelt plainly.
    """
    _check_has_headings(table)
    kinds = levels.kinds(table, list(filter(None, table.header)))
    common = _common_columns(table)
    of_names = (levels.NAMES, levels.UNIQUE, levels.ONE_VALUE)
    named = [name for name, kind in kinds.items() if kind in of_names or levels.names_classes(name)]
    others = [name for name in named if name not in common]
    found = levels.ranks(table, kinds) or levels.nested(table, others) or tuple(common[:1])
    if not found:
        raise UserError(
            f"It is not clear which columns of {table} are the levels: {some(table.header, 40)}.\n"
            "List them, coarse to fine, in --config.data.level_columns."
        )

    def photos_named_in(column: str) -> int:
        return len(set(map(plain, table.column(column))).intersection(photo_names))

    finest = max([found[-1], *(name for name in named if name not in found)], key=photos_named_in)
    return found if finest in found else (*found, finest)


def _check_has_headings(table: Table) -> None:
    """Without them, the first class would be lost. Below a title, one would become a class."""
    for line, cells in table.rows[:TITLE_ROWS]:
        if len(cells) == 1 and levels.CLASS_HEADING.fullmatch(heading(cells[0])):
            raise UserError(
                f"{table.place(line)}: '{cells[0]}' looks like the heading. Remove the title above."
            )
    if any(levels.names_classes(title) or taxa.rank_of(title) for title in table.titles):
        return
    repeats = any(
        plain(title) in map(plain, table.column(name))
        for name, title in zip(table.header, table.titles, strict=True)
        if name
    )
    if repeats or len(table.header) == 1:
        raise UserError(
            f"{table} starts with {some(table.titles)}, which may be a class and not a heading.\n"
            "Put a heading such as `name` or `family,species` above it, or give the heading as "
            "--config.data.level_columns."
        )


def has_common_names(table: Table) -> bool:
    return bool(_common_columns(table)) and len(table.header) > 1


def common_names(table: Table, tree: Taxonomy) -> dict[str, str]:
    """Gives the table's common name for each finest class that has one, by the class's name."""
    columns = _common_columns(table)
    if not columns:
        return {}
    classes = {plain(name): name for name in tree.names[-1]}
    found: dict[str, str] = {}
    for (_, cells), common in zip(table.rows, table.column(columns[0]), strict=True):
        for key in _names_in(cells):
            if common and key in classes:
                found.setdefault(classes[key], common)
    return found


def _names_in(cells: list[str]) -> Iterator[str]:
    """A species can also stand in two cells, as a genus and an epithet."""
    yield from (plain(taxa.without_author(cell)) for cell in cells)
    yield from (plain(" ".join(pair)) for pair in itertools.pairwise(cells))


def with_new_classes(tree: Taxonomy, dataset: Dataset) -> Taxonomy:
    """Adds the photos' classes that the list lacks, if they have its levels and are no typos."""
    if len(dataset.taxonomy.levels) != len(tree.levels):
        return tree
    listed = [plain(name) for name in tree.names[-1]]
    lacking = dataset.paths() - matching.match(dataset, tree, refiles=True).keys()
    new = [
        path
        for path in sorted(lacking)
        if not difflib.get_close_matches(plain(path[-1]), listed, 1, LIKELY_TYPO)
    ]
    if new:
        remark = f"These classes are not on the checklist, and are added: {matching.shown(new)}."
        dataset.reading.remarks.append(remark)
    return Taxonomy.of(tree.levels, [*tree.paths, *new]) if new else tree
