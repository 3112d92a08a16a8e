"""What the page knows of each photo."""

import dataclasses
import os
from collections.abc import Iterable, Sequence

import numpy as np

from chrf_jax.data import downloads, prepared
from chrf_jax.data.dataset import Record
from chrf_jax.utils.boxes import WHOLE, Box
from chrf_jax.utils.taxonomy import Names

SIMILAR = 3  # labelled photos that a card shows
MOST_COMPARED = 5000  # labelled photos, among which those are sought

Subject = tuple[str, Box | None]  # a file and a box in it, which tell one card from all others


@dataclasses.dataclass
class Card:
    record: Record
    label: Names = ()  # that a person gave before
    split: str = ""  # empty if the data brings none
    left_out: str = ""  # why, if an earlier review left it out
    guesses: Sequence[tuple[Names, float | None]] = ()  # with probabilities, the best first
    answer: Names = ()  # as far down as the model is sure
    suggestion: Names = ()  # what accepting gives it
    box: Box = WHOLE  # of its subject
    is_apart: bool = False  # from the others of its sighting, which may show other subjects
    doubtful: bool = False
    unknown: bool = False
    looks_empty: bool = False
    likely_wrong: bool = False  # of the label
    duplicates: int = 0  # the number of its set, if it has any
    similar: Sequence[int] = ()  # the numbers of labelled cards


def subject(file: object, box: Box | None) -> Subject:
    return os.path.normpath(str(file)), box


def subject_of(record: Record) -> Subject:
    return subject(record.image, record.box)


def is_prepared(record: Record) -> bool:
    return isinstance(record.image, prepared.StoredImage)


def whole_path(record: Record) -> str:
    """Gives a path that holds wherever a table is put. Prepared data knows only the ids."""
    by_id = is_prepared(record) or downloads.is_url(record.id)
    return record.photo_id if by_id else str(record.image)


def by_sighting(cards: Sequence[Card], order: Iterable[int]) -> list[list[int]]:
    """Gathers the numbers of each sighting's cards where the first of them stands in the order.

    The boxes of one photo are a sighting too.
    """
    sightings: dict[str, list[int]] = {}
    for number in order:
        record = cards[number].record
        sightings.setdefault(record.group or str(record.image), []).append(number)
    return list(sightings.values())


def sighting_numbers(cards: Sequence[Card]) -> np.ndarray:
    """Gives each card a number that only the other photos of its sighting share."""
    numbers = np.empty(len(cards), int)
    for number, sighting in enumerate(by_sighting(cards, range(len(cards)))):
        numbers[sighting] = number
    return numbers
