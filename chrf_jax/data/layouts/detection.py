"""Detects the layout of a file or a folder, and reads it with that layout's reader."""

import itertools
import re
from collections.abc import Iterator

from etils import epath

from chrf_jax.data import downloads, listing, locating, rows
from chrf_jax.data.dataset import ImageFile, split_in
from chrf_jax.data.layouts import camtrap_dp, coco, columns, darwin_core, folders, levels, table
from chrf_jax.data.layouts.label_files import files_near, head
from chrf_jax.data.locating import Finder
from chrf_jax.data.options import NeedsSetting, Options
from chrf_jax.data.rows import LabelledPhoto, LabelledPhotos, Labels
from chrf_jax.utils import files, user_tables
from chrf_jax.utils.errors import UserError, some
from chrf_jax.utils.taxonomy import plain
from chrf_jax.utils.user_tables import Table

LIKE_LABELS = re.compile(
    r".*\.(csv|tsv|xlsx?|ods|jsonl|parquet|mat)"
    r"|(.*(label|annot|class|categor|metadata|taxon|occurrence|train|test|val)[^/]*)\.(txt|json|xml)"
    r"|[^/]*\.json"
)
# The review page's table is read only if it is named, so that it can lie beside its original.
NO_LABELS = re.compile(r"taxonomy|sample.?submission.*|submission|reviewed-\d{8}-.*", re.IGNORECASE)
WOULD_FETCH = "whose photos data.download would fetch"
DETECTED = {"animal", "person", "vehicle", "object"}


def in_file(file: epath.Path, options: Options) -> LabelledPhotos:
    """Reads a table, a COCO file, or the package that the file belongs to."""
    top = file.parent
    if file.suffix.lower() == ".json" and file.name != camtrap_dp.PACKAGE:
        top = top.parent if top.name.lower() in locating.LABEL_FOLDERS else top
        return rows.read(coco.read([file], top, options), Finder(top), options)
    finder = Finder(top)
    described = file.suffix.lower() in (".json", ".xml")
    sheets = [] if described else table.all_in(file)
    # Occurrences that name their own photos need no table of media.
    has_paths = darwin_core.OCCURRENCES.fullmatch(file.name) and any(
        set(columns.of_photos(sheet, finder, options)) - {"associatedmedia"} for sheet in sheets
    )
    if not has_paths:
        for reader in camtrap_dp, darwin_core:
            used = reader.find(top)
            if file in used:
                return rows.read(reader.read(used, top, options), finder, options)
    if described:
        raise UserError(f"{file} describes neither a Darwin Core archive nor a Camtrap DP package.")
    if len(sheets) > 1:
        with_photos = [sheet for sheet in sheets if columns.of_photos(sheet, finder, options)]
        sheets = with_photos or sheets[:1]
    return rows.read(table.read(sheets, finder, options), finder, options)


