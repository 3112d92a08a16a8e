"""A file that a long job adds to, and takes up again after any interruption."""

import os
import pathlib
import zlib

from chrf_jax.base import files
from chrf_jax.base.errors import UserError


class Resumable:
    """A hidden file beside it names the job, and notes the size and CRC after each addition."""

    def __init__(self, path: str, job: str) -> None:
        if files.is_remote(path):
            raise UserError("A bucket cannot be added to. Give a local file as --output.")
        self.file = pathlib.Path(files.absolute(path))
        self._notes = self.file.with_name(f".{self.file.name}.progress")
        self._crc = self._size = self.done = self.failures = 0
        kept = [files.checksum(job.encode(errors="backslashreplace"))]
        if self.file.exists():
            notes = (
                self._notes.read_text(errors="replace").split("\n")[:-1]
                if self._notes.exists()
                else []
            )
            if notes[:1] != kept:
                raise UserError(
                    f"{self.file} exists, and is not from this model, these photos and these "
                    "options. Choose another --output."
                )
            kept += self._sound(notes[1:])
            # A disk that dropped out fails all that follows, so the last failures are tried again.
            while len(kept) > 2 and kept[-1].split()[3] != kept[-2].split()[3]:
                kept.pop()
            if kept[1:]:
                self._size, self._crc, self.done, self.failures = map(int, kept[-1].split())
        self.file.parent.mkdir(parents=True, exist_ok=True)
        files.write_text(files.absolute(self._notes), "".join(f"{line}\n" for line in kept))
        with self.file.open("ab") as file:
            file.truncate(self._size)

    def _sound(self, notes: list[str]) -> list[str]:
        """Those that the file bears out. What follows them was cut short, and is done again."""
        with self.file.open("rb") as file:
            for count, note in enumerate(notes):
                if len(fields := note.split()) != 4 or not all(map(str.isdigit, fields)):
                    return notes[:count]
                size, crc, _, _ = map(int, fields)
                content = file.read(size - self._size)
                if len(content) < size - self._size or b"\0" in content:
                    return notes[:count]
                if zlib.crc32(content, self._crc) != crc:
                    raise UserError(f"{self.file} has been edited. Choose another --output.")
                self._size, self._crc = size, crc
        return notes

    @property
    def is_empty(self) -> bool:
        return not self._size

    def add(self, text: str, done: int, failures: int) -> None:
        content = text.encode(errors="backslashreplace")
        self._size, self._crc = self._size + len(content), zlib.crc32(content, self._crc)
        self.done, self.failures = self.done + done, self.failures + failures
        note = f"{self._size} {self._crc} {self.done} {self.failures}\n".encode()
        for path, added in (self.file, content), (self._notes, note):
            with path.open("ab") as file:
                file.write(added)
                file.flush()
                os.fsync(file.fileno())
