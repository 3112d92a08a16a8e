"""What a folder holds: photos, other files, and the junk that desktops leave."""

import logging
import os
from collections.abc import Iterable, Iterator

from etils import epath

from chrf_jax.base import files
from chrf_jax.base.errors import UserError, some

log = logging.getLogger(__name__)

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff"),
    *(".bmp", ".gif", ".avif", ".heic", ".heif", ".mpo"),
)
JUNK = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r", "lost+found"}
MAX_DEPTH = 32


def is_photo(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def children(folder: epath.Path) -> tuple[list[str], list[str]]:
    """The sorted names of its folders and of its files, without junk and hidden ones."""
    try:
        if files.is_remote(folder):  # each `is_dir` is a round trip
            found = {c.name: not is_photo(c.name) and c.is_dir() for c in folder.iterdir()}
        else:
            found = {entry.name: entry.is_dir() for entry in os.scandir(folder)}
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror or error}.") from None
    names = sorted(n for n in found if not n.startswith((".", "~$")) and n.lower() not in JUNK)
    return [name for name in names if found[name]], [name for name in names if not found[name]]


def files_below(folder: epath.Path) -> list[str]:
    """Sorted paths from the folder, with `/`."""
    return sorted(_files_below(folder, MAX_DEPTH))


def photos_below(folder: epath.Path) -> list[str]:
    """Those that are photos. Warns of other files in its subfolders."""
    paths = files_below(folder)
    warn_of_others(paths)
    return list(filter(is_photo, paths))


def warn_of_others(paths: Iterable[str]) -> None:
    if others := [path for path in paths if "/" in path and not is_photo(path)]:
        log.warning(
            "Passing over files that are not photos (%d): %s.", len(others), some(others, 3)
        )


def _files_below(folder: epath.Path, depth: int) -> Iterator[str]:
    if not depth:
        raise UserError(f"{folder} is {MAX_DEPTH} folders deep. Does a link lead in a circle?")
    folders, names = children(folder)
    yield from names
    for name in folders:
        yield from (f"{name}/{path}" for path in _files_below(folder / name, depth - 1))
