"""Tells which columns of a table are the levels. They are never guessed from chance."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from chrf_jax.data import listing, names, placeholders, taxa
from chrf_jax.data.layouts.columns import BOOLEANS, cells
from chrf_jax.data.locating import sample
from chrf_jax.data.options import NeedsSetting, Options
from chrf_jax.utils.errors import UserError, some
from chrf_jax.utils.taxonomy import RANKS, Names, plain
from chrf_jax.utils.user_tables import Table

# What a column can hold, in the words that `chrf data` prints.
NAMES = "names"
NOTES = "notes, by its heading"
ONE_VALUE = "one value"
UNIQUE = "another value in each row"
NUMBERS = "numbers"
CODES = "serial codes"
DATES = "dates"
TRUE_OR_FALSE = "true or false"
CODED = NUMBERS, CODES, TRUE_OR_FALSE  # these are classes only if something else says so
PATTERNS = {
    "JSON": names.JSON,
    DATES: re.compile(
        r"(\d{4}([-/.:_])\d\d?\2\d\d?|\d\d?[-/. ](\d\d?|\w{3,9})[-/. ]\d{2,4})([ T].*)?"
        r"|[A-Za-z]{3,9}\.? \d\d?,? \d{4}.*|\d\d?:\d\d.*|(19|20)\d\d-[01]\d"
        r"|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W+(19|20)\d\d"
    ),
    NUMBERS: re.compile(r"[-+<>~]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)? ?([%+]|[cmk]?[mg])?"),
    TRUE_OR_FALSE: re.compile("true|false|yes|no", re.IGNORECASE),
    "addresses": re.compile(r"\w+://.*"),
}
# The last word of a heading can say that its cells are classes, or that they are not.
CLASS_HEADING = re.compile(
    r"(label|class|category|target|taxon|species|model|kind|type|variant|breed|level\d+)"
    r"( ?(name|id|idx|index|code))?$|^(common|vernacular|english)? ?name$|^y$"
)
NOTES_HEADING = re.compile(
    r"\b(photographer|author|creator|observer|recorder|annotator|reviewer|user|login|by|credits?"
    r"|attribution|licen[cs]e|copyright|rights|source|url|caption|text|prompt|description|notes?"
    r"|comments?|remarks?|width|height|bytes|date|time|year|month|season|status|count|confidence"
    r"|sex|age|view|pose|quality|weather|site|station|location|locality|place|camera|deployment"
    r"|person|hierarchy|file size|bbox.*"
    r"|folder|dir|directory|path|(media|file|mime) ?type|camera (make|model))( name)?$"
)
COMMON_NAME = re.compile("(common|vernacular|english)name")
SHARE_EXPLAINED = 0.8  # of a coarser column's variety, by a finer one: Goodman and Kruskal's λ


class NoNames(UserError):
    """Nothing in the table could be a class."""


def _words(title: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", title).lower()))


def _title(table: Table, heading: str) -> str:
    return table.titles[table.header.index(heading)]


def names_classes(title: str) -> bool:
    """Tells whether a heading says that its cells are classes."""
    says_so = taxa.rank_of(title) not in ("", "order") or CLASS_HEADING.search(_words(title))
    return bool(says_so) and not NOTES_HEADING.search(_words(title))


def kind_of(values: Collection[str]) -> str:
    """Tells what most of some distinct values are: names, numbers, dates, codes and so on."""
    for kind, pattern in PATTERNS.items():
        if 5 * sum(bool(pattern.fullmatch(value)) for value in values) >= 4 * len(values) > 0:
            return kind
    # `S01` and `S02`, or `Station A` and `Station B`. `X3` and `M4` are names, but not `N-007`.
    stems = {re.sub(r"[0-9a-f-]{12,}|\d+|(?<=[a-z _-])[A-Z]$", "#", value) for value in values}
    padded = any(re.search(r"(?<!\d)0\d|\d{5}", value) for value in values)
    few = len(stems) == 1 < len(values) or (padded and 2 * len(stems) <= len(values))
    return CODES if few and all("#" in stem for stem in stems) else NAMES


def kinds(table: Table, free: Sequence[str]) -> dict[str, str]:
    """Tells what each column holds, unless it is empty."""
    found = {}
    for name in free:
        counts = Counter(filter(None, cells(table, name)))
        if not counts:
            continue
        words = _words(_title(table, name))
        named = [value for value in sample(list(counts)) if not placeholders.is_placeholder(value)]
        if NOTES_HEADING.search(words) or all(map(listing.is_photo, counts)):
            found[name] = NOTES
        elif len(counts) == 1 and counts.total() > len(table.rows) / 2:
            found[name] = ONE_VALUE
        elif kind_of(named) != NAMES:
            found[name] = kind_of(named)
        elif re.search(r"\b(id|uuid|number|no|serial)$", words):
            found[name] = CODES
        else:
            found[name] = UNIQUE if len(counts) > max(0.8 * counts.total(), 8) else NAMES
    return found


def chosen(table: Table, kinds: dict[str, str], options: Options) -> Names:
    """Picks the columns that are headed by ranks, or else the columns of names, if they nest."""
    by_rank = ranks(table, kinds)
    if by_rank:
        return by_rank
    found = [name for name in kinds if kinds[name] == NAMES]
    headed = [
        name for name in kinds if names_classes(_title(table, name)) and kinds[name] != "JSON"
    ]
    for name in headed:  # such as a `label` of 0 to 9, unless it only numbers another column
        coded = kinds[name] in CODED and len(_distinct(table, name)) > 1
        numbers_another = any(
            _nests(table, name, other) and _nests(table, other, name) for other in found
        )
        if (coded and not numbers_another) or (kinds[name] == UNIQUE and name != "name"):
            found.append(name)
    found = found or headed[:1]
    levels = nested(table, found)
    if levels:
        return levels
    likely = [name for name in found if name in headed]
    others = [name for name in found if name not in headed]
    if len(likely) == 1 and not any(nested(table, [*likely, other]) for other in others):
        return tuple(likely)

    doubtful = found or [name for name in kinds if kinds[name] in CODED]
    if not doubtful:
        raise _no_names(table, kinds, options)
    first, *others = sorted(
        doubtful, key=lambda name: (name not in headed, -len(_distinct(table, name)))
    )
    chain: Names = (first,)
    for name in others:
        chain = nested(table, [*chain, name]) or chain
    raise NeedsSetting(
        f"It is not clear which columns of {table} are the levels: {some(doubtful, 40)}.\n"
        f"Choose them, coarse to fine, as in {options.flag('level_columns', ','.join(chain))}"
    )


def _no_names(table: Table, kinds: dict[str, str], options: Options) -> NoNames:
    cause = f"{table} has no column of names"
    if kinds:
        cause += ": " + some((f"{name} ({kind})" for name, kind in kinds.items()), 12)
    notes = [options.flag("level_columns", name) for name in kinds if kinds[name] == NOTES]
    cure = f"If one holds the classes, name it, as in {notes[0]}" if notes else "Add one."
    return NoNames(f"{cause}.\n{cure}")


def ranks(table: Table, kinds: dict[str, str]) -> Names:
    """Finds the columns of ranks. One alone is none if it is an everyday word, such as `order`."""
    by_rank: dict[str, str] = {}
    for name in sorted(kinds, key=lambda name: "species" not in name):
        rank = taxa.rank_of(name)
        mostly_given = 2 * cells(table, name).count("") < len(table.rows)
        if rank and (rank in RANKS or mostly_given) and kinds[name] != "JSON":
            by_rank.setdefault(rank, name)
    if kinds.get(by_rank.get("order", "")) == NUMBERS:
        del by_rank["order"]
    common = [name for name in kinds if COMMON_NAME.search(taxa.heading_key(name))]
    if by_rank and common:
        by_rank.setdefault("species", common[0])
    ranks = tuple(by_rank[rank] for rank in taxa.ALL_RANKS if rank in by_rank)
    binomial = by_rank.get("genus", ""), by_rank.get("species", "")
    if len(ranks) < 2 and not any(kinds.get(name, NUMBERS) != NUMBERS for name in binomial):
        return ()
    # An epithet need not nest, since it is joined to its genus.
    pairs = set(itertools.pairwise(ranks)) - {binomial}
    varies = any(len(_distinct(table, name)) > 1 for name in ranks)
    return ranks if varies and all(_nests(table, *pair, share=0.5) for pair in pairs) else ()


def _distinct(table: Table, name: str) -> set[str]:
    return {_key(cell) for cell in set(cells(table, name))} - {""}


def _key(cell: str) -> str:
    return "" if placeholders.is_placeholder(cell) else plain(cell)


def _nests(table: Table, coarse: str, fine: str, share: float = SHARE_EXPLAINED) -> bool:
    """Tells whether the finer name decides the coarser, but for a few slips."""
    parents = defaultdict[str, Counter[str]](Counter)
    overall = Counter[str]()
    pairs = Counter(zip(cells(table, coarse), cells(table, fine), strict=True))
    for (parent, name), count in pairs.items():
        if _key(parent) and _key(name):
            parents[_key(name)][_key(parent)] += count
            overall[_key(parent)] += count
    slips = sum(counts.total() - max(counts.values()) for counts in parents.values())
    variety = overall.total() - max(overall.values(), default=0)
    return slips <= (1 - share) * variety or taxa.are_binomials(pairs)


def nested(table: Table, found: Sequence[str]) -> Names:
    """Orders the columns from coarse to fine, or gives none if they form no tree."""
    gaps = {name: sum(not _key(cell) for cell in cells(table, name)) for name in found}
    if len(found) > 1 and 4 * max(gaps.values()) > 3 * len(table.rows):  # a few cells nest by luck
        return ()
    in_table = sorted(found, key=table.header.index)
    # A coarser level is known for more photos, and has fewer classes.
    by_size = sorted(in_table, key=lambda name: (gaps[name], len(_distinct(table, name))))
    for order in by_size, in_table:
        if all(_nests(table, *pair) for pair in itertools.pairwise(order)):
            return tuple(order)
    return ()


def sightings(table: Table, kinds: dict[str, str], levels: Names) -> Names:
    """Finds a column of codes that divides each class. Whatever they mean, they are groups."""
    classes = len(_distinct(table, levels[-1]))
    for name, kind in kinds.items():
        divides = 2 * classes <= len(_distinct(table, name)) <= len(table.rows) / 2
        if kind == CODES and name not in levels and divides and _nests(table, levels[-1], name, 1):
            return (name,)
    return ()


def one_hot(table: Table, free: Sequence[str]) -> list[list[str]]:
    """Gives the titles that each row has a 1 under, if these are columns of 0 and 1."""

    def is_binary(name: str) -> bool:
        """A few stray cells do not make it a column of names."""
        words = Counter(cell.lower() for cell in cells(table, name))
        strays = sum(
            count
            for word, count in words.items()
            if word not in BOOLEANS or word in ("t", "f", "y", "n")
        )
        return any(words) and 10 * strays <= words.total()

    if len(free) < 2 or not all(map(is_binary, free)):
        return []
    titles = [_title(table, name) for name in free]
    hot = []
    for line, row in table.select(free):
        strays = [cell for cell in row if cell.lower() not in BOOLEANS]
        if strays:
            raise UserError(f"{table.place(line)}: '{strays[0]}' must be 0 or 1, as in other rows.")
        hot.append(list(itertools.compress(titles, (BOOLEANS[cell.lower()] for cell in row))))
    varies = len({title for ones in hot for title in ones}) > 1
    return hot if varies or all(len(ones) == 1 for ones in hot) else []