class Folder:
    """A folder of photos, which its label files label or, if none does, its subfolders' names.

    The class folders start at `top`, and the label files lie in `home`: there or further down.
    """

    def __init__(self, top: epath.Path, home: epath.Path, options: Options) -> None:
        self.top = top
        self.home = home
        self.options = options
        self.files = listing.files_below(top)
        self.photos = list(filter(listing.is_photo, self.files))
        self.finder = Finder(top)
        self.unused: dict[epath.Path, str] = {}  # and why
        # By file, from labels that add nothing but groups and boxes.
        self.repeated: dict[ImageFile, list[LabelledPhoto]] = {}
        where = folders.filed(self.photos, options)
        has_classes = len({names for _, names in where.values() if names}) > 1
        self.classes = {at: filed for at, filed in where.items() if filed[1] and has_classes}
        self.names = {plain(names[-1]) for _, names in self.classes.values()}

    def read(self, taxonomy: str) -> LabelledPhotos:
        found = self._by_label_files() or self._by_folders()
        named = taxonomy, self.options.settings.rename, self.options.box_file
        in_use = filter(None, [*found.files, *named])
        found.reading.remarks += self._on_other_files(set(map(files.absolute, in_use)))
        return found

    def _by_label_files(self) -> LabelledPhotos | None:
        for given, finder in self._label_files():
            found = rows.read(given, finder, self.options)
            why = self._why_folders_win(found)
            if why:
                self.unused |= dict.fromkeys(found.files, why)
                continue
            left_out = itertools.chain(*found.reading.left_out.values())
            listed = {photo.image for photo in found.photos}
            listed.update(map(finder.file, left_out))
            unlisted = [path for path in self.photos if self.finder.file(path) not in listed]
            if unlisted:
                found.reading.left_out["unlisted photos"] = unlisted
            return found
        return None

    def _by_folders(self) -> LabelledPhotos:
        given = folders.read(self.top, self.photos, self.options)
        found = rows.read(given, self.finder, self.options)
        if not self.repeated:
            return found
        photos = [
            photo._replace(group=labelled.group, box=labelled.box)
            for photo in found.photos
            for labelled in self.repeated.get(photo.image, [photo])
        ]
        return found._replace(photos=photos)

    def _label_files(self) -> Iterator[tuple[Labels, Finder]]:
        """A text table at the top comes first, since the user is likely to have written it."""
        at_home = Finder(self.home) if self.home != self.top else self.finder
        claims = {reader: reader.find(self.home) for reader in (camtrap_dp, darwin_core)}
        tried = set(itertools.chain(*claims.values()))

        def untried(found: list[epath.Path]) -> list[epath.Path]:
            found = [
                file for file in found if file not in tried and not NO_LABELS.fullmatch(file.stem)
            ]
            tried.update(found)
            return found

        every = [
            self.top / path for path in self.files if path.lower().endswith(user_tables.SUFFIXES)
        ]
        yield from self._tables(untried(list(filter(self._is_text_at_top, every))), self.finder)
        for reader, found in (claims | {coco: coco.find(self.home)}).items():
            if found:
                yield reader.read(found, self.home, self.options), at_home
        near = files_near(self.home, user_tables.SUFFIXES)
        lists = files_near(self.home, (".txt",))
        near += [
            file for file in lists if split_in(file.stem) or file.stem in ("occurrence", "labels")
        ]
        yield from self._tables(untried(near), at_home)
        yield from self._tables(untried(every), self.finder)

    def _is_text_at_top(self, file: epath.Path) -> bool:
        return file.parent == self.top and file.suffix.lower() in user_tables.TEXT_SUFFIXES

    def _tables(self, found: list[epath.Path], finder: Finder) -> Iterator[tuple[Labels, Finder]]:
        lists = []
        for file in found:
            try:
                sheets = table.all_in(file)
            except UserError as error:
                if self._is_meant_as_labels(file):
                    raise
                self.unused[file] = f"which cannot be read ({str(error).splitlines()[0]})"
                continue
            faults = [self._why_not(sheet, finder) for sheet in sheets]
            lists += [sheet for sheet, fault in zip(sheets, faults, strict=True) if not fault]
            if all(faults):
                self.unused[file] = faults[0]
        # A table of web addresses is often where the others' photos came from.
        local = [
            sheet for sheet in lists if not any(map(downloads.is_url, self._cells(sheet, finder)))
        ]
        lists = local or lists
        if lists:
            try:
                yield table.read(lists, finder, self.options), finder
            except levels.NoNames:
                if not self.classes:
                    raise
                self.unused |= {sheet.file: "which has no column of names" for sheet in lists}

    def _is_meant_as_labels(self, file: epath.Path) -> bool:
        """Tells whether an unreadable table mentions photos, or nothing else labels them."""
        if not self.classes and (split_in(file.stem) or "label" in file.stem.lower()):
            return True
        start = head(file) if file.is_file() else b""
        return any(suffix.encode() in start for suffix in listing.SUFFIXES)

    def _cells(self, sheet: Table, finder: Finder) -> list[str]:
        found = columns.of_photos(sheet, finder, self.options)
        return [cell for name in found for cell in columns.cells(sheet, name) if cell]

    def _why_not(self, sheet: Table, finder: Finder) -> str:
        """Says why the table is no list of labels, or nothing if it is one."""
        if not sheet.rows and not sheet.sheet and self._is_meant_as_labels(sheet.file):
            return ""
        cells = self._cells(sheet, finder)
        if not cells:
            return "which lists no photos. If it is the tree, set data.taxonomy to it"
        if not self.classes:
            return ""
        if any(map(downloads.is_url, cells)):
            return "" if self.options.settings.download else WOULD_FETCH
        headed = any(map(levels.names_classes, sheet.titles))
        by_chance = not headed and 2 * len(sheet.rows) <= len(self.photos)
        if by_chance and not any(map(listing.is_photo, cells)):
            return "which lists no photos, though some of its cells are named like them"
        for name in sheet.header if 2 * len(sheet.rows) < len(self.photos) else ():
            names = set(map(plain, columns.cells(sheet, name)))
            if len(names) == len(sheet.rows) and 2 * len(self.names & names) > len(self.names):
                # A folder that holds a picture of each class is no class.
                listed = {sheet.file.parent / locating.cleaned(cell) for cell in cells}
                covers = {str(file) for file in listed if plain(file.parent.name) not in names}
                self.photos = [path for path in self.photos if self.finder.file(path) not in covers]
                return "which has a row for each class, not for each photo"
        if sheet.file.parent == self.top:
            return ""
        if self.options.levels and self.options.levels[-1] not in sheet.header:
            return "" if headed and not self.options.strict else "which lacks the levels"
        named = headed or levels.NAMES in levels.kinds(sheet, sheet.header).values()
        return "" if named else "which has no column of names"

    def _why_folders_win(self, found: LabelledPhotos) -> str:
        """Says why the folders' names are used instead, or nothing if these labels are."""
        if not self.classes:
            return ""
        start = len(self.finder.file(""))
        pairs = set()  # a split and names by the labels, and the same by the folders
        for photo in filter(lambda photo: photo.names, found.photos):
            folder = folders.folder_of(str(photo.image)[start:])
            pairs.add((photo.split, photo.names, self.classes.get(folder)))
        finest = {plain(names[-1]) for _, names, _ in pairs}
        known = self.options.known
        file = found.files[0]
        if known & self.names and not known & finest:
            return "which names none of the tree's classes"
        if self._is_text_at_top(file):
            return ""
        if not finest & known and (len(finest) < 2 or finest <= DETECTED):
            return "which names no classes to tell apart. To go by it, pass it as the data"
        if "train" not in {split for split, _, _ in pairs}:
            return "which labels no training photo"
        if any(downloads.is_url(photo.id) for photo in found.photos):
            return "" if self.options.settings.download else WOULD_FETCH
        if any(not there or split not in ("train", there[0]) for split, _, there in pairs):
            return ""
        if _same_classes({(names, there[1]) for _, names, there in pairs if there}):
            self.repeated = {}
            for photo in found.photos:
                self.repeated.setdefault(photo.image, []).append(photo)
            return "which says the same as the folders"
        if not self.options.levels and not any(map(levels.names_classes, found.levels)):
            depth = max(len(names) for _, names in self.classes.values())
            numbered = ",".join(folders.level_names(depth))
            raise NeedsSetting(
                f"Both the folders and {file} could give the classes.\nFor the table's, add "
                f"{self.options.flag('level_columns', ','.join(found.levels))} ; for the folders', "
                + self.options.flag("level_columns", numbered)
            )
        return ""

    def _on_other_files(self, used: set[epath.Path]) -> list[str]:
        """Gives remarks on the files that are neither photos nor in use."""
        remarks = [
            f"Passing over {file}, {why}." for file, why in self.unused.items() if file not in used
        ]
        accounted_for = used | self.unused.keys()
        like_labels = []
        rest = []
        for path in self.files:
            if listing.is_photo(path) or "taxonomy." in path.lower():
                continue
            if self.top / path in accounted_for:
                continue
            if LIKE_LABELS.fullmatch(path.lower()):
                like_labels.append(path)
            elif "/" in path:
                rest.append(path)
        if like_labels:
            remarks.append(
                f"Not using these files, which look like labels ({len(like_labels)}): "
                f"{some(like_labels)}. To go by a table or a COCO file, pass it as the data."
            )
        if rest:
            remarks.append(f"Passing over files that are not photos ({len(rest)}): {some(rest)}.")
        return remarks


def _same_classes(pairs: set[tuple[tuple[str, ...], tuple[str, ...]]]) -> bool:
    """Tells whether the labels only spell or number the folders that their photos lie in."""
    ours, theirs = map(set, zip(*pairs, strict=True))
    wrapped = len({names[0] for names in theirs}) == 1  # as in `images/fox`
    alike = all(
        list(map(plain, names)) == list(map(plain, there[-len(names) :]))
        or (len(names) == 1 and names[0].isdigit())
        for names, there in pairs
    )
    return alike and not wrapped and len(pairs) == len(ours) == len(theirs)
