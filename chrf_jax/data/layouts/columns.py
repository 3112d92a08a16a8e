"""Tells what each column of a table of photos holds."""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from chrf_jax.base import tables
from chrf_jax.base.errors import UserError, some
from chrf_jax.base.tables import Table
from chrf_jax.base.taxonomy import MAX_LEVELS, RANKS, Names, names_in, trimmed
from chrf_jax.data import downloads, listing
from chrf_jax.data.dataset import SPLITS
from chrf_jax.data.layouts import locating
from chrf_jax.data.options import Options

log = logging.getLogger(__name__)

SPLIT_WORDS = SPLITS | {
    f"{start}{gap}out": "test" for start in ("hold", "held") for gap in ("", " ", "-", "_")
}
# Besides `split`. These can mean other things, so their cells must name a split.
SPLIT_HEADINGS = "set", "subset", "partition", "dataset", "data set", "fold", "phase"
GROUP_HEADINGS = "seqid", "sequenceid", "observationid", "gbifid", "occurrenceid"
TRUTHS = {
    **dict.fromkeys(("1", "1.0", "true", "t", "yes", "y"), True),
    **dict.fromkeys(("0", "0.0", "false", "f", "no", "n", ""), False),
}
NOTES = re.compile(
    r"(.*[ _])?(photographer|author|creator|credits?|attribution|licen[cs]e|copyright|rights"
    r"|source|url|caption|text|prompt|description|notes?|comments?|width|height|bytes|date)"
)


def of_photos(table: Table) -> list[str]:
    """Those whose cells end like photos' names. Web addresses come second."""
    local = _mostly(table, lambda cell: listing.is_photo(cell) and not downloads.is_url(cell))
    web = _mostly(table, downloads.is_url, of_filled=True)
    return (
        local
        or [name for name in _mostly(table, _ends_like_photo, of_filled=True) if name in web]
        or [name for name in web if re.search("image|img|photo|picture", name)]
    )


def _ends_like_photo(url: str) -> bool:
    return listing.is_photo(url.partition("?")[0])


def of_bare_names(table: Table, index: locating.Index) -> list[str]:
    """Those whose cells name photos without their extension."""
    found = _mostly(table, lambda cell: locating.key(locating.cleaned(cell)) in index)
    counts = {name: len(set(cells(table, name))) for name in found}
    return [name for name in found if counts[name] == max(counts.values()) > len(table.rows) / 4]


def _mostly(table: Table, fits: Callable[[str], bool], of_filled: bool = False) -> list[str]:
    found = []
    for index, name in enumerate(table.header):
        sample = [row[index] for _, row in table.rows[: tables.SAMPLE_ROWS]]
        sample = list(filter(None, sample)) if of_filled else sample
        if 2 * sum(map(fits, sample)) > len(sample):
            found.append(name)
    return found


def cells(table: Table, name: str) -> list[str]:
    """Unlike `Table.column`, this does not mind a heading that is empty or there twice."""
    index = table.header.index(name)
    return [row[index] for _, row in table.rows]


def is_notes(table: Table, name: str) -> bool:
    """Whether it cannot hold classes, by its heading or by how its cells vary."""
    if name in (*RANKS, "label", "category"):
        return False
    count = len(set(cells(table, name)))
    constant = count == 1 and len(table.rows) > 8
    return bool(NOTES.fullmatch(name)) or constant or count > max(0.8 * len(table.rows), 8)


