"""What the settings ask of a reader."""

import shlex
from typing import NamedTuple

from etils import epath

from chrf_jax.settings.data import DataSettings
from chrf_jax.utils import files, user_tables
from chrf_jax.utils.errors import UserError
from chrf_jax.utils.taxonomy import Names, plain

PASSED_OVER = "_"  # among the levels, a level of folders that is none
NO_BOXES = "none"  # as `data.boxes`


class NeedsSetting(UserError):
    """The data is ambiguous, and a `data` setting decides."""


class Condition(NamedTuple):
    column: str
    values: set[str]  # in their plain spelling
    wanted: bool


class Options(NamedTuple):
    """How to read the data. The first three are headings, which the data decides if empty."""

    image: Names = ()
    levels: Names = ()
    group: Names = ()
    where: tuple[Condition, ...] = ()
    settings: DataSettings = DataSettings()
    strict: bool = True  # if not, headings that the data lacks are no error: they are another's
    under_taxonomy: bool = False
    keeps_all_classes: bool = False  # of that taxonomy, even those without photos
    known: frozenset[str] = frozenset()  # the names of that taxonomy or of a run, spelt plainly
    prefix: str = "--config.data."  # of the flags that a message suggests

    @classmethod
    def of(cls, data: DataSettings) -> "Options":
        levels = headings(data.level_columns)
        named = [level for level in levels if level != PASSED_OVER]
        if len(set(named)) < len(named):
            raise UserError(f"data.level_columns names a column twice: {data.level_columns}.")
        return cls(
            image=headings(data.image_column),
            levels=levels,
            group=headings(data.group_column),
            where=_conditions(data.where),
            settings=data,
            under_taxonomy=bool(data.taxonomy),
        )

    @property
    def ignores_boxes(self) -> bool:
        return self.settings.boxes.lower() == NO_BOXES

    @property
    def box_file(self) -> str:
        """Gives `data.boxes` if that names a file, and not columns."""
        is_file = self.settings.boxes.lower().endswith((".json", *user_tables.SUFFIXES))
        return self.settings.boxes if is_file else ""

    def reads_boxes_in(self, labels: epath.Path) -> bool:
        """Tells whether a label file's own boxes are read. Those of another file replace them."""
        if self.box_file:
            return files.absolute(self.box_file) == labels
        return not self.ignores_boxes

    def flag(self, key: str, value: str) -> str:
        """Spells a setting so that it can be pasted into a shell."""
        return f"{self.prefix}{key}={shlex.quote(value)}"


def headings(listed: str) -> Names:
    return tuple(filter(None, map(user_tables.heading, listed.split(","))))


def _conditions(where: str) -> tuple[Condition, ...]:
    """Parses text such as `status=validated,reviewed,site!=lab`."""
    conditions = []
    for piece in where.split(",") if where else ():
        column, equals, value = piece.partition("=")
        if equals:
            heading = user_tables.heading(column.removesuffix("!"))
            conditions.append(Condition(heading, {plain(value)}, not column.endswith("!")))
        elif conditions:
            conditions[-1].values.add(plain(piece))
        else:
            raise UserError(f"data.where is '{where}', but must be such as status=validated.")
    return tuple(conditions)
