"""Finds copies, crops and bursts from the pixels alone, so that it serves every recipe.

A photo's signature is the coarse pattern of its centre: the lowest frequencies of a cosine
transform, as in a perceptual hash. Another photo is a near-duplicate if one of its windows, at any
place and of any like size, has that pattern.
"""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from chrf_jax.data.dataset import Record
from chrf_jax.data.images import Preparation
from chrf_jax.utils import threads
from chrf_jax.utils.progress import image_bar

SIDE = 48  # of a thumbnail
FREQUENCIES = 10  # in each direction
CENTRE = 0.55  # the side of the window that a signature describes, as a share of the photo's
SIZES = CENTRE * 1.08 ** np.arange(-4, 5)  # of the windows that are tried
SHIFT = 0.05  # between neighbouring windows, as a share of their side
FARTHEST_SHIFT = 0.2  # from the centre, as a share of the photo's side
MOST_CANDIDATES = 500

# Distances are 1 less the correlation. A photo that is saved again stays within a tenth of COPY.
COPY, NEAR_DUPLICATE = 0.01, 0.1
SAME = 5e-4  # a photo lies nearer than this to its own signature


class Signatures(NamedTuple):
    patterns: np.ndarray  # int8 [photos, FREQUENCIES²]
    labels: np.ndarray  # [photos, levels]


def thumbnails(records: Sequence[Record], preparation: Preparation) -> list[np.ndarray]:
    """Makes a small grey picture of each photo, squashed to a square."""
    small = dataclasses.replace(preparation, size=SIDE, resize=SIDE, keep_aspect=False)
    found = []
    with image_bar("Making thumbnails", len(records)) as bar:
        for square in threads.ahead(small.load, records, threads.CORES):
            found.append(square.mean(-1).round().astype(np.uint8))
            bar.update()
    return found


class Thumbnails:
    """Makes each photo's thumbnail once."""

    def __init__(self, preparation: Preparation) -> None:
        self._preparation = preparation
        self._by_key: dict[str, np.ndarray] = {}

    def of(self, records: Sequence[Record]) -> list[np.ndarray]:
        new = [record for record in records if record.key not in self._by_key]
        for record, thumbnail in zip(new, thumbnails(new, self._preparation), strict=True):
            self._by_key[record.key] = thumbnail
        return [self._by_key[record.key] for record in records]


def of(records: Sequence[Record], pictures: Sequence[np.ndarray]) -> Signatures:
    """Computes the records' signatures from `pictures`, their thumbnails."""
    centre = _cosines(start=(1 - CENTRE) / 2, size=CENTRE)
    patterns = np.concatenate([_patterns(picture, centre) for picture in pictures])
    largest = np.abs(patterns).max(1, keepdims=True).clip(1e-6)
    labels = np.array([record.labels for record in records], np.int32)
    return Signatures(np.round(127 * patterns / largest).astype(np.int8), labels)


def matches(
    records: Sequence[Record], pictures: Sequence[np.ndarray], known: Signatures, within: float
) -> Iterator[list[int]]:
    """Yields for each record the numbers of the known photos of its class that it repeats."""
    import threadpoolctl  # which predicting does without

    patterns = _unit(known.patterns.astype(np.float32))
    classes = defaultdict(list)
    for number, labels in enumerate(known.labels.tolist()):
        classes[tuple(labels)].append(number)
    members = {labels: np.array(numbers) for labels, numbers in classes.items()}
    centre = _cosines(start=(1 - CENTRE) / 2, size=CENTRE)

    def repeated(number: int) -> list[int]:
        picture = pictures[number]
        classmates = members.get(records[number].labels, np.zeros(0, int))
        candidates = classmates
        if len(classmates) > MOST_CANDIDATES:
            (own,) = _patterns(picture, centre)
            candidates = classmates[np.argsort(-(patterns[classmates] @ own))[:MOST_CANDIDATES]]
        theirs = patterns[candidates].T
        by_size = [(_patterns(picture, cosines) @ theirs).max(0) for cosines in _windows()]
        distances = 1 - np.max(by_size, 0)
        limit = within
        # This step takes in all photos, so it is spared where it can change nothing.
        if ((distances > SAME) & (distances < max(within, COPY))).any():
            (own,) = _patterns(picture, centre)
            limit = within if _has_detail(picture) else COPY
            limit = min(limit, _distance_to_other_classes(patterns @ own, classmates) / 2)
        return candidates[distances < max(limit, SAME)].tolist()

    one_thread = threadpoolctl.threadpool_limits(1, "blas")  # since the products are small
    with one_thread, image_bar("Looking for copies", len(records)) as bar:
        for found in threads.ahead(repeated, range(len(records)), threads.CORES):
            bar.update()
            yield found


def _has_detail(picture: np.ndarray) -> bool:
    """A plain shape on a flat ground has the pattern of many others."""
    edge = round(SIDE * (1 - CENTRE) / 2)
    centre = picture[edge:-edge, edge:-edge].astype(int)
    return bool(np.median(np.abs(centre[1:, 1:] - centre[:-1, :-1])) > 1)


def _distance_to_other_classes(likeness: np.ndarray, classmates: np.ndarray) -> float:
    """A fixed camera makes all its photos alike, and then only a far closer one is a duplicate.

    It takes the third nearest, since the nearest may be a copy under a wrong name.
    """
    others = np.delete(likeness, classmates)
    return 1 - float(np.partition(others, -3)[-3]) if len(others) >= 3 else 1.0


def _patterns(picture: np.ndarray, cosines: np.ndarray) -> np.ndarray:
    """Gives the spectrum of each window, as [rows × columns of windows, FREQUENCIES²]."""
    places = len(cosines) // FREQUENCIES
    levelled = picture.astype(np.float32) - np.float32(picture.mean())
    spectra = (cosines @ levelled @ cosines.T).reshape(places, FREQUENCIES, places, FREQUENCIES)
    return _unit((spectra.swapaxes(1, 2) * _weights()).reshape(places**2, -1))


@functools.cache
def _weights() -> np.ndarray:
    """Gives weights that even out a spectrum, and drop the gradients of light in any photo."""
    weights = np.hypot(*np.indices((FREQUENCIES, FREQUENCIES), np.float32))
    weights[:2, :2] = 0
    return weights


@functools.cache
def _windows() -> list[np.ndarray]:
    """Gives for each size of window the cosines of all its places along one side."""
    found = []
    for size in SIZES:
        margin = (1 - size) / 2
        shift = SHIFT * size
        shifts = int(min(margin, FARTHEST_SHIFT) / shift)
        starts = margin + shift * np.arange(-shifts, shifts + 1)
        found.append(np.concatenate([_cosines(start, size) for start in starts]))
    return found


@functools.cache
def _cosines(start: float, size: float) -> np.ndarray:
    """Gives a window's cosine basis, [FREQUENCIES, SIDE]. Its edges may lie within a pixel."""
    parts = 4  # of a pixel
    places = ((np.arange(SIDE * parts) + 0.5) / (SIDE * parts) - start) / size
    waves = np.cos(np.pi * np.arange(FREQUENCIES)[:, None] * places)
    waves *= (places >= 0) & (places <= 1)
    return waves.reshape(FREQUENCIES, SIDE, parts).sum(2, dtype=np.float32)


def _unit(x: np.ndarray) -> np.ndarray:
    """Normalises each row. A blank window stays near zero, and so matches nothing."""
    return x / np.maximum(np.sqrt(np.vecdot(x, x)), 1.0)[:, None]
