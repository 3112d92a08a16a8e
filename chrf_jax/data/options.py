"""What the settings ask of a reader."""

from typing import NamedTuple

from chrf_jax.base import tables
from chrf_jax.base.errors import UserError
from chrf_jax.settings.data import DataSettings


class Options(NamedTuple):
    """The first three are headings. Where they are empty, the data decides."""

    image: str = ""
    levels: tuple[str, ...] = ()
    group: str = ""
    binding: bool = True  # if not, they are only tried first: the tree comes from elsewhere
    classes: frozenset[str] = frozenset()  # the finest names of that tree, if it is a run's
    under_taxonomy: bool = False
    placeholders_as_unknown: bool = False
    download: bool = False
    skip_unreadable: bool = False

    @classmethod
    def of(cls, data: DataSettings) -> "Options":
        levels = tuple(filter(None, map(tables.heading, data.level_columns.split(","))))
        if len(set(levels)) < len(levels):
            raise UserError(f"data.level_columns names a column twice: {data.level_columns}.")
        if (group := tables.heading(data.group_column)) in levels:
            raise UserError(
                f"'{group}' is data.group_column, so take it out of data.level_columns."
            )
        return cls(
            tables.heading(data.image_column),
            levels,
            group,
            under_taxonomy=bool(data.taxonomy),
            placeholders_as_unknown=data.placeholders_as_unknown,
            download=data.download,
            skip_unreadable=data.skip_unreadable,
        )
