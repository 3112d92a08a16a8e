"""A box in a photo."""

from typing import NamedTuple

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
