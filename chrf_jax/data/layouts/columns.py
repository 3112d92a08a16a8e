"""Tells which columns of a table give the photo, the split and the group."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Sequence

from chrf_jax.data import downloads, listing, locating, rows
from chrf_jax.data.dataset import SPLITS
from chrf_jax.data.locating import Finder
from chrf_jax.data.options import NeedsSetting, Options
from chrf_jax.data.taxa import heading_key
from chrf_jax.utils.errors import UserError, some
from chrf_jax.utils.taxonomy import Names
from chrf_jax.utils.user_tables import Table

HELD_OUT = [f"{start}{gap}out" for start in ("hold", "held") for gap in ("", " ", "-", "_")]
SPLIT_WORDS = SPLITS | dict.fromkeys(HELD_OUT, "test")
# Besides `split`. These can mean other things, so their cells must name a split.
SPLIT_HEADINGS = "set", "subset", "partition", "dataset", "data set", "fold", "phase"
GROUP_IDS = "seqid", "sequenceid", "observationid", "gbifid", "occurrenceid"
SIGHTINGS = re.compile(
    "(sighting|sequence|burst|event|encounter|visit|observation|specimen|individual)(id|no)?"
)
FOLDER = re.compile(r".*(folder|dir|directory|path)(name)?")
BOOLEANS = {
    **dict.fromkeys(("1", "1.0", "true", "t", "yes", "y"), True),
    **dict.fromkeys(("0", "0.0", "false", "f", "no", "n", ""), False),
}


def cells(table: Table, name: str) -> list[str]:
    """Gives a column. Unlike `Table.column`, it does not mind an empty or repeated heading."""
    index = table.header.index(name)
    return [row[index] for _, row in table.rows]


def of_photos(table: Table, finder: Finder, options: Options) -> list[str]:
    """Finds the columns whose cells are photos' file names or web addresses."""
    if options.image and set(options.image) <= set(table.header):
        return [options.image[-1]]
    web = _mostly(table, downloads.is_url)
    named = _mostly(table, lambda cell: listing.is_photo(cell.partition("?")[0]))
    found = (
        [name for name in named if name not in web]
        or named
        or [name for name in web if re.search("image|img|photo|picture", name)]
    )
    if found:
        return found
    # A column of class numbers may match the names of a few photos too.
    found = _mostly(table, lambda cell: locating.name_key(cell) in finder.index)
    counts = {name: len(set(cells(table, name))) for name in found}
    return [name for name in found if counts[name] == max(counts.values()) > len(table.rows) / 4]


def _mostly(table: Table, fits: Callable[[str], bool]) -> list[str]:
    samples = {
        name: locating.sample(list(filter(None, cells(table, name)))) for name in table.header
    }
    return [name for name, sample in samples.items() if 2 * sum(map(fits, sample)) > len(sample)]


def image(table: Table, finder: Finder, options: Options) -> Names:
    """Gives the column of photos, after those of their folders if there are any."""
    if options.image and (options.strict or set(options.image) <= set(table.header)):
        return options.image
    found = of_photos(table, finder, options)
    found = [name for name in found if not any(_ends(table, other, name) for other in found)]
    if len(found) != 1:
        raise NeedsSetting(
            f"{table} needs one column of photos' paths, but has {some(found) or 'none'}.\n"
            f"Choose from {some(table.header, 40)}, as in "
            f"{options.flag('image_column', (found or table.header)[0])}"
        )
    names = list(filter(None, cells(table, found[0])))
    if any("/" in name or "\\" in name for name in names):
        return (found[0],)
    beside = (locating.exists(table.file.parent / name) for name in locating.sample(names))
    if len(set(names)) == len(names) and all(beside):
        return (found[0],)
    return _with_folders(table, (found[0],), finder)


def _ends(table: Table, longer: str, shorter: str) -> bool:
    """Tells whether one column only repeats the file names in another."""
    pairs = zip(cells(table, longer), cells(table, shorter), strict=True)
    same = all(locating.cleaned(path).endswith(f"/{name}") for path, name in pairs if name)
    return longer != shorter and same


