"""A box in a photo."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from chrf_jax.utils.errors import UserError

MARGIN = 0.15  # on each side of a subject, as a share of its longer side


class Box(NamedTuple):
    """Each field is a share of the upright photo's width or height."""

    left: float
    top: float
    width: float
    height: float

    @property
    def area(self) -> float:
        return self.width * self.height

    def in_pixels(self, width: int, height: int) -> tuple[int, int, int, int]:
        """Gives the left, top, right and bottom edges, with at least one pixel between them."""
        left = min(round(self.left * width), width - 1)
        top = min(round(self.top * height), height - 1)
        right = max(round((self.left + self.width) * width), left + 1)
        bottom = max(round((self.top + self.height) * height), top + 1)
        return left, top, right, bottom

    def within(self, view: "Box") -> "Box":
        """Takes it from shares of a part of the photo to shares of the photo."""
        return Box(
            view.left + self.left * view.width,
            view.top + self.top * view.height,
            self.width * view.width,
            self.height * view.height,
        )

    def overlap(self, other: "Box") -> float:
        """Gives the share of the smaller box that lies within both."""
        right = min(self.left + self.width, other.left + other.width)
        bottom = min(self.top + self.height, other.top + other.height)
        across = max(right - max(self.left, other.left), 0)
        down = max(bottom - max(self.top, other.top), 0)
        return across * down / min(self.area, other.area)

    def framed(self, width: int, height: int) -> "Box":
        """Gives a square around it with a margin, moved and cut so as to lie within the photo."""
        side = (1 + 2 * MARGIN) * max(self.width * width, self.height * height)
        across = min(side / width, 1)
        down = min(side / height, 1)
        left = min(max(self.left + (self.width - across) / 2, 0), 1 - across)
        top = min(max(self.top + (self.height - down) / 2, 0), 1 - down)
        return Box(left, top, across, down)


WHOLE = Box(0.0, 0.0, 1.0, 1.0)
TOLERANCE = 0.05  # of the photo's side: people and detectors often draw a box a little too far


def as_text(box: Iterable[float]) -> str:
    return " ".join(f"{number:g}" for number in box)


def of_numbers(numbers: Any, place: str) -> Box:
    """Takes any four numbers for a box. `place` says where the user gave them."""
    try:
        box = Box(*map(float, numbers))
        if all(map(math.isfinite, box)) and not isinstance(numbers, str):
            return box
    except (TypeError, ValueError, OverflowError):
        pass
    raise UserError(
        f"{place}: the box is {numbers!r}, but must be four numbers: left, top, width and height."
    )


def checked(numbers: Any, place: str, size: tuple[float, float] | None = None) -> Box:
    """Makes a box from shares or, given the photo's size, from pixels, and cuts it to the photo."""
    given = of_numbers(numbers, place)
    described = f"{place}: the box {as_text(given)} (left, top, width, height)"
    if given.width <= 0 or given.height <= 0:
        raise UserError(f"{described} has no size.\nGive it a width and a height, or remove it.")
    across, down = size or (1, 1)
    horizontal = _cut(given.left / across, given.width / across)
    vertical = _cut(given.top / down, given.height / down)
    if horizontal and vertical:
        return Box(horizontal[0], vertical[0], horizontal[1], vertical[1])
    if size:
        raise UserError(
            f"{described} reaches outside the photo, which has {across:g} × {down:g} pixels.\n"
            "Give it for the upright photo at that size."
        )
    raise UserError(
        f"{described} reaches outside the photo.\n"
        "Give it as shares of the photo's width and height, from 0 to 1."
    )


def each_checked(given: Iterable[Any]) -> list[Box | None]:
    """Checks the boxes that a caller gives, one or None for each photo."""
    return [None if box is None else checked(box, f"boxes[{n}]") for n, box in enumerate(given)]


def _cut(start: float, length: float) -> tuple[float, float] | None:
    """Gives the start and length of the part within 0 to 1, or None if too much lies outside."""
    end = start + length
    if not (-TOLERANCE <= start < 1 and 0 < end <= 1 + TOLERANCE):
        return None
    if start >= 0 and round(end, 9) <= 1:
        return start, length
    return max(start, 0), min(end, 1) - max(start, 0)
