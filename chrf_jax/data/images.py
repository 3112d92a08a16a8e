"""From a file to the square of bytes that a network sees."""

import dataclasses
import io

import numpy as np
from PIL import ExifTags, Image

from chrf_jax.base.errors import UserError
from chrf_jax.data.dataset import ImageFile, Record

MAX_PIXELS = 250_000_000
KEPT_SIDE = 1024  # a large photo is halved for as long as its shorter side keeps this many pixels
TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow's own limit is below what phones take.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class Unreadable(Exception):
    """Says what is wrong with a photo, in words that can follow its name and a colon."""


def decode(file: ImageFile) -> Image.Image:
    try:
        return from_bytes(read(file))
    except Unreadable as fault:
        raise UserError(f"Cannot read the image {file}: {fault}.") from None


def read(file: ImageFile) -> bytes:
    try:
        return file.read_bytes()
    except FileNotFoundError:
        raise Unreadable("missing") from None
    except OSError as error:
        raise Unreadable(error.strerror or str(error)) from None


def from_bytes(content: bytes, side: int = KEPT_SIDE) -> Image.Image:
    """JPEG is halved as it is decoded, while `side` pixels are left, which is much cheaper."""
    if not content:
        raise Unreadable("empty")
    try:
        image = Image.open(io.BytesIO(content))
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.draft(None, (side, side))
        return upright_rgb(image)
    except Image.UnidentifiedImageError:
        raise Unreadable("not an image in a known format, such as JPEG or PNG") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise Unreadable(f"over the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except MemoryError:
        raise Unreadable("too large for the free memory") from None
    except Exception:  # each of Pillow's decoders has kinds of its own
        raise Unreadable("truncated or damaged") from None


def upright_rgb(image: Image.Image) -> Image.Image:
    """As a viewer shows it: turned as its EXIF says, in 8 bits, and over white where clear."""
    image.load()  # which turns a TIFF already
    turn = TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if turn is not None:  # `exif_transpose` would fail on any other tag that a camera wrote badly
        image = image.transpose(turn)
        image.info = {key: value for key, value in image.info.items() if key == "transparency"}
    if image.mode.startswith(("I", "F")):
        image = _in_8_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    halvings = (min(image.size) // KEPT_SIDE).bit_length() - 1
    return image.reduce(2**halvings) if halvings > 0 else image


def _in_8_bits(grey: Image.Image) -> Image.Image:
    """Pillow would clip. 32-bit files do not state their range, so it is the least that fits."""
    values = np.asarray(grey)
    if grey.mode.startswith("I;16") or values.max() > 255:
        values = values // 256
    elif grey.mode == "F" and values.max() <= 1:
        values = np.rint(values * 255)
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))


@dataclasses.dataclass(frozen=True)
class Preparation:
    """Resizes to `resize` pixels, then crops `size` of them."""

    size: int
    resize: int
    keep_aspect: bool = False  # resize the shorter side, rather than squash to a square
    flip: bool = False

    def box(
        self, width: int, height: int, rng: np.random.Generator | None = None
    ) -> tuple[float, float, float, float]:
        """Where the crop lies in the original: in the centre, or anywhere if given `rng`."""
        edges = []
        for side in width, height:
            resized = (
                int(self.resize * side / min(width, height)) if self.keep_aspect else self.resize
            )
            spare = resized - self.size
            start = int(rng.integers(spare + 1)) if rng else spare // 2
            edges.append((start * side / resized, (start + self.size) * side / resized))
        (left, right), (top, bottom) = edges
        return left, top, right, bottom

    def __call__(self, image: Image.Image, rng: np.random.Generator | None = None) -> np.ndarray:
        # Resizing just the box spares the pixels that the crop would throw away.
        box = self.box(*image.size, rng)
        image = image.resize((self.size, self.size), Image.Resampling.BILINEAR, box)
        if rng and self.flip and rng.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return np.asarray(image)

    def load(self, record: Record, rng: np.random.Generator | None = None) -> np.ndarray:
        return self(decode(record.image), rng)