def _with_folders(table: Table, path: Names, finder: Finder) -> Names:
    """Puts before bare names the columns that are headed as folders, or that lead to the photos."""
    sample = dataclasses.replace(table, rows=list(locating.sample(table.rows)))

    def starts(*columns: str) -> list[int]:
        """Counts for each row the folders from which those cells lead to a photo."""
        paths = filter(None, rows.paths_in(sample, columns))
        return [len(set(finder.starts(locating.cleaned(path)))) for path in paths]

    def names_a_folder(name: str) -> bool:
        """An empty cell leads to a photo too, so one that is filled must do so."""
        paths = ("/".join(filter(None, row)) for _, row in sample.select([name, *path]) if row[0])
        return any(list(finder.starts(locating.cleaned(each))) for each in paths)

    once = [name for name in table.header if name and table.header.count(name) == 1]
    others = [name for name in once if name not in path and any(cells(table, name))]
    headed = [name for name in others if FOLDER.fullmatch(heading_key(name)) and len(path) == 1]
    paths = list(filter(None, rows.paths_in(table, path)))
    ambiguous = len(set(paths)) < len(paths) or max(starts(*path), default=0) > 1
    found = {name: sum(map(bool, starts(name, *path))) for name in others}
    fitting = [name for name in others if ambiguous and 4 * found[name] >= len(sample.rows)]
    fitting = list(filter(names_a_folder, fitting))
    if not headed and not fitting:
        return path
    best = max(headed[::-1] + fitting, key=lambda name: (found[name], len(set(cells(table, name)))))
    return _with_folders(table, (best, *path), finder)


def splits(table: Table, free: Sequence[str], levels: Names) -> tuple[list[str], list[str]]:
    """Finds the columns among `free` that give the split, and each row's split if any do."""
    words = {name: {cell.lower() for cell in set(cells(table, name))} for name in free}
    # A column that is asked for as a level, or is the only one, holds the classes.
    spare = [name for name in free if name not in levels and len(free) > 1]
    named = (
        [name for name in free if name == "split"]
        or [name for name in SPLIT_HEADINGS if words.get(name, set()) & SPLIT_WORDS.keys()]
        or [name for name in spare if len(words[name]) > 1 and words[name] <= SPLIT_WORDS.keys()]
    )
    if named:
        for line, (cell,) in table.select(named[:1]):
            if cell.lower() not in SPLIT_WORDS:
                raise UserError(
                    f"{table.place(line)}: the split is '{cell}', but must be train, val or test."
                )
        return named[:1], [SPLIT_WORDS[cell.lower()] for cell in table.column(named[0])]
    flags = {}
    for name in spare:
        word = re.sub(r"^(is|in|for)[ _.-]?|[ _.-]?(set|split|image|img)$", "", name)
        if word in SPLIT_WORDS and len(set(map(BOOLEANS.get, words[name])) - {None}) == 2:
            flags[name] = SPLIT_WORDS[word]
    if not flags:
        return [], []
    return list(flags), [_flagged(table, line, row, flags) for line, row in table.select([*flags])]


def _flagged(table: Table, line: int, row: list[str], flags: dict[str, str]) -> str:
    truths = [BOOLEANS.get(cell.lower()) for cell in row]
    chosen = set(itertools.compress(flags.values(), truths))
    if None in truths or len(chosen) > 1:
        raise UserError(
            f"{table.place(line)}: {some(flags)} must be true or false, for one split at most."
        )
    if chosen:
        return chosen.pop()
    return "test" if "train" in flags.values() else "train"


def group(table: Table, options: Options) -> Names:
    """Gives the columns that mark one sighting, by the settings or by their headings."""
    if options.group and (options.strict or set(options.group) <= set(table.header)):
        return options.group
    spelt = {heading_key(name): name for name in table.header if name not in options.levels}
    usual = list(GROUP_IDS)
    if {"image_url", "scientific_name"} <= set(table.header):  # iNaturalist's observations
        usual.append("id")
    if options.settings.split_by == "content":  # a split by path has to come out as it always did
        usual += filter(SIGHTINGS.fullmatch, spelt)
        if table.header[:3] == ["path", "split", "group"]:  # as `chrf data` writes it
            usual.append("group")
    return tuple(spelt[name] for name in usual if name in spelt)[:1]
