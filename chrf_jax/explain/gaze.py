"""People's gaze: a table of points on a screen, and where they fall in a photo."""

import dataclasses
import logging
import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from etils import epath

from chrf_jax.base import tables
from chrf_jax.base.errors import UserError, some
from chrf_jax.explain.geometry import Size, gaussians

log = logging.getLogger(__name__)

COLUMNS = "img_id", "hierarchy", "x", "y"
LOST = "", "nan", "na", "n/a", "#n/a", "none", "null"  # how a blink is written
BLUR = 1 / 24  # of the screen's height: about a degree of sight at a desk


@dataclasses.dataclass(frozen=True)
class Screen:
    size: Size
    placement: str

    @classmethod
    def parse(cls, size: str, placement: str) -> "Screen":
        if not (sides := re.fullmatch(r"\s*([1-9]\d*)\s*[xX×]\s*([1-9]\d*)\s*", size)):
            raise UserError(f"--gaze_screen is '{size}', but must be pixels such as 1280x720.")
        return cls((int(sides[1]), int(sides[2])), placement)

    def shown_size(self, photo: Size) -> np.ndarray:
        """In the screen's pixels. The photo is in the middle."""
        to_fill = np.divide(self.size, photo)
        scales = {"fit": to_fill.min(), "stretch": to_fill, "centre": 1}
        return np.multiply(photo, scales[self.placement])


class Fixations(NamedTuple):
    points: np.ndarray  # [n, 2]: x and y in the photo, from 0 to 1
    blur: np.ndarray  # along x and y, in the same units

    def heat(self, size: Size) -> np.ndarray:
        return gaussians(self.points, self.blur, size)


@dataclasses.dataclass(frozen=True)
class Gaze:
    screen: Screen
    points: dict[str, list[np.ndarray]]  # a photo's [n, 2] on the screen, a level
    rows: int  # in the table, whether of use or not

    def on(self, photo: str, size: Size) -> list[Fixations]:
        """A level's points that hit the photo. Empty for a photo that nobody looked at."""
        shown = self.screen.shown_size(size)
        middle = np.divide(self.screen.size, 2)
        levels = [(points - middle) / shown + 0.5 for points in self.points.get(photo, ())]
        blur = BLUR * self.screen.size[1] / shown
        return [Fixations(xy[((xy >= 0) & (xy < 1)).all(1)], blur) for xy in levels]


def read(
    path: epath.Path,
    screen: Screen,
    levels: Sequence[str],
    photos: Collection[str],
    numbered: Mapping[int, str],
) -> Gaze:
    """Keeps the rows of those photos, named by their ids or by numbers, and of those levels."""
    rows = _rows(path)
    depths = {level.casefold(): depth for depth, level in enumerate(levels)}
    points: dict[str, list[list[tuple[float, float]]]] = defaultdict(lambda: [[] for _ in levels])
    other_photos, other_levels = set(), set()
    for name, level, x, y in rows:
        number = re.fullmatch(r"(\d+)(?:[.,]0+)?", name)
        photo = numbered.get(int(number[1]), name) if number else name.replace("\\", "/")
        if level.casefold() not in depths:
            other_levels.add(level)
        elif photo not in photos:
            other_photos.add(name)
        elif math.isfinite(x + y):
            points[photo][depths[level.casefold()]].append((x, y))
    if other_levels:
        fault = f"{path}: the hierarchy {some(sorted(other_levels))} is none of {some(levels)}"
        if not points and not other_photos:
            raise UserError(f"{fault}. Write the levels' names in that column.")
        log.warning("%s, so those rows are left out.", fault)
    if not points:
        raise UserError(
            f"{path} has no point on a test photo of the run's classes. An img_id is a number in "
            f"CUB's images.txt, or a photo's id, such as {min(photos)}."
        )
    if other_photos:
        log.warning(
            "Leaving out the gaze on %d photos that are not among the test photos: %s.",
            len(other_photos),
            some(sorted(other_photos)),
        )
    arrays = {photo: [np.reshape(xy, (-1, 2)) for xy in lists] for photo, lists in points.items()}
    if max(xy.max(initial=0) for lists in arrays.values() for xy in lists) <= 1:
        raise UserError(f"{path} has no x or y above 1. Give them in the screen's pixels.")
    return Gaze(screen, arrays, len(rows))


def _rows(path: epath.Path) -> list[tuple[str, str, float, float]]:
    if path.suffix.lower() in (".pkl", ".pickle"):
        raise UserError(
            f"{path} is a pickle, and opening one can run any code. Turn it into a CSV table as "
            "docs/explain.md shows."
        )
    table, rows = tables.Table.read(path), []
    table = dataclasses.replace(table, header=[re.sub("[ -]", "_", name) for name in table.header])
    commas = any("," in cell for _, (*_, x, y) in table.select(COLUMNS) for cell in (x, y))
    for line, (photo, level, x, y) in table.select(COLUMNS):
        place = table.place(line)
        if not photo or not level:
            raise UserError(f"{place}: no {'hierarchy' if photo else 'img_id'} is given.")
        rows.append((photo, level, _pixels(x, place, commas), _pixels(y, place, commas)))
    return rows


def _pixels(cell: str, place: str, commas: bool) -> float:
    """commas: whether any number in the table has one."""
    if cell.casefold() in LOST:
        return math.nan
    if commas and re.fullmatch(r"[+-]?[1-9][,.]\d{3}", cell):
        raise UserError(
            f"{place}: {cell} could be in thousands or have decimals. Write all numbers without "
            "marks for thousands, and with a point for decimals."
        )
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        raise UserError(
            f"{place}: '{cell[:40]}' is not a number. Give each point a row of its own."
        ) from None
