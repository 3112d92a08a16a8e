"""Reads the tree that `data.taxonomy` names, and puts a data set under it."""

from collections.abc import Collection

from chrf_jax.data import checklists, matching, names
from chrf_jax.data.dataset import Dataset, Reading
from chrf_jax.data.options import Options
from chrf_jax.utils.errors import UserError, some
from chrf_jax.utils.taxonomy import SHIPPED, Names, Taxonomy, completed, plain, table_of


def names_in(taxonomy: str) -> frozenset[str]:
    """Gives all the names in a taxonomy's table, spelt plainly."""
    return frozenset(plain(cell) for _, cells in table_of(taxonomy).rows for cell in cells)


def read(
    taxonomy: str, columns: Names, options: Options, reading: Reading, photo_names: Collection[str]
) -> Taxonomy:
    """Every column of a plain taxonomy is a level. A checklist may have others."""
    if (SHIPPED / f"{taxonomy}.csv").exists():
        return Taxonomy.read(taxonomy, columns=columns)
    table = table_of(taxonomy)
    if not columns and (options.keeps_all_classes or checklists.has_common_names(table)):
        columns = checklists.level_columns(table, photo_names)
    reading.sources.append(f"{taxonomy} as the tree")
    as_written = Taxonomy.read(taxonomy, columns=columns)
    tree, _ = names.cleaned_tree(as_written, options.settings, reading)
    return tree


def check(dataset: Dataset, tree: Taxonomy, taxonomy: str, columns: Names) -> None:
    moves = matching.match(dataset, tree, refiles=True)
    unknown = sorted({path[-1] for path in dataset.paths() - moves.keys()})
    if unknown:
        raise UserError(
            f"The taxonomy {taxonomy} lacks {some(unknown)}.\n"
            "Add a row for each, or spell them as the taxonomy does."
        )
    if all(len(path) < len(tree.levels) for path in moves.values()):
        raise UserError(
            f"The last column of the taxonomy {taxonomy} ({tree.levels[-1]}) names no photo's "
            "class.\nList its columns, coarse to fine, in --config.data.level_columns."
        )
    if not columns and _starts_with_ids(tree):
        raise UserError(
            f"The first column of the taxonomy {taxonomy} ({tree.levels[0]}) looks like an id.\n"
            "List its columns, coarse to fine, in --config.data.level_columns."
        )


def _starts_with_ids(tree: Taxonomy) -> bool:
    """Each row has a top name of its own, yet rows share their next name, or it is a number."""
    top, *below = tree.names
    if not below or len(top) < len(tree.paths):
        return False
    return len(set(below[0])) < len(top) or all(name.isdigit() for name in top)


def under(dataset: Dataset, tree: Taxonomy, keeps_all: bool = False) -> Dataset:
    """Relabels the data under a tree that has all its classes, pruned to those or not."""
    moves = matching.match(dataset, tree, refiles=True)
    if keeps_all:
        return dataset.relabelled(tree, moves)
    whole = completed(sorted(moves.values(), key=tree.labels), len(tree.levels))
    order = {path: number for number, path in enumerate(tree.paths)}
    pruned = Taxonomy.of(tree.levels, sorted(whole, key=lambda p: order.get(p, len(order))))
    return dataset.relabelled(pruned, {path: whole[there] for path, there in moves.items()})
