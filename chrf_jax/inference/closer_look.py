"""Finds a small subject by the trunk's attention, and looks at it again from closer.

The first look takes in the whole photo. While the subject is not clear and the attention rests on
a small blob, the next look is a crop around that. If no look shows a subject, the photo's quarters
are searched in the same way. The look with the greatest presence gives the answer. For several
subjects, other blobs get a look too.
"""

import functools
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from chrf_jax.evaluation.presence import PRESENT, Prototypes, TrunkView
from chrf_jax.utils.boxes import WHOLE, Box

SMOOTHING = 0.7  # in patches
BLOB_EDGE = 0.2  # of the way from the median attention up to its peak
LEAST_MASS = 0.1  # of the greatest blob's, for another to count
MIDDLING = 0.6  # a crop is worth a look if it keeps at most this share of the view
SMALL = 0.25  # or this share, if there is no presence to judge it by afterwards
CLEAR = 1.8  # a presence that needs no closer look
CROP_GAIN = (
    0.2  # in presence, to beat the whole photo. A crop may cut off what tells classes apart.
)
CLOSER_LOOKS = 2
OVERLAP = 0.3  # of the smaller box, above which two show the same subject
QUARTERS = [Box(left, top, 0.5, 0.5) for top in (0.0, 0.5) for left in (0.0, 0.5)]


class Seen(NamedTuple):
    view: TrunkView  # of one picture, with its `attention` [1, heads, H, W] too
    prediction: Any = None


class Look(NamedTuple):
    shown: Box | None  # the network saw its surroundings or, with None, the whole photo
    box: Box  # of the subject
    prediction: Any = None
    presence: float = 0.0
    blobs: Sequence[Box] = ()  # in the photo, the most attended first


Size = Callable[[], tuple[int, int]]  # of the upright photo, which takes a read of its file
See = Callable[[list[tuple[int, Box | None]]], Iterable[Seen | None]]  # None: it is unreadable
Steps = Generator[Box | None, Seen, list[Look]]  # it yields what to show, and is sent what was seen


def blobs(attention: np.ndarray) -> list[Box]:
    """Boxes the connected areas that attention [heads, H, W] rests on, the weightiest first."""
    heads = _without_sinks(attention.astype(np.float16).astype(float))  # as the cache has it
    heat = (heads / heads.sum((1, 2), keepdims=True).clip(1e-12)).mean(0)
    height, width = heat.shape
    smooth = (_gaussian(height) @ heat @ _gaussian(width).T).round(9)
    smooth -= np.median(smooth)
    found = []
    for cells in _connected(smooth > BLOB_EDGE * smooth.max()):
        (top, left), (bottom, right) = cells.min(0).tolist(), (cells.max(0) + 1).tolist()
        box = Box(left / width, top / height, (right - left) / width, (bottom - top) / height)
        found.append((heat[*cells.T].sum(), box))
    found.sort(reverse=True)
    return [box for mass, box in found if mass >= LEAST_MASS * found[0][0]] or [WHOLE]


