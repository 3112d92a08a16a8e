"""Lays photos out in a folder for each class, as links or copies. The originals are only read."""

import contextlib
import itertools
import json
import logging
import os
import pathlib
import re
from collections.abc import Iterable

from chrf_jax.data import matching
from chrf_jax.reporting.counts import Entry, why_unanswered
from chrf_jax.utils import files
from chrf_jax.utils.errors import UserError

log = logging.getLogger(__name__)

NOTE = ".chrf-sorted.json"  # says where each photo was put
NOT_IN_A_NAME = re.compile(r'[\0-\x1f/\\:*?"<>|]|^\.|[. ]$')
MAX_NAME_BYTES = 180


def sort(entries: Iterable[Entry], folder: str | os.PathLike[str], *, copy: bool = False) -> None:
    """Puts a link to each photo, or a copy, into `folder`, below the names of its answer.

    A second call moves only the photos whose answers have changed.
    """
    classes: dict[str, set[str]] = {}  # by photo
    for entry in entries:
        answer = entry["answer"]
        names = matching.short(answer["lineage"]) if answer else [why_unanswered(entry)]
        for path in entry.get("paths", [entry["path"]]):
            if path is None:
                raise UserError("Only files can be sorted, and not arrays or Pillow images.")
            classes.setdefault(str(files.absolute(path)), set()).add("/".join(map(_safe, names)))
    top = check(folder, classes)
    top.mkdir(parents=True, exist_ok=True)
    placed = _noted(top)
    files.write_text(files.absolute(top / NOTE), json.dumps(placed))

    # Cameras repeat their files' names, so a name also tells the photo's folder.
    shared = len(os.path.commonprefix([photo.split("/")[:-1] for photo in classes]))
    try:
        for photo, wanted in classes.items():
            if not files.absolute(photo).exists():  # a detector may list one that is gone
                continue
            name = _safe("_".join(photo.split("/")[shared:]))
            earlier = placed.setdefault(photo, {})
            for stale in earlier.keys() - wanted:
                _remove(top / stale / earlier.pop(stale), photo)
            for place in sorted(wanted):
                file = top / place / earlier.get(place, name)
                if place not in earlier or os.path.lexists(file):  # or the user has moved it
                    earlier[place] = _put(photo, file, copy)
    finally:
        files.write_text(files.absolute(top / NOTE), json.dumps(placed))
    log.info("Sorted the photos into %s.", top)


def check(folder: str | os.PathLike[str], photos: Iterable[str]) -> pathlib.Path:
    """Accepts a folder that is new, empty or from an earlier sorting, and holds no original."""
    if files.is_remote(folder):
        raise UserError("Photos cannot be sorted into a bucket. Give a local folder.")
    top = pathlib.Path(files.absolute(folder))
    is_taken = top.exists() and (not top.is_dir() or any(top.iterdir()))
    if is_taken and not (top / NOTE).exists():
        raise UserError(f"{top} is not an empty folder. Sort into another.")
    inside = os.path.join(top.resolve(), "")
    folders = {os.path.dirname(os.path.expanduser(photo)) for photo in photos}
    if any(os.path.join(os.path.realpath(each), "").startswith(inside) for each in folders):
        raise UserError(f"{top} holds photos that are to be sorted. Sort into another folder.")
    return top


def _noted(top: pathlib.Path) -> dict[str, dict[str, str]]:
    """Gives for each photo the name that it has in each of its classes' folders."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        if any(file.is_dir() for file in top.iterdir()):  # or the user has emptied it
            return json.loads((top / NOTE).read_bytes())
    return {}


def _safe(name: str) -> str:
    """Makes a name that any system allows, and that cannot lead out of its folder."""
    end = os.fsdecode(os.fsencode(name)[-MAX_NAME_BYTES:])
    return NOT_IN_A_NAME.sub("_", end)


def _stands_for(file: pathlib.Path, photo: str) -> bool:
    if file.is_symlink():
        return os.readlink(file) == photo
    return file.is_file() and file.read_bytes() == files.absolute(photo).read_bytes()


def _remove(file: pathlib.Path, photo: str) -> None:
    if _stands_for(file, photo) and str(file) != photo:
        file.unlink()
    elif file.exists():
        log.warning("%s now has another answer, but %s differs from it, and stays.", photo, file)


def _put(photo: str, wanted: pathlib.Path, copy: bool) -> str:
    """Gives the name under which it was put, since it overwrites nothing."""
    numbered = (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))
    names = itertools.chain([wanted], numbered)
    file = next(each for each in names if not os.path.lexists(each) or _stands_for(each, photo))
    if file.exists() and not (copy and file.is_symlink()):
        return file.name
    file.parent.mkdir(parents=True, exist_ok=True)
    if not copy and not files.is_remote(photo):
        with contextlib.suppress(OSError):  # memory cards have no links, and Windows may not
            file.symlink_to(photo)
            return file.name
    files.write_bytes(files.absolute(file), files.absolute(photo).read_bytes())
    if not files.is_remote(photo):
        original = os.stat(photo)
        os.utime(file, ns=(original.st_atime_ns, original.st_mtime_ns))
    return file.name