def splits(table: Table, free: Sequence[str], levels: Names) -> tuple[list[str], list[str]]:
    """The columns among `free` that give the split, and each row's split if there are any."""
    words = {name: {cell.lower() for cell in cells(table, name)} for name in free}
    # A column that is asked for as a level, or is the only one, holds the classes.
    spare = [name for name in free if name not in levels and len(free) > 1]
    named = (
        [name for name in free if name == "split"]
        or [name for name in SPLIT_HEADINGS if words.get(name, set()) & SPLIT_WORDS.keys()]
        or [n for n in spare if len(words[n]) > 1 and words[n] <= SPLIT_WORDS.keys()]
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
        if word in SPLIT_WORDS and len(set(map(TRUTHS.get, words[name])) - {None}) == 2:
            flags[name] = SPLIT_WORDS[word]
    if not flags or (_ones(table, free) and max(map(len, _ones(table, free))) < 2):
        return [], []  # among one-hot columns, `train` is a class
    log.info("Taking the split from the column %s.", some(flags))
    return list(flags), [_flagged(table, line, row, flags) for line, row in table.select([*flags])]


def _flagged(table: Table, line: int, row: list[str], flags: dict[str, str]) -> str:
    truths = [TRUTHS.get(cell.lower()) for cell in row]
    chosen = set(itertools.compress(flags.values(), truths))
    if None in truths or len(chosen) > 1:
        raise UserError(
            f"{table.place(line)}: {some(flags)} must be true or false, for one split at most."
        )
    return chosen.pop() if chosen else "test" if "train" in flags.values() else "train"


def group(table: Table, options: Options) -> str:
    if options.group and (options.binding or options.group in table.header):
        return options.group
    spelt = {
        re.sub("[ _.-]", "", name): name for name in table.header if name not in options.levels
    }
    usual = [*GROUP_HEADINGS, "id"] if is_export(table) else GROUP_HEADINGS
    return next(filter(None, map(spelt.get, usual)), "")


def is_export(table: Table) -> bool:
    """Whether iNaturalist or GBIF wrote it, with many columns that are no levels."""
    header = set(table.header)
    gbif = table.file.name == "occurrence.txt" or bool({"gbifid", "occurrenceid"} & header)
    return gbif or {"image_url", "scientific_name"} <= header


def labels(table: Table, free: Sequence[str], options: Options) -> tuple[Names, list[Names]]:
    """The levels among the `free` columns, and each row's names."""
    chosen = [name for name in options.levels if name in table.header]
    if len(chosen) == len(options.levels) and (hot := _ones(table, chosen)):
        if max(map(len, hot)) == 1:
            return _one_hot(table, chosen)
    elif not chosen and _ones(table, rest := _without_notes(table, free)):
        return _one_hot(table, rest)
    if options.levels and options.binding:
        levels = options.levels
    elif options.levels and options.levels[-1] in chosen:
        levels = tuple(chosen)
    else:
        levels = _guessed_levels(table, free)
        log.info("Taking these columns as the levels: %s.", ", ".join(levels))
    return levels, names_in(table, levels)


def _without_notes(table: Table, names: Sequence[str]) -> list[str]:
    return [name for name in names if _is_binary(table, name) or not is_notes(table, name)]


def _is_binary(table: Table, name: str) -> bool:
    """A few stray cells do not make it a column of names."""
    words = [cell.lower() for cell in cells(table, name)]
    strays = sum(word not in TRUTHS or word in ("t", "f", "y", "n") for word in words)
    return any(words) and 10 * strays <= len(words)


def _ones(table: Table, names: Sequence[str]) -> list[list[str]]:
    """If they are one-hot columns, the headings that each row has a 1 under."""
    if len(names) < 2 or not all(_is_binary(table, name) for name in names):
        return []
    titles = [table.titles[table.header.index(name)] for name in names]
    rows = [[TRUTHS.get(cell.lower()) for cell in row] for _, row in table.select(names)]
    varying = sum({True, False} <= set(column) for column in zip(*rows, strict=True))
    hot = [list(itertools.compress(titles, row)) for row in rows]
    return hot if varying > 1 or all(len(ones) == 1 for ones in hot) else []


def _one_hot(table: Table, names: Sequence[str]) -> tuple[Names, list[Names]]:
    hot = _ones(table, names)
    for (line, row), ones in zip(table.select(names), hot, strict=True):
        if strays := [cell for cell in row if cell.lower() not in TRUTHS]:
            raise UserError(f"{table.place(line)}: '{strays[0]}' must be 0 or 1, as in other rows.")
        if len(ones) > 1:
            raise UserError(
                f"{table.place(line)}: the photo has several classes, {some(ones)}.\n"
                "Give each row a single 1, or remove such rows."
            )
    # Roboflow has a column for the photos that have no class.
    return ("label",), [trimmed(n for n in ones if n != "Unlabeled") for ones in hot]


def _ranks(names: Collection[str]) -> list[str]:
    """The columns that are Linnaean ranks, from the coarsest."""
    return [n for rank in RANKS for n in (rank, f"taxon_{rank}_name") if n in names]


def _guessed_levels(table: Table, free: Sequence[str]) -> Names:
    columns = {name: column for name in free if any(column := table.column(name))}
    if not columns:
        raise UserError(f"{table} has no column of names. Add one for each level.")
    constant = [name for name, column in columns.items() if len(set(column)) == 1]
    if 0 < len(constant) < len(columns):
        log.info("Passing over columns that hold a single value: %s.", some(constant))
        columns = {name: column for name, column in columns.items() if name not in constant}
    ranks = _ranks(columns)
    if len(ranks) == len(columns) and _form_a_tree([columns[name] for name in ranks]):
        return tuple(ranks)
    if _skips_a_level(list(columns.values())) and _form_a_tree(list(columns.values())):
        return tuple(columns)
    # A coarser level is known for more photos, and has fewer classes.
    levels = sorted(columns, key=lambda name: (columns[name].count(""), len(set(columns[name]))))
    if len(levels) == 1 or _form_a_tree([columns[name] for name in levels]):
        return tuple(levels)
    if is_export(table):
        finest = [name for name in ("scientific_name", "scientificname") if name in columns]
        if found := ranks if ranks and "species" in ranks[-1] else ranks + finest[:1]:
            return tuple(found)
    raise UserError(
        f"The columns of {table} do not all look like levels: {some(columns, 40)}.\n"
        "Choose them, coarse to fine, as in --config.data.level_columns=family,species."
    )


def _skips_a_level(columns: list[list[str]]) -> bool:
    """Whether a middle column has gaps, although the next one divides its classes."""
    for coarse, fine in itertools.pairwise(columns[1:]):
        pairs = set(zip(coarse, fine, strict=True))
        both = [pair for pair in pairs if all(pair)]
        divides = len({name for name, _ in both}) < len({name for _, name in both})
        if divides and any(below and not name for name, below in pairs):
            return True
    return False


def _form_a_tree(columns: list[list[str]]) -> bool:
    """False if one column looks like notes, like an id, or like a trait such as sex."""
    ones = sum(10 * (c.count("0") + c.count("1")) > 7 * len(c) for c in columns)
    if len(columns) > MAX_LEVELS or ones > 2:  # such as one-hot columns beside another
        return False
    for parents, column in zip([[""] * len(columns[0]), *columns], columns, strict=False):
        filled = len(column) - column.count("")
        parent_counts = Counter(name for _, name in set(zip(parents, column, strict=True)) if name)
        names, shared = len(parent_counts), sum(count > 1 for count in parent_counts.values())
        if 4 * filled < len(column) or names > max(0.8 * filled, 8) or 2 * shared > names:
            return False
    return not any(_numbers(*pair) for pair in itertools.permutations(columns, 2))


def _numbers(column: list[str], names: list[str]) -> bool:
    """Whether the column only numbers the classes of another."""
    pairs = set(zip(column, names, strict=True))
    return "".join(column).isdigit() and len(pairs) == len(set(column)) == len(set(names))
