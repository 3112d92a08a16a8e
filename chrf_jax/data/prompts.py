"""Words a class as the text that a photo is compared with."""

import re
from collections.abc import Sequence

from chrf_jax.data import matching
from chrf_jax.utils import user_tables
from chrf_jax.utils.errors import UserError, some
from chrf_jax.utils.taxonomy import Names

FIELD = re.compile(r"\{([^{}]*)\}")
OWN_FIELDS = "name", "lineage"


def check(prompt: str, levels: Sequence[str]) -> None:
    for wording in prompt.split("|"):
        fields = set(map(user_tables.heading, FIELD.findall(wording)))
        if not fields or fields - {*OWN_FIELDS, *levels}:
            choices = some((f"{{{field}}}" for field in (*OWN_FIELDS, *levels)), 20)
            raise UserError(f"data.prompt has '{wording}', but each wording must use {choices}.")


def worded(prompt: str, levels: Sequence[str], path: Names, common_name: str) -> list[str]:
    """Gives a class's text for each of the prompt's wordings."""
    path = tuple(map(_spoken, path))
    above = matching.short(path)
    # `Larus` adds nothing in front of `Larus argentatus`.
    lineage = [a for a, b in zip(above, [*above[1:], ""], strict=True) if not b.startswith(f"{a} ")]
    if common_name and common_name != path[-1]:
        lineage.append(f"with common name {common_name}")  # as BioCLIP was trained
    fields = dict(zip(levels, path, strict=True))
    fields["name"] = common_name or path[-1]
    fields["lineage"] = " ".join(lineage)
    return [
        FIELD.sub(lambda field: fields[user_tables.heading(field[1])], wording.strip())
        for wording in prompt.split("|")
    ]


def _spoken(name: str) -> str:
    """Gives `Herring Gull` for a folder's `062.Herring_Gull`."""
    return re.sub(r"^\d+[._]+(?=[^\W\d])", "", name).replace("_", " ")
