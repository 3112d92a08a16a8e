"""Finds a data set's classes in another taxonomy, by name."""

import itertools
from collections import defaultdict
from collections.abc import Iterable

from chrf_jax.base.errors import UserError, some
from chrf_jax.base.taxonomy import Names, Taxonomy
from chrf_jax.data.dataset import Dataset


def short(path: Names) -> Names:
    """Without the repeats of a class that ends early."""
    return tuple(name for name, _ in itertools.groupby(path))


def shown(paths: Iterable[Names], most: int = 5) -> str:
    return some(sorted("/".join(short(path)) for path in paths), most)


def by_name(paths: Iterable[Names]) -> dict[str, list[Names]]:
    groups = defaultdict(list)
    for path in paths:
        groups[path[-1]].append(path)
    return groups


def agree(one: Names, other: Names) -> bool:
    """Whether they differ only in the levels that they name."""
    return set(one) <= set(other) or set(other) <= set(one)


def match(dataset: Dataset, tree: Taxonomy) -> dict[Names, Names]:
    """Gives, for each of the data's paths that `tree` knows, its path there.

    The last name decides, at any level. Where it is not unique, the names above it must agree.
    """
    classes = {path for level in tree.lineages for path in level}
    theirs, ours = by_name(classes), by_name(dataset.paths())
    our_depth, their_depth = len(dataset.taxonomy.levels), len(tree.levels)

    def found(path: Names) -> Names | None:
        if our_depth == their_depth and path in classes:
            return path
        options = theirs[path[-1]]
        if len(set(map(short, options))) > 1 or len(ours[path[-1]]) > 1:
            options = [option for option in options if agree(option, path)]

        def fitness(option: Names) -> tuple[bool, bool, int]:
            alike = (len(option) == their_depth) == (len(path) == our_depth)
            return alike, short(option) == short(path), len(option)

        best = max(map(fitness, options), default=None)
        options = [option for option in options if fitness(option) == best]
        if len(options) > 1:
            raise UserError(
                f"The photos of '{path[-1]}' could be any of {shown(options)}.\n"
                "Give their parent too, as a folder or a column, or rename one of the classes."
            )
        return options[0] if options else None

    return {path: there for paths in ours.values() for path in paths if (there := found(path))}
