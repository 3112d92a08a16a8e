"""A file that a long job adds to, and takes up again after any interruption."""

import contextlib
import itertools
import logging
import os
import pathlib
import re
import shutil
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from chrf_jax.utils import files
from chrf_jax.utils.errors import UserError

log = logging.getLogger(__name__)

# Gives the checksum of the photos of the items from `start` up to `stop`, as they are now.
PhotoChecksum = Callable[[int, int], str]


class Progress(NamedTuple):
    """The state of the file after an addition."""

    size: int = 0
    crc: int = 0
    done: int = 0
    photos: str = ""  # the checksum of this addition's photos
    note: str = "[]"  # JSON on one line, which the job wants back when it resumes

    def as_line(self) -> str:
        return " ".join(map(str, self)) + "\n"


@contextlib.contextmanager
def opened(path: str, job: str, photo_checksum: PhotoChecksum) -> Iterator["Resumable"]:
    """job: all that decides the file's content, except the bytes of the photos."""
    import filelock  # predicting to the screen does without it

    if files.is_remote(path):
        raise UserError("A bucket cannot be added to. Give a local file as --output.")
    file = pathlib.Path(files.absolute(path)).resolve()  # a link must lead to the same lock
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(file.with_name(f".{file.name}.lock")).acquire(timeout=0)
    except filelock.Timeout:
        raise UserError(
            f"Another command is writing {file}. Let it finish, or choose another --output."
        ) from None
    with lock:
        yield Resumable(file, job, photo_checksum)


class Resumable:
    """A hidden file beside it names the job, and notes the progress after each addition."""

    def __init__(self, file: pathlib.Path, job: str, photo_checksum: PhotoChecksum) -> None:
        self.file = file
        self._notes = file.with_name(f".{file.name}.progress")
        key = files.checksum(job.encode(errors="backslashreplace"))
        kept = []
        if file.exists():
            kept = _with_the_same_photos(self._intact(self._noted(key)), photo_checksum)
        self.progress = kept[-1] if kept else Progress()
        if file.exists() and file.stat().st_size > self.progress.size:
            self._keep_a_copy()
        lines = [f"{key}\n", *(each.as_line() for each in kept)]
        files.write_text(files.absolute(self._notes), "".join(lines))
        with file.open("ab") as stream:
            stream.truncate(self.progress.size)

    def _noted(self, key: str) -> list[Progress]:
        """The notes, up to the first that an interruption has torn."""
        text = self._notes.read_text(errors="replace") if self._notes.exists() else ""
        first, *lines = text.split("\n")
        if first != key:
            raise UserError(
                f"{self.file} exists, and is not from this model, these photos and these "
                "options. Choose another --output."
            )
        noted = []
        for line in lines[:-1]:
            if not re.fullmatch(r"([0-9]+ ){3}\w+ \[[ -~]*\]", line):
                break
            size, crc, done, photos, note = line.split(" ", 4)
            noted.append(Progress(int(size), int(crc), int(done), photos, note))
        return noted

    def _intact(self, noted: list[Progress]) -> list[Progress]:
        """Those that the file bears out. What follows them was cut short, and is done again."""
        with self.file.open("rb") as stream:
            for count, (before, after) in enumerate(itertools.pairwise([Progress(), *noted])):
                content = stream.read(after.size - before.size)
                is_short = len(content) < after.size - before.size
                if not is_short and zlib.crc32(content, before.crc) == after.crc:
                    continue
                if is_short or b"\0" in content:
                    return noted[:count]
                raise UserError(f"{self.file} has been edited. Choose another --output.")
        return noted

    def _keep_a_copy(self) -> None:
        """What is about to be cut off may be the only record of a photo, or a user's own rows."""
        copy = pathlib.Path(files.name_for_earlier(files.absolute(self.file)))
        shutil.copy2(self.file, copy)
        with copy.open("ab") as stream:
            os.fsync(stream.fileno())
        log.warning("Part of %s is done again. The file as it was is kept as %s.", self.file, copy)

    def notes(self) -> Iterator[str]:
        """Yields the note of each addition so far."""
        with self._notes.open() as stream:
            for line in itertools.islice(stream, 1, None):
                yield line.split(" ", 4)[4]

    def add(self, text: str | bytes, done: int, photos: str, note: str = "[]") -> None:
        """photos: the checksum of the photos that `text` was made from."""
        content = text.encode(errors="backslashreplace") if isinstance(text, str) else text
        before = self.progress
        self.progress = Progress(
            before.size + len(content),
            zlib.crc32(content, before.crc),
            before.done + done,
            photos,
            note,
        )
        for path, added in (self.file, content), (self._notes, self.progress.as_line().encode()):
            with path.open("ab") as stream:
                stream.write(added)
                stream.flush()
                os.fsync(stream.fileno())


def _with_the_same_photos(noted: list[Progress], photo_checksum: PhotoChecksum) -> list[Progress]:
    """The additions before the first whose photos have been replaced, mended or removed."""
    for count, (before, after) in enumerate(itertools.pairwise([Progress(), *noted])):
        if photo_checksum(before.done, after.done) != after.photos:
            log.warning("Some photos have changed since they were answered.")
            return noted[:count]
    return noted
