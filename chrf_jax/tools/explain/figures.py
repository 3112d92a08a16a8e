"""Lays attention maps over a photo, as rows of captioned tiles for a PNG and the report alike."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from chrf_jax.tools.explain.attention import Attention
from chrf_jax.tools.explain.gaze import Fixations
from chrf_jax.tools.explain.geometry import Box, View, fitted
from chrf_jax.utils.taxonomy import Taxonomy

SIDE = 240  # of a tile, in pixels
SMALL_SIDE = 116
# From no attention to the peak: red, green, blue, and opacity.
COLOUR_MAP = np.array(
    [
        (10, 10, 50, 0.5),
        (90, 20, 130, 0.45),
        (215, 50, 80, 0.5),
        (255, 150, 0, 0.6),
        (255, 250, 110, 0.7),
    ]
)
UNSEEN_COLOUR = 128, 128, 128, 0.8


class Extras(NamedTuple):
    """What a figure shows besides a map for each level."""

    regions: bool = False
    crop: bool = False


class Tile(NamedTuple):
    image: Image.Image
    title: str
    text: str = ""
    correction: str = ""  # the true name, under a wrong guess


class Row(NamedTuple):
    tiles: list[Tile]
    heading: str = ""
    small: bool = False  # many tiles, which wrap


class Tree(NamedTuple):
    heading: str
    depths: list[list[Tile]]  # from the root down, each from left to right
    reach: list[list[float]]  # the probability of getting to each tile


class Figure(NamedTuple):
    title: str
    summary: list[Row]  # a row for each model, and one for people
    details: list[Row | Tree]


class Guess(NamedTuple):
    label: int
    probability: float
    is_calibrated: bool = True  # if not, the probability is only a score

    @property
    def confidence(self) -> str:
        return f"{self.probability:.0%}" if self.is_calibrated else f"score {self.probability:.2f}"


def levels_row(
    photo: Image.Image,
    run_name: str,
    attention: Attention,
    guesses: Sequence[Guess],
    labels: Sequence[int],
    taxonomy: Taxonomy,
    extras: Extras,
) -> Row:
    """Shows the photo, and then each level's map and guess, as CHRF's Figure 5 does."""
    small = shrunk(photo, SIDE)
    tiles = [Tile(_outlined(small, attention.subject) if attention.subject else small, run_name)]
    for depth, level in enumerate(taxonomy.levels):
        names = taxonomy.distinct_names[depth]
        guess = guesses[depth]
        is_wrong = labels[depth] >= 0 and labels[depth] != guess.label
        correction = f"really {names[labels[depth]]}" if is_wrong else ""
        image = _with_map(small, attention.view, attention.maps.levels[depth])
        tiles.append(Tile(image, f"{level} · {guess.confidence}", names[guess.label], correction))

    if extras.crop and attention.maps.crop is not None:
        box = attention.view.in_photo(attention.maps.crop)
        tiles[0] = Tile(_outlined(small, box), run_name)
        box_in_pixels = np.clip(box, 0, 1) * (photo.size + photo.size)
        # The network stretches the crop to the shape of its first view.
        crop = photo.resize(small.size, box=box_in_pixels.tolist())
        tiles.append(Tile(crop, "second view"))
    return Row(tiles)


def people_row(photo: Image.Image, fixations: Sequence[Fixations], levels: Sequence[str]) -> Row:
    small = shrunk(photo, SIDE)
    tiles = [Tile(small, "people")]
    for level, of_level in zip(levels, fixations, strict=True):
        image = overlay(small, of_level.heat(small.size))
        tiles.append(Tile(image, f"{level} · {len(of_level.points)} points"))
    return Row(tiles)


def region_rows(
    photo: Image.Image, run_name: str, attention: Attention, levels: Sequence[str]
) -> Iterator[Row]:
    small = shrunk(photo, SMALL_SIDE)
    for level, regions in zip(levels, attention.maps.regions, strict=False):
        shares = regions.sum((0, 1)) / (regions.sum() or 1)
        tiles = []
        for region, share in enumerate(shares):
            image = _with_map(small, attention.view, regions[..., region])
            tiles.append(Tile(image, f"{region + 1} · {share:.0%}"))
        heading = f"{run_name}: the regions of {level}, with their shares of its map"
        yield Row(tiles, heading, small=True)


def tree(photo: Image.Image, run_name: str, attention: Attention, taxonomy: Taxonomy) -> Tree:
    """Shows each node of a neural tree, as ACNet's Figures 4, 5 and 7 do."""
    small = shrunk(photo, SIDE)
    nodes = attention.maps.nodes
    height = max(nodes).bit_length()
    first_leaf = 2 ** (height - 1)

    def tile(number: int) -> Tile:
        node = nodes[number]
        image = _with_map(small, attention.view, node.heat)
        if node.right is not None:
            ways = f"left {1 - node.right:.0%} · right {node.right:.0%}"
            return Tile(image, f"router {number}", ways)
        assert node.log_probs is not None
        name = taxonomy.distinct_names[-1][int(node.log_probs.argmax())]
        title = f"leaf {number - first_leaf + 1} · share {node.reach:.0%}"
        return Tile(image, title, f"{name} · {np.exp(node.log_probs.max()):.0%}")

    drawn = Tree(f"{run_name}: the tree, and where each of its nodes looks (Grad-CAM)", [], [])
    for depth in range(height):
        numbers = range(2**depth, 2 ** (depth + 1))
        drawn.depths.append([tile(number) for number in numbers])
        drawn.reach.append([float(nodes[number].reach) for number in numbers])
    return drawn


def colour_bar() -> Row:
    """Shows the colours of a map as they look on a grey photo."""
    height = 14
    grey = Image.new("RGB", (SIDE, height), "grey")
    ramp = np.tile(np.linspace(0, 1, SIDE), (height, 1))
    bar = Tile(overlay(grey, ramp), "from no attention to a map's peak")
    margin = Tile(overlay(grey, ramp, seen=0), "a margin that the model never saw")
    return Row([bar, margin])


def shrunk(photo: Image.Image, side: int) -> Image.Image:
    return photo.resize(fitted(photo.size, side), Image.Resampling.BICUBIC, reducing_gap=3)


def overlay(photo: Image.Image, heat: np.ndarray, seen: np.ndarray | float = 1) -> Image.Image:
    """Colours the photo from 0 to the map's own peak, and greys what was not seen."""
    shares_of_peak = heat / (heat.max() or 1)
    stops = np.linspace(0, 1, len(COLOUR_MAP))
    paint = np.stack([np.interp(shares_of_peak, stops, channel) for channel in COLOUR_MAP.T], -1)
    paint = np.where(np.expand_dims(seen, -1) > 0, paint, UNSEEN_COLOUR)
    colour, opacity = np.split(paint, [3], axis=-1)
    # On a grey photo, colour means the map and nothing else.
    grey = np.asarray(photo.convert("L"))[..., None]
    return Image.fromarray((grey + opacity * (colour - grey)).astype(np.uint8))


def _with_map(photo: Image.Image, view: View, heat: ArrayLike) -> Image.Image:
    return overlay(photo, view.spread(heat, photo.size), view.seen(photo.size))


def _outlined(photo: Image.Image, box: Box) -> Image.Image:
    image = photo.copy()
    last_pixel = photo.width - 1, photo.height - 1
    corners = np.multiply(box, last_pixel + last_pixel).tolist()
    pen = ImageDraw.Draw(image)
    pen.rectangle(corners, outline="black", width=3)
    pen.rectangle(corners, outline="yellow", width=2)
    return image
