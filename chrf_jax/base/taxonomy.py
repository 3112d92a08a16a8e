"""The tree of names. Levels run from coarse to fine."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence

from etils import epath

from chrf_jax.base import files, tables
from chrf_jax.base.errors import UserError, some

SHIPPED = epath.Path(__file__).parent / "taxonomies"
MAX_LEVELS = 16
MAX_CLASSES = 100_000
INVISIBLE = dict.fromkeys(map(ord, "\0\N{ZERO WIDTH SPACE}\N{BYTE ORDER MARK}"))

Names = tuple[str, ...]  # the way from the coarsest level down to a class of any level


def tidy(name: str) -> str:
    """One spelling for names that look the same: macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", " ".join(name.translate(INVISIBLE).split()))


def completed(paths: Iterable[Names], depth: int) -> dict[Names, Names]:
    """Takes each path that no other continues down to `depth`, by repeating its last name."""
    if depth > MAX_LEVELS:
        raise UserError(
            f"The tree has {depth} levels, and the limit is {MAX_LEVELS}. Leave some out."
        )
    distinct = dict.fromkeys(paths)
    continued = {path[:end] for path in distinct for end in range(1, len(path))}
    return {p: p if p in continued else p + p[-1:] * (depth - len(p)) for p in distinct}


def names_in_row(cells: Sequence[str], levels: Sequence[str], place: str) -> Names:
    """A row may end early. A gap could be a merged cell or a skipped rank, so it is refused."""
    if any(re.search(r"[\r\n].*[,;\t]", cell) for cell in cells):
        raise UserError(f"{place}: a name runs on into the next row. Close its quotation mark.")
    cells = list(map(tidy, cells))
    names = tuple(filter(None, cells))
    if "" in cells[: len(names)]:
        raise UserError(
            f"{place}: no {levels[cells.index('')]} is given, but a finer name is.\n"
            "Fill it in, or choose the levels, coarse to fine, with --config.data.level_columns."
        )
    return names


@dataclasses.dataclass(frozen=True)
class Taxonomy:
    """One path a finest class, with one name a level.

    A class that ends early repeats its name. The same name under two parents is two classes.
    """

    levels: tuple[str, ...]
    paths: tuple[Names, ...]

    def __post_init__(self) -> None:
        if len(self.paths) > MAX_CLASSES:
            raise UserError(
                f"The tree has {len(self.paths):,} classes, and the limit is {MAX_CLASSES:,}. "
                "Leave out some classes, or the finest level."
            )

    @classmethod
    def of(cls, levels: Sequence[str], paths: Iterable[Names]) -> "Taxonomy":
        """The smallest tree that holds paths of any length."""
        whole = completed(paths, len(levels)).values()
        return cls(tuple(levels), tuple(path for path in whole if len(path) == len(levels)))

    @functools.cached_property
    def _classes(self) -> list[dict[Names, int]]:
        """Each level's classes, numbered as they first appear."""
        depths = range(1, len(self.levels) + 1)
        prefixes = [dict.fromkeys(path[:depth] for path in self.paths) for depth in depths]
        return [{prefix: label for label, prefix in enumerate(level)} for level in prefixes]

    @functools.cached_property
    def lineages(self) -> list[list[Names]]:
        """[level][class]: the names down to it."""
        return [list(level) for level in self._classes]

    @functools.cached_property
    def names(self) -> list[list[str]]:
        """[level][class]"""
        return [[prefix[-1] for prefix in level] for level in self._classes]

    @property
    def class_counts(self) -> list[int]:
        return [len(level) for level in self._classes]

    @property
    def ancestors(self) -> tuple[tuple[int, ...], ...]:
        """[level][finest class]: its class at that level."""
        return tuple(zip(*map(self.labels, self.paths), strict=True))

    def labels(self, path: Names) -> tuple[int, ...]:
        """One a level, and −1 below the end of a short path."""
        known = tuple(self._classes[level][path[: level + 1]] for level in range(len(path)))
        return known + (-1,) * (len(self.levels) - len(path))

    def path(self, labels: Sequence[int]) -> Names:
        """The inverse of `labels`."""
        level = sum(label >= 0 for label in labels) - 1
        return self.lineages[level][labels[level]]

    def labels_by_name(self) -> dict[str, tuple[int, ...]]:
        """The labels of each finest class, in a tree that repeats none of their names."""
        return {path[-1]: self.labels(path) for path in self.paths}

    def as_csv(self) -> str:
        return tables.as_csv([self.levels, *self.paths])

    @classmethod
    def read(
        cls, name_or_path: epath.PathLike, separators: str = ",;\t", columns: Sequence[str] = ()
    ) -> "Taxonomy":
        """Reads a shipped taxonomy, or a table with a column a level and a row a finest class."""
        shipped = {file.stem: file for file in SHIPPED.glob("*.csv")}
        file = shipped.get(str(name_or_path)) or files.absolute(name_or_path)
        if not file.is_file():
            raise UserError(
                f"The taxonomy {file} is no file, nor one of {some(sorted(shipped), 9)}."
            )
        table = tables.Table.read(file, separators)
        levels = columns or table.header
        rows = table.select(levels)
        paths = [names_in_row(cells, levels, table.place(line)) for line, cells in rows]
        if not any(paths):
            raise UserError(f"{file} has a header but no classes.")
        return cls.of(levels, filter(None, paths))
