"""Which reader a file or folder gets, and what is said of the label files that are not used."""

import functools
import logging
import posixpath
import re
from collections.abc import Iterable, Iterator
from unicodedata import normalize

from etils import epath

from chrf_jax.base import tables
from chrf_jax.base.errors import UserError, some
from chrf_jax.base.tables import Table
from chrf_jax.data import downloads, listing
from chrf_jax.data.layouts import (
    camtrap_dp,
    coco,
    columns,
    darwin_core,
    folders,
    locating,
    rivals,
    table,
)
from chrf_jax.data.layouts.labels import LABEL_FOLDERS, Labels, Photo, files_near, split_in
from chrf_jax.data.options import Options

log = logging.getLogger(__name__)

LIKE_LABELS = re.compile(
    r".*\.(csv|tsv|xlsx?|ods|jsonl|parquet|mat)"
    r"|(.*(label|annot|class|categor|metadata|taxon|occurrence|train|test|val)[^/]*)\.(txt|json|xml)"
    r"|[^/]*\.json",
    re.IGNORECASE,
)


def in_file(file: epath.Path, options: Options) -> Labels:
    top = file.parent
    if file.suffix.lower() == ".json" and file.name != camtrap_dp.PACKAGE:
        return coco.read([file], top.parent if top.name.lower() in LABEL_FOLDERS else top, options)
    described = file.suffix.lower() in (".json", ".xml")
    found = [] if described else Table.all_in(file)
    lists = [sheet for sheet in found if _photo_columns(sheet, options)]
    has_paths = any(set(_photo_columns(sheet, options)) - {"associatedmedia"} for sheet in lists)
    on_its_own = has_paths and darwin_core.OCCURRENCES.fullmatch(file.name)
    for reader in () if on_its_own else (camtrap_dp, darwin_core):
        if file in (used := reader.find(top)):
            return reader.read(used, top, options)
    if described:
        raise UserError(f"{file} describes neither a Darwin Core archive nor a Camtrap DP package.")
    if len(found) > 1 and not lists:
        index = locating.photos_in(top)
        lists = [sheet for sheet in found if columns.of_bare_names(sheet, index)]
    return table.read(lists or found[:1], top, options)


def _photo_columns(sheet: Table, options: Options) -> list[str]:
    chosen = options.image and options.image in sheet.header
    return [options.image] if chosen else columns.of_photos(sheet)


def _of_addresses(sheet: Table) -> bool:
    return any(
        any(map(downloads.is_url, columns.cells(sheet, name))) for name in columns.of_photos(sheet)
    )


