"""From the paths that a label file gives to the photos themselves."""

import logging
import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from unicodedata import normalize

from etils import epath

from chrf_jax.base import files
from chrf_jax.base.errors import UserError, some
from chrf_jax.data import downloads, listing
from chrf_jax.data.layouts.labels import Entry, Photo, split_in

log = logging.getLogger(__name__)

SAMPLE = 20
Index = dict[str, list[str]]  # by a file's name, with and without its extension: its paths


def located(entries: Sequence[Entry], file: epath.Path, top: epath.Path) -> list[Photo]:
    """The photos of a label file, with ids that start at `top`. A missing one keeps its path."""
    if broken := next((entry for entry in entries if "\0" in entry.path), None):
        raise UserError(f"{broken.place}: a path holds a null byte. Save the file again as UTF-8.")
    paths = [cleaned(entry.path) for entry in entries]
    start = _start(file, top, [path for path in paths if not downloads.is_url(path)][:SAMPLE])
    prefix = "" if start == top else f"{start.relative_to(top).as_posix()}/"
    photos = [
        Photo(path if files.is_remote(path) else prefix + path, _file(start, path), *entry[1:])
        for path, entry in zip(paths, entries, strict=True)
    ]
    near = [i for i, path in enumerate(paths) if not files.is_remote(path)]
    if files.is_remote(top):  # each look is a round trip
        lost = [] if all(photos[i].image.exists() for i in near[:SAMPLE]) else near
    else:
        lost = [i for i in near if not os.path.isfile(photos[i].image)]
    if lost:
        found = _searched({i: entries[i]._replace(path=paths[i]) for i in near}, top, prefix)
        moved = [i for i in lost if i in found and top / found[i] != photos[i].image]
        for i in moved:
            photos[i] = photos[i]._replace(id=found[i], image=top / found[i])
        if moved:
            example = paths[moved[0]], found[moved[0]]
            log.info("Found photos by their names (%d), such as %s at %s.", len(moved), *example)
    return photos


def cleaned(cell: str) -> str:
    return cell if files.is_remote(cell) else posixpath.normpath(cell.replace("\\", "/"))


def key(path: str) -> str:
    """A file's name, as any system would match it."""
    return normalize("NFC", path.rpartition("/")[2]).casefold()


def index_of(paths: Iterable[str]) -> Index:
    index = defaultdict(list)
    for path in filter(listing.is_photo, paths):
        index[key(path)].append(path)
        index[key(path).rpartition(".")[0]].append(path)
    return dict(index)


def photos_in(folder: epath.Path) -> Index:
    try:
        return index_of(listing.files_below(folder))
    except UserError:  # a label file may lie anywhere, even beside folders that are closed to us
        return {}


def _file(folder: epath.Path, path: str) -> epath.Path:
    if downloads.is_url(path):
        return downloads.file_for(path)
    if files.is_remote(path):
        return files.absolute(path)
    if path.isascii():
        return folder / path
    # Files from macOS have their accents apart from their letters, and a table may not.
    forms = [folder / path, folder / normalize("NFC", path), folder / normalize("NFD", path)]
    return next(filter(exists, forms), forms[0])


def exists(file: epath.Path) -> bool:
    return file.exists() if files.is_remote(file) else os.path.isfile(file)


def _start(file: epath.Path, top: epath.Path, sample: list[str]) -> epath.Path:
    """Paths start beside the label file, at the top, or in the one subfolder with the photos."""

    def has_photos(folder: epath.Path) -> bool:
        return any(exists(_file(folder, path)) for path in sample)

    beside = file.parent
    if start := next(filter(has_photos, [beside, top]), None):
        return start
    found = [beside / name for name in listing.children(beside)[0] if has_photos(beside / name)]
    found = [folder for folder in found if folder.name == file.stem] or found
    return found[0] if len(found) == 1 else beside


def _searched(entries: dict[int, Entry], top: epath.Path, prefix: str) -> dict[int, str]:
    """Finds photos by name. Cameras repeat names, so the folders that they lay in count too."""
    index = photos_in(top)
    real = {posixpath.dirname(path) for paths in index.values() for path in paths}
    batches = defaultdict(list)
    for i, entry in entries.items():
        batches[posixpath.dirname(entry.path), entry.split].append(i)
    listed = {end for folder, _ in batches for end in _ends(folder)}
    # How many of a real folder's last names some listed folder shares.
    claims = {folder: len(_ends(folder) & listed) for folder in real}
    found = {}
    for (folder, split), batch in batches.items():
        ends = _ends(folder)
        options = {i: index.get(key(entries[i].path), []) for i in batch}
        hits = Counter(posixpath.dirname(path) for paths in options.values() for path in paths)
        if folder and prefix + folder in real:
            fitting = {prefix + folder}
        else:  # not one that is more like another listed folder
            fitting = {there for there in hits if len(_ends(there) & ends) == claims[there]}
            best = max((claims[there] for there in fitting), default=0)
            fitting = {there for there in fitting if claims[there] == best}
        if any(len(_within(paths, fitting)) > 1 for paths in options.values()):
            fitting = {there for there in fitting if split_in(there) == split} or fitting
            whole = {there for there in fitting if hits[there] >= len(batch)}
            fitting = whole if len(whole) == 1 else fitting
        for i in batch:
            if len(paths := _within(options[i], fitting)) == 1:
                found[i] = paths[0]
            elif paths and not exists(_file(top / prefix, entries[i].path)):
                raise UserError(
                    f"{entries[i].place}: {entries[i].path} could be any of {some(paths)}.\n"
                    f"Give each photo's whole path from {top}."
                )
    return found


def _within(paths: list[str], folders: set[str]) -> list[str]:
    return [path for path in paths if posixpath.dirname(path) in folders]


def _ends(folder: str) -> set[tuple[str, ...]]:
    parts = tuple(filter(None, normalize("NFC", folder).casefold().split("/")))
    return {parts[start:] for start in range(len(parts))}
