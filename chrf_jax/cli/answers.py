"""Puts the questions of `chrf predict` to the model, a part at a time."""

import collections
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from chrf_jax.data import given, images, sightings
from chrf_jax.data.questions import Question, Questions
from chrf_jax.utils import files, threads
from chrf_jax.utils.errors import UserError

PART_SECONDS = 3  # a part that takes less is doubled

Entry = dict[str, Any]  # as `Model.predict` gives it for a group
Predict = Callable[..., list[Entry]]  # `Model.predict`, with the options filled in


class Answered(NamedTuple):
    question: Question
    folder: str
    time: str | None  # of its first photo
    entries: list[Entry]  # one for each subject, and none if the model saw no photo
    checksums: Sequence[str] = ()  # of its photos, if they were asked for

    @property
    def unreadable(self) -> list[str]:
        read = {path for entry in self.entries for path in entry["paths"]}
        return [path for path in self.question.paths if path not in read]

    def to_count(self) -> list[Entry]:
        """Gives its entries and one for each photo without a box, as counting and sorting need."""
        empty = [{"path": path, "answer": None, "box": None} for path in self.question.empty]
        shared = {"folder": self.folder, "time": self.time, "group": self.question.group}
        return [entry | shared for entry in (*self.entries, *empty)]


def of(asked: Questions, start: int, predict: Predict, with_checksums: bool) -> Iterator[Answered]:
    """Parts begin small, for a quick first answer, and grow to keep the devices busy."""
    size = 1
    while start < len(asked.asked):
        began = time.monotonic()
        part = asked.asked[start : start + size]
        # Taken first, so that a photo which is replaced meanwhile counts as changed.
        checksums = _checksums(part) if with_checksums else [[] for _ in part]
        photos = [question.photos for question in part]
        times = list(threads.ahead(sightings.first_time, photos, threads.CORES))
        entries = _entries(part, predict)
        start += len(part)
        if time.monotonic() - began < PART_SECONDS:
            size *= 2
        for n, question in enumerate(part):
            yield Answered(question, asked.folder_of(question), times[n], entries[n], checksums[n])


def _entries(part: Sequence[Question], predict: Predict) -> dict[int, list[Entry]]:
    paths = [path for question in part for path in question.paths]
    numbers = [number for number, question in enumerate(part) for _ in question.paths]
    boxes = [each and each.box for question in part for each in question.boxes]
    found = collections.defaultdict(list)
    for entry in predict(paths, groups=numbers, boxes=boxes if any(boxes) else None):
        found[entry.pop("group")].append(entry)
    return found


def checksum_of_range(asked: Sequence[Question], start: int, stop: int) -> str:
    return joined(_checksums(asked[start:stop]))


def _checksums(part: Sequence[Question]) -> list[list[str]]:
    """Hashes bytes, since a camera whose clock was reset can repeat a name, size and time."""

    def checksum(path: str) -> str:
        try:
            return files.checksum(images.read(given.file_at(path)))
        except (UserError, images.Unreadable):
            return ""

    paths = list(dict.fromkeys(path for question in part for path in question.photos))
    by_path = dict(zip(paths, threads.ahead(checksum, paths, threads.CORES), strict=True))
    return [[by_path[path] for path in question.photos] for question in part]


def joined(checksums: Iterable[Sequence[str]]) -> str:
    return files.checksum(",".join(map(",".join, checksums)).encode())
