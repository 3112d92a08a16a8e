"""What every reader gives, and the steps that they share."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath

from chrf_jax.base import files, sheets, tables
from chrf_jax.base.errors import UserError, some
from chrf_jax.base.taxonomy import RANKS, Names, trimmed
from chrf_jax.data import listing
from chrf_jax.data.dataset import SPLITS
from chrf_jax.data.options import Options

log = logging.getLogger(__name__)

Fields = Mapping[str, str]  # by heading

LABEL_FOLDERS = "annotations", "annotation", "labels", "metadata", "meta"
NOTHING_THERE = "empty", "blank"
NO_TAXA = *NOTHING_THERE, "human", "vehicle"  # classes without ranks


class Entry(NamedTuple):
    """A photo as a label file names it."""

    path: str
    split: str
    names: Names  # as far down as they are known, and empty where a level is skipped
    group: str = ""
    place: str = ""  # in the label file


class Photo(NamedTuple):
    id: str
    image: epath.Path
    split: str
    names: Names
    group: str = ""
    place: str = ""


class Labels(NamedTuple):
    layout: str  # words that follow "Reading FILES as"
    files: Sequence[epath.Path]
    levels: Names
    photos: list[Photo]


def split_in(name: str) -> str | None:
    """The split that a name such as `instances_val2017` speaks of."""
    words = re.findall("[a-z]+", name.lower().replace("trainval", "train"))
    return next((SPLITS[word] for word in words if word in SPLITS), None)


def files_near(folder: epath.Path, suffixes: tuple[str, ...]) -> list[epath.Path]:
    """Those in the folder itself, in its splits' folders, and in one such as `annotations`."""
    below, names = listing.children(folder)
    found = [folder / name for name in names if name.lower().endswith(suffixes)]
    for sub in (folder / n for n in below if split_in(n) or n.lower() in LABEL_FOLDERS):
        found += [sub / n for n in listing.children(sub)[1] if n.lower().endswith(suffixes)]
    return found


def splits_of(sources: Sequence[tuple[epath.Path, str]], top: epath.Path) -> list[str]:
    """The split that each label file, or sheet of one, stands for."""

    def split(file: epath.Path, sheet: str) -> str | None:
        folder = "" if file.parent == top else file.parent.name
        if len(sources) == 1:
            return split_in(folder) or SPLITS.get(file.stem.lower(), "train")
        return split_in(sheet) or split_in(folder) or split_in(file.stem)

    splits = list(filter(None, (split(*source) for source in sources)))
    if len(splits) < len(sources):
        names = some(f"{file}, sheet {sheet}" if sheet else file for file, sheet in sources)
        raise UserError(
            f"Several tables list photos: {names}.\nName one of them as the data, call them "
            "train, val and test, or move the others away."
        )
    return splits


def head(file: epath.Path) -> bytes:
    """Enough for a header and its titles, in lower case and without spaces."""
    with file.open("rb") as stream:
        return re.sub(rb"[ _]", b"", b"".join(stream.read(2**14).splitlines()[:8]).lower())


def read_json(file: epath.Path) -> Any:
    try:
        return json.loads(files.read_text(file))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not sound JSON: {error}. Copy or mend it.") from None


def fields_of(item: Mapping[str, Any]) -> dict[str, str]:
    """The plain values of a JSON object, as a table's row would hold them."""
    return {
        tables.heading(key): sheets.text(value).encode(errors="replace").decode()
        for key, value in item.items()
        if not isinstance(value, dict | list)
    }


def with_species(fields: Fields, name: str, rank: str) -> dict[str, str]:
    """Puts a scientific name at its rank. Without other ranks, any name is a finest class."""
    placed = any(fields.get(above) for above in RANKS[:-1])
    rank = rank.lower()
    fine = re.search("species|variety|form|hybrid", rank) if rank else " " in name
    if not placed or (fine and name not in map(fields.get, RANKS[:-1])):
        return {**fields, "species": name}
    if rank in RANKS and not fields.get(rank):
        return {**fields, rank: name}
    return {**fields}


def chosen_levels(
    source: object, known: Collection[str], usual: Iterable[str], options: Options
) -> Names:
    """The fields that the settings name, or else those of `usual` that the data has."""
    if options.binding:
        for name in filter(None, [*options.levels, options.group]):
            if name not in known:
                raise UserError(
                    f"{source} gives no '{name}'. Choose from {some(sorted(known), 40)}."
                )
    if options.levels and options.levels[-1] in known:
        return tuple(name for name in options.levels if name in known)
    return tuple(name for name in usual if name in known and name != options.group)


def names_at(fields: Fields, levels: Names) -> Names:
    names = trimmed(fields.get(level, "") for level in levels)
    return names[-1:] if "".join(names).lower() in NO_TAXA else names


def one_each(photos: Iterable[Photo]) -> list[Photo]:
    """Joins what is said of each photo. One that shows several classes is left out."""
    by_id = defaultdict(list)
    for photo in photos:
        by_id[photo.id].append(photo)
    if twice := [id for id, said in by_id.items() if len({p.split for p in said}) > 1]:
        raise UserError(f"Photos are listed in two splits: {some(twice)}. Keep each in one.")
    kept, mixed = [], []
    for id, said in by_id.items():
        seen = [p for p in said if p.names and p.names[-1].lower() not in NOTHING_THERE] or said
        finest = max(seen, key=lambda photo: len(photo.names))
        if all(finest.names[: len(p.names)] == p.names for p in seen):
            kept.append(finest)
        else:
            mixed.append(id)
    if mixed:
        log.warning("Leaving out photos of several classes (%d): %s.", len(mixed), some(mixed, 3))
    return kept
