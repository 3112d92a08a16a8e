"""Pictures of more than 8 bits, whose files seldom say which value is white."""

import io
import logging
import re
import sys
from typing import Any

import numpy as np
from PIL import ExifTags, Image

log = logging.getLogger(__name__)

WHITES = [2**bits - 1 for bits in (8, 10, 11, 12, 13, 14, 16)]
OUTLIERS = {"f": 1e-3, "i": 1e-4, "u": 1e-4}  # the share of the values, by their kind
OVERSHOOT = 1.25  # sharpening and resampling take floats past white
UNIT_OVERSHOOT = 4  # on the next range, 0 to 255, such a picture would be black

_warned: dict[str, object] = {}


def in_8_bits(image: Image.Image) -> Image.Image:
    """For a grey picture of integers or floats."""
    return Image.fromarray(_scaled(np.asarray(image), _stated_white(image)))


def in_8_bits_as_if_full(image: Image.Image) -> Image.Image:
    """Decoding 1, which takes anything above 255 for 16 bits."""
    values = np.asarray(image)
    with np.errstate(invalid="ignore"):
        if image.mode.startswith("I;16") or values.max() > 255:
            values = values // 256
        elif image.mode == "F" and values.max() <= 1:
            values = np.rint(values * 255)
        return Image.fromarray(values.clip(0, 255).astype(np.uint8))


def with_low_bytes(image: Any) -> Image.Image:
    """Pillow keeps only the high bytes of 16-bit colour, where a sensor may leave next to nothing.

    Told the opposite byte order, it gives the low ones. The image must not be loaded yet.
    """
    tiles = getattr(image, "tile", None)
    if not tiles or not all(re.fullmatch("RGB[AX]?;16[BLN]", _layout(tile)) for tile in tiles):
        return image
    image.fp.seek(0)
    content = image.fp.read()
    high, low = (Image.open(io.BytesIO(content)) for _ in range(2))
    for half in high, low:
        half.seek(image.tell())
    values = np.asarray(high).astype(np.uint16) << 8
    if _ends(values[..., :3])[1] > WHITES[-2]:
        return high
    low.tile = list(map(_swapped, tiles))
    values |= np.asarray(low)
    result = Image.fromarray(_scaled(values, _stated_white(high)))
    result.info = high.info
    return result


def _layout(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _swapped(tile: Any) -> Any:
    layout = _layout(tile)
    big = layout[-1] == "B" or (layout[-1] == "N" and sys.byteorder == "big")
    layout = layout[:-1] + ("L" if big else "B")
    return tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout)


def _stated_white(image: Image.Image) -> int | None:
    """A TIFF can tell. One that claims all 16 bits may only be repeating the default."""
    tags = getattr(image, "tag_v2", {})
    if tags.get(ExifTags.Base.BitsPerSample) == (12,):
        return 2**12 - 1
    white = tags.get(ExifTags.Base.MaxSampleValue, (None,))[0]
    return white if white in WHITES[1:-1] else None


def _scaled(values: np.ndarray, stated: int | None) -> np.ndarray:
    """values: [height, width], or with channels, of which a fourth is alpha."""
    shown = values[..., :3] if values.ndim == 3 else values
    if values.dtype.kind == "f":
        shown = shown[np.abs(shown) < 2**32]  # NaN, infinity and the like mark missing pixels
    low, high = _ends(shown)
    if stated and high <= stated:
        black, white = 0.0, float(stated)
    elif values.dtype.kind != "f" and (values.dtype.itemsize == 2 or high > 255) and _full(shown):
        black, white = 0, WHITES[-1]
    else:
        black, white = _guess(low, high, values.dtype.kind == "f")
        usual = white in (1, WHITES[-1]) and black == 0
        if not (usual and black <= values.min() and values.max() <= white):
            _warn_once(f"0 to {white:g}" if white in (1, *WHITES) and not black else "")
    values = np.nan_to_num(values.astype(np.float32), nan=black).clip(black, white)
    if black == 0 and white in WHITES:
        return (values // ((white + 1) // 256)).astype(np.uint8)
    return np.rint((values - black) * (255 / (white - black))).astype(np.uint8)


def _ends(values: np.ndarray) -> tuple[float, float]:
    """The least and the greatest value, but for a few outliers."""
    if not values.size:
        return 0, 0
    spared = min(int(values.size * OUTLIERS[values.dtype.kind]) + 1, (values.size - 1) // 2)
    low, high = np.partition(values, (spared, -1 - spared), None)[[spared, -1 - spared]]
    return float(low), float(high)


def _full(values: np.ndarray) -> bool:
    """8 bits that were widened to 16 show it, however dark the picture is."""
    return values.min() >= 0 and values.max() <= WHITES[-1] and not (values % 257).any()


def _guess(low: float, high: float, floats: bool) -> tuple[float, float]:
    """Black and white: the least of the usual ranges that fits, or else the picture's own."""
    if high / 4 < -low < 4 * high:  # centred on 0, where a value far below would mark a gap
        return low, high
    if floats and high <= UNIT_OVERSHOOT:
        return 0, 1
    slack = OVERSHOOT if floats else 1
    return 0, next((white for white in WHITES if high <= slack * white), high)


def _warn_once(span: str) -> None:
    mine = object()
    if _warned.setdefault(span, mine) is mine:  # one step, since threads decode side by side
        log.warning(
            "Some photos of more than 8 bits do not state their range. Going by their values, "
            "black to white was taken as %s.\nIf that is wrong, save them with 8 bits.",
            span or "each one's darkest to its brightest",
        )
