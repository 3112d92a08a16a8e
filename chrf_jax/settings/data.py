"""The `data` settings that say which photos there are, and what they show."""

import dataclasses

from chrf_jax.settings.schema import Share


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataSettings:
    name: str = "cub"
    root: str = ""
    taxonomy: str = ""
    image_column: str = ""
    level_columns: str = ""
    group_column: str = ""
    keep_groups: bool = True
    placeholders_as_unknown: bool = False
    download: bool = False
    skip_unreadable: bool = False
    test_share: Share = 0.2
    validation_share: Share = 0.0