def _without_sinks(heads: np.ndarray) -> np.ndarray:
    """Flattens lone peaks: large trunks use a few patches as registers (Darcet et al. 2024)."""
    windows = sliding_window_view(np.pad(heads, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
    fourth_highest = np.sort(windows.reshape(*heads.shape, 9))[..., -4]
    return np.minimum(heads, 2 * fourth_highest)


# SciPy has these two, but an ONNX export predicts without it.
@functools.cache
def _gaussian(side: int) -> np.ndarray:
    """Gives the matrix that smooths a line, which is mirrored at its ends."""
    places = np.arange(side)
    mirrored = np.stack([places, -1 - places, 2 * side - 1 - places])
    weights = np.exp(-0.5 * ((places[:, None, None] - mirrored) / SMOOTHING) ** 2).sum(1)
    return weights / weights.sum(1, keepdims=True)


def _connected(mask: np.ndarray) -> Iterator[np.ndarray]:
    """Yields the cells [count, 2] of each connected component, by flood fill."""
    remaining = set(map(tuple, np.argwhere(mask).tolist()))
    while remaining:
        cells = [remaining.pop()]
        for y, x in cells:
            touching = remaining.intersection(
                itertools.product((y - 1, y, y + 1), (x - 1, x, x + 1))
            )
            remaining -= touching
            cells.extend(touching)
        yield np.array(cells)


class Search:
    """Looks for the subjects of one photo. Without prototypes it only follows the attention."""

    def __init__(self, size: Size, prototypes: Prototypes | None, most: int = 1) -> None:
        self._size = functools.cache(size)
        self._prototypes = prototypes
        self._most = most

    def steps(self) -> Steps:
        """Returns a look for each subject. If there is none, it returns that at the whole photo."""
        looks = yield from self._follow(None, CLOSER_LOOKS)
        whole = looks[0]
        if not self._prototypes:
            return looks[-1:]
        for blob in whole.blobs[1 : 2 * self._most - 1]:
            if self._share(blob, None) <= MIDDLING:
                looks += yield from self._follow(blob, 1)
        for quarter in QUARTERS:
            if not self._subjects(looks):
                looks += yield from self._follow(quarter, 1)
        return self._subjects(looks) or [whole._replace(box=WHOLE)]

    def _follow(self, shown: Box | None, closer_looks: int) -> Steps:
        """Looks there, and then closer for as long as that is likely to show more."""
        looks = [self._look(shown, (yield shown))]
        while len(looks) <= closer_looks and self._is_worth_a_closer_look(looks[-1]):
            closer = looks[-1].box
            looks.append(self._look(closer, (yield closer)))
        return looks

    def _is_worth_a_closer_look(self, look: Look) -> bool:
        may_show_several = self._most > 1 and len(look.blobs) > 1
        if look.presence >= CLEAR and not may_show_several:
            return False
        limit = MIDDLING if self._prototypes else SMALL
        # The first test spares reading the photo's size.
        is_small = look.box.area <= limit * self._view(look.shown).area
        return is_small and self._share(look.box, look.shown) <= limit

    def _look(self, shown: Box | None, seen: Seen) -> Look:
        view = self._view(shown)
        found = [blob.within(view) for blob in blobs(np.asarray(seen.view["attention"][0]))]
        presence = float(self._prototypes.presence(seen.view)[0]) if self._prototypes else 0.0
        return Look(shown, found[0], seen.prediction, presence, found)

    def _view(self, shown: Box | None) -> Box:
        return shown.framed(*self._size()) if shown else WHOLE

    def _share(self, subject: Box, shown: Box | None) -> float:
        """Gives how much of the view a crop around the subject would keep."""
        return self._view(subject).area / self._view(shown).area

    def _subjects(self, looks: list[Look]) -> list[Look]:
        """Picks the clearest look at each subject, by non-maximum suppression."""
        clear = [look for look in looks if look.presence >= PRESENT]
        clear.sort(key=lambda look: (CROP_GAIN if look.shown else 0) - look.presence)
        # A look at the whole of several subjects may name one and box another.
        closer = _separate([look for look in clear if look.shown])
        return (closer if len(closer) > 1 < self._most else _separate(clear))[: self._most]


def _separate(looks: list[Look]) -> list[Look]:
    kept: list[Look] = []
    for look in looks:
        if all(look.box.overlap(other.box) <= OVERLAP for other in kept):
            kept.append(look)
    return kept


def one_look(box: Box | None) -> Steps:
    """For a subject whose box is given, and for a model that takes no closer look."""
    seen = yield box
    return [Look(box, box or WHOLE, seen.prediction)]


def run_together(searches: Sequence[Steps], see: See) -> list[list[Look]]:
    """Takes all searches a step at a time, so that their looks can be computed in batches."""
    results: list[list[Look]] = [[] for _ in searches]
    wanted = [(number, next(steps)) for number, steps in enumerate(searches)]
    while wanted:
        asked, wanted = wanted, []
        for (number, _), seen in zip(asked, see(asked), strict=True):
            try:
                if seen:
                    wanted.append((number, searches[number].send(seen)))
            except StopIteration as finished:
                results[number] = finished.value
    return results