class Folder:
    """A folder of photos, which label files compete with the names of its subfolders to label.

    The class folders start at `top`, and the label files lie in `home`: there or further down.
    """

    def __init__(self, top: epath.Path, home: epath.Path, options: Options) -> None:
        self.top, self.home, self.options = top, home, options
        self.files = listing.files_below(top)
        self.photos = list(filter(listing.is_photo, self.files))
        self.unused: dict[epath.Path, str] = {}  # and why
        self.covers: set[str] = set()  # photos that only a catalogue lists
        self.groups: dict[str, str] = {}

    def read(self, tree: str) -> Labels:
        found = self._by_label_files()
        if found:
            listed = {self._path(photo.image) for photo in found.photos}
            if left := [p for p in self.photos if normalize("NFC", p) not in listed]:
                log.warning("Leaving out unlisted photos (%d): %s.", len(left), some(left, 3))
        self._remark({*(found.files if found else ()), epath.Path(tree)})
        if found:
            return found
        found = folders.read(
            self.top, [p for p in self.photos if p not in self.covers], self.options
        )
        if not self.groups:
            return found
        photos = [p._replace(group=self.groups.get(self._path(p.image), "")) for p in found.photos]
        return found._replace(photos=photos)

    @functools.cached_property
    def classed(self) -> dict[str, rivals.Filed]:
        """The photos that the folders give a split and a class, if there are two classes."""
        filed = {normalize("NFC", p): at for p, at in folders.filed(self.photos).items() if at[1]}
        return filed if len({names for _, names in filed.values()}) > 1 else {}

    @functools.cached_property
    def index(self) -> locating.Index:
        return locating.index_of(self.photos)

    def _path(self, file: epath.PathLike) -> str:
        return normalize("NFC", str(file)).removeprefix(normalize("NFC", f"{self.top}/"))

    def _by_label_files(self) -> Labels | None:
        """A text table at the top comes first, since the user is likely to have written it."""
        claims = [(reader, reader.find(self.home)) for reader in (camtrap_dp, darwin_core)]
        claimed = {file for _, files in claims for file in files}
        near = files_near(self.home, (*tables.SUFFIXES, "occurrence.txt"))
        near = [f for f in near if f not in claimed and f.stem.lower() != "taxonomy"]
        plain = [
            f for f in near if f.parent == self.top and f.suffix.lower() in tables.TEXT_SUFFIXES
        ]
        lists = list(self._lists(plain))
        if whole := [sheet for sheet in lists if _photo_columns(sheet, self.options)]:
            return table.read(
                [t for t in whole if not _of_addresses(t)] or whole, self.top, self.options
            )
        for reader, files in [*claims, (coco, coco.find(self.home))]:
            if files:
                found = reader.read(files, self.home, self.options)
                paths = [p.id if downloads.is_url(p.id) else str(p.image) for p in found.photos]
                if self.classed and not self._lists_theirs(paths, self.home, set(self.classed)):
                    self.unused |= dict.fromkeys(files, "which labels none of the folders' photos")
                elif self._beats_folders(found):
                    return found
        others = [file for file in near if file not in plain]
        return self._by_tables(lists or list(self._lists(others)))

    def _by_tables(self, lists: list[Table]) -> Labels | None:
        if not lists:
            return None
        try:
            found = table.read(lists, self.home, self.options)
        except UserError as error:
            if not self._naming_folders(lists[0]):
                raise
            cause = str(error).partition("\n")[0].rstrip(".")
            self.unused |= {
                t.file: f"since the folders give its classes too ({cause})" for t in lists
            }
            return None
        if self.classed and "train" not in {photo.split for photo in found.photos}:
            self.unused |= dict.fromkeys(found.files, "which labels no training photo")
            return None
        return found if self._beats_folders(found) else None

    def _lists(self, files: list[epath.Path]) -> Iterator[Table]:
        """The tables that label the photos."""
        for file in files:
            if re.fullmatch("sample.?submission.*|submission", file.stem, re.IGNORECASE):
                self.unused[file] = "which is a form for answers"
                continue
            try:
                sheets = Table.all_in(file)
            except UserError as error:
                if self._mentions_photos(file):
                    raise
                self.unused[file] = f"which cannot be read ({str(error).splitlines()[0]})"
                continue
            faults = list(map(self._why_not, sheets))
            yield from (sheet for sheet, fault in zip(sheets, faults, strict=True) if not fault)
            if all(faults):
                self.unused[file] = faults[0]

    def _named_as_labels(self, file: epath.Path) -> bool:
        """Where the folders give no classes either, such a file must not be passed over."""
        name = self._path(file).lower()
        return not self.classed and (split_in(name) == "train" or "label" in name)

    def _mentions_photos(self, file: epath.Path) -> bool:
        """Whether a table that cannot be read may have been meant as the labels."""
        if not file.is_file():
            return False
        if self._named_as_labels(file):
            return True
        with file.open("rb") as stream:
            text = stream.read(2**20).replace(b"\0", b"").decode(errors="replace")
        names = set(filter(listing.is_photo, map(str.strip, re.split(r'[,;\t\r\n"/\\]', text))))
        theirs = {locating.key(path) for path in self.classed}
        return any(locating.key(name) in theirs for name in names) if theirs else bool(names)

    def _why_not(self, sheet: Table) -> str:
        """Why the table is no list of labels, or nothing if it is one."""
        if not sheet.rows and not sheet.sheet and self._named_as_labels(sheet.file):
            return ""
        if not (found := _photo_columns(sheet, self.options) or self._bare_names(sheet)):
            tree = (
                ""
                if self.options.under_taxonomy
                else ". If it is the tree, set data.taxonomy to it"
            )
            return f"which lists no photos{tree}"
        if not self.classed:
            return ""
        cells = [cell for name in found for cell in columns.cells(sheet, name) if cell]
        named = self._catalogued(sheet)
        theirs = {p for p, (_, names) in self.classed.items() if not named or named & set(names)}
        if not self._lists_theirs(cells, sheet.file.parent, theirs):
            listed = {self._path(sheet.file.parent / locating.cleaned(cell)) for cell in cells}
            there = [path for path in listed if locating.exists(self.top / path)]
            split = any(split_in(path.partition("/")[0]) for path in theirs)
            if named or not there or (split and len(there) < len(theirs)):
                self.covers.update(there)
                web = "; data.download would fetch its own" * any(map(downloads.is_url, cells))
                return f"which lists none of the photos in the class folders{web}"
        rest = [name for name in sheet.header if name not in found]
        if any(name in self.options.levels or not columns.is_notes(sheet, name) for name in rest):
            return ""
        return "" if split_in(sheet.file.stem) else "which has no column that looks like classes"

    def _bare_names(self, sheet: Table) -> list[str]:
        """Any column of numbers may match a few photos' names, so it must match most."""
        found = columns.of_bare_names(sheet, self.index)
        if not found or not self.classed:
            return found
        keys = {locating.key(locating.cleaned(cell)) for cell in columns.cells(sheet, found[0])}
        homes = {posixpath.dirname(path) for key in keys for path in self.index.get(key, ())}
        homes = {home for home in homes if split_in(home) != "test"} or homes
        count = sum(posixpath.dirname(path) in homes for path in self.photos)
        return found if 2 * len(sheet.rows) > count and not self._catalogued(sheet) else []

    def _naming_folders(self, sheet: Table) -> list[list[str]]:
        """The columns whose cells are mostly the names of class folders."""
        names = {names[-1] for _, names in self.classed.values()}
        every = (columns.cells(sheet, name) for name in sheet.header)
        return [cells for cells in every if 2 * len(names & set(cells)) > len(names) > 0]

    def _catalogued(self, sheet: Table) -> set[str]:
        """The class folders that it names, if it has one row for each."""
        return next((set(c) for c in self._naming_folders(sheet) if len(set(c)) == len(c)), set())

    def _lists_theirs(self, cells: Iterable[str], start: epath.Path, theirs: set[str]) -> bool:
        def is_theirs(path: str) -> bool:
            if downloads.is_url(path):
                return self.options.download
            if locating.exists(start / path):
                return self._path(start / path) in theirs
            return any(
                normalize("NFC", p) in theirs for p in self.index.get(locating.key(path), ())
            )

        return any(is_theirs(locating.cleaned(cell)) for cell in cells)

    def _beats_folders(self, found: Labels) -> bool:
        """If the labels add nothing to the class folders, the folders only take their groups."""
        if why := self.classed and rivals.why_folders_win(found, self._filed, self.options):
            self.groups = {self._path(photo.image): photo.group for photo in found.photos}
            self.unused |= dict.fromkeys(found.files, why)
        return not why

    def _filed(self, photo: Photo) -> rivals.Filed | None:
        return self.classed.get(self._path(photo.image))

    def _remark(self, used: set[epath.Path]) -> None:
        others = [p for p in self.files if not listing.is_photo(p) and self.top / p not in used]
        others = [p for p in others if self.top / p not in self.unused]
        like = [
            p for p in others if LIKE_LABELS.fullmatch(p.lower()) and "taxonomy." not in p.lower()
        ]
        for file, why in self.unused.items():
            log.warning("Passing over %s, %s.", file, why)
        if like:
            log.warning(
                "Not using these files, which look like labels (%d): %s. To go by a table or a "
                "COCO file, pass it as the data.",
                len(like),
                some(like),
            )
        listing.warn_of_others(sorted(set(others) - set(like)))
