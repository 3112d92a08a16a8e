"""Sightings from the times at which photos were taken."""

import contextlib
import datetime
import logging
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence

from chrf_jax.data import images
from chrf_jax.data.dataset import ImageFile
from chrf_jax.data.listing import PhotoFile
from chrf_jax.utils import files, threads
from chrf_jax.utils.errors import UserError, some

log = logging.getLogger(__name__)


def by_time(
    photos: Sequence[ImageFile], groups: Sequence[str], gap: float, remarks: list[str]
) -> list[str]:
    """Photos of one folder are one sighting while each follows the last within `gap` seconds.

    A photo that has a group keeps it, and one without a time stays alone.
    """
    found = list(groups)
    folders = defaultdict(list)
    untimed = []
    loose = [i for i, group in enumerate(groups) if not group]
    times = threads.ahead(lambda i: images.time_taken(photos[i]), loose, threads.CORES)
    for i, time in zip(loose, times, strict=True):
        if time:
            folder, name = posixpath.split(str(photos[i]))
            folders[folder].append((time, name, i))
        else:
            untimed.append(photos[i])
    if untimed and not folders:
        raise UserError(
            f"group_gap needs EXIF times, but no photo has one, such as {untimed[0]}."
            "\nUse the camera's own files, or name the sightings in a column."
        )
    if untimed:
        remarks.append(
            f"Photos without an EXIF time are in no sighting ({len(untimed)}): {some(untimed, 3)}."
        )
    taken = set[str]()
    for folder in sorted(folders):
        last = datetime.datetime.min
        name = ""
        for time, _, i in sorted(folders[folder]):
            if not name or (time - last).total_seconds() > gap:
                name = _name(time, photos[i])
                while name in taken:  # another folder has a copy
                    name += "+"
                taken.add(name)
            found[i] = name
            last = time
    return found


def of_paths(paths: Sequence[str | None], groups: Sequence[str], gap: float) -> list[str]:
    """Groups the photos to be predicted as `by_time` does, and logs its remarks."""
    if not gap > 0:
        raise UserError(f"group_gap is {gap:g}, but must be above 0.")
    remarks: list[str] = []
    photos = [PhotoFile(os.path.expanduser(path or "")) for path in paths]
    found = by_time(photos, groups, gap, remarks)
    for remark in remarks:
        log.warning(remark)
    return found


def first_time(paths: Iterable[str]) -> str | None:
    """Gives the earliest of the photos' EXIF times, as in `2026-05-31 22:15:00`."""
    times = (images.time_taken(PhotoFile(os.path.expanduser(path))) for path in paths)
    return min((str(time) for time in times if time), default=None)


def _name(time: datetime.datetime, first: ImageFile) -> str:
    """Names a sighting by its time and first photo, since two cameras may fire at once."""
    content = b""
    with contextlib.suppress(images.Unreadable):
        content = images.read(first)
    return f"{time.isoformat()} {files.checksum(content)[:6]}"
