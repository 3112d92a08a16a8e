"""From a file to the square of bytes that a network sees."""

import contextlib
import dataclasses
import datetime
import io
import os
import re
from collections.abc import Iterator

import numpy as np
from PIL import ExifTags, Image

from chrf_jax.data import colour_profiles, image_metadata, ranges
from chrf_jax.data.dataset import Ends, ImageFile, Record
from chrf_jax.data.ranges import Range
from chrf_jax.settings.parts import ImageSettings
from chrf_jax.utils.boxes import Box
from chrf_jax.utils.errors import UserError

# A run keeps the decoding that it was trained with. 1 ignores colour profiles, takes all
# sensor data for 16 bits, and halves a JPEG less.
DECODING = 2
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

# Pillow's own limit is below what phones take, and can only be set for the whole process.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class Unreadable(Exception):
    """Says what is wrong with a photo, in words that can follow its name and a colon."""


def decode(
    file: ImageFile, decoding: int = DECODING, side: int = KEPT_SIDE, pixel_range: Range = ()
) -> Image.Image:
    try:
        return from_bytes(read(file), side, decoding, pixel_range)
    except Unreadable as fault:
        raise UserError(f"Cannot read the image {file}: {fault}.") from None


def as_a_run_sees(file: ImageFile, settings: ImageSettings) -> Image.Image:
    return decode(file, settings.decoding, pixel_range=settings.pixel_range)


def read(file: ImageFile) -> bytes:
    try:
        return file.read_bytes()
    except FileNotFoundError:
        raise Unreadable("missing") from None
    except OSError as error:
        raise Unreadable(error.strerror or str(error)) from None
    except ValueError:  # it holds a null character
        raise Unreadable("not a possible path") from None


def from_bytes(
    content: bytes, side: int = KEPT_SIDE, decoding: int = DECODING, pixel_range: Range = ()
) -> Image.Image:
    """Decodes a photo. A JPEG is halved on the way while `side` pixels are left, which is fast."""
    if not content:
        raise Unreadable("empty")

    def decoded(content: bytes, info: image_metadata.Info) -> Image.Image:
        with errors_as_unreadable():
            image = _opened(content)
            image.info.update(info.items())
            image.draft(None, (side, side))
            return upright_rgb(image, decoding, pixel_range, max(side, KEPT_SIDE))

    try:
        return decoded(content, {})
    except Unreadable:  # perhaps only its metadata is bad
        return decoded(*image_metadata.stripped(content))


def verify(content: bytes) -> Ends:
    """Decodes a photo, and gives the range of its values if it needs the run's range."""
    ends = None
    with contextlib.suppress(Unreadable), errors_as_unreadable():
        if content.startswith(b"\xff\xd8"):  # JPEG has 8 bits, and decodes fastest when small
            image = _opened(content)
            image.draft(None, (1, 1))
            image.load()
            return None
        ends = ranges.of_values(_opened(image_metadata.stripped(content)[0]))
    from_bytes(content, side=1, pixel_range=ends or ())
    return ends


def time_taken(file: ImageFile) -> datetime.datetime | None:
    """Gives the photo's EXIF time, or None if it has none or cannot be read."""
    with contextlib.suppress(Unreadable), errors_as_unreadable():
        # Opening a local file reads only its start.
        is_local = isinstance(file, str) and file.lower().endswith(".jpg") and os.path.isfile(file)
        with Image.open(str(file)) if is_local else _opened(read(file)) as image:
            exif = image.getexif()
            original = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)
        text = original or exif.get(ExifTags.Base.DateTimeOriginal) or exif[ExifTags.Base.DateTime]
        year, month, day, hour, minute, second = map(int, re.findall(r"\d+", text)[:6])
        return datetime.datetime(year, month, day, hour, minute, second)
    return None


def upright_size(file: ImageFile) -> tuple[int, int]:
    """Gives a photo's width and height as a viewer shows it. A JPEG is not decoded for that."""
    with contextlib.suppress(Unreadable), errors_as_unreadable():
        is_local = isinstance(file, str) and os.path.isfile(file)
        with Image.open(
            str(file) if is_local else io.BytesIO(read(file)), formats=["JPEG"]
        ) as image:
            is_on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            return (image.height, image.width) if is_on_its_side else image.size
    content = read(file)
    shown = from_bytes(content)
    shorter, longer = sorted(stored_size(content))
    return (longer, shorter) if shown.width > shown.height else (shorter, longer)


def stored_size(content: bytes) -> tuple[int, int]:
    """Gives a readable photo's size before it is halved, and perhaps before it is turned."""
    try:
        return _opened(content).size
    except Exception:
        return _opened(image_metadata.stripped(content)[0]).size


@contextlib.contextmanager
def errors_as_unreadable() -> Iterator[None]:
    """Turns whatever decoding raises into `Unreadable`."""
    try:
        yield
    except Unreadable:
        raise
    except Image.UnidentifiedImageError:
        raise Unreadable("not an image in a known format, such as JPEG or PNG") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise Unreadable(f"over the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except MemoryError:
        raise Unreadable("too large for the free memory") from None
    except Exception:  # each of Pillow's decoders has kinds of its own
        raise Unreadable("truncated or damaged") from None


def _opened(content: bytes) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(content))
    except Image.UnidentifiedImageError:
        import pi_heif  # not registered with Pillow, which would change it for the whole process

        if content.startswith(image_metadata.TIFF_MARKS):
            raise Unreadable(
                "a TIFF that is damaged, or must be saved with 8 or 16 bits (as colour floats must)"
            ) from None
        if not pi_heif.get_file_mimetype(content):
            raise
        image = pi_heif.HeifImageFile(io.BytesIO(content))
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


def upright_rgb(
    image: Image.Image, decoding: int = DECODING, pixel_range: Range = (), side: int = KEPT_SIDE
) -> Image.Image:
    """Shows it as a viewer does: turned as its EXIF says, in 8-bit sRGB, and over white."""
    if decoding > 1:
        image = ranges.colour_in_8_bits(image, pixel_range)
    image.load()  # which turns a TIFF already
    turn = _turn(image)
    transform = colour_profiles.to_srgb(image) if decoding > 1 else None
    if image.mode.startswith(("I", "F")) and decoding > 1:
        image = ranges.in_8_bits(image, pixel_range)
    elif image.mode.startswith(("I", "F")):
        image = ranges.in_8_bits_as_if_full(image)
    if turn is not None:
        image = image.transpose(turn)
        image.info = {key: value for key, value in image.info.items() if key == "transparency"}
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != "RGB" and not (transform and image.mode == transform.input_mode):
        image = image.convert("RGB")
        image.info.pop("icc_profile", None)  # which a second pass would take for this image's
    halvings = (min(image.size) // side).bit_length() - 1
    if halvings > 0:
        image = image.reduce(2**halvings)
    if transform:
        image = colour_profiles.converted(image, transform)
        image.info = {}
    return image


def _turn(image: Image.Image) -> Image.Transpose | None:
    """Reads the EXIF orientation. `exif_transpose` would fail on any other tag that is bad."""
    try:
        return TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # a viewer shows the picture as it is stored
        return None


@dataclasses.dataclass(frozen=True)
class Preparation:
    """Resizes to `resize` pixels, then crops `size` of them."""

    size: int
    resize: int
    keep_aspect: bool = False  # resize the shorter side, rather than squash to a square
    flip: bool = False
    decoding: int = DECODING
    pixel_range: Range = ()

    @property
    def decoded_side(self) -> int:
        """With twice the pixels that resizing keeps, a JPEG's own halving hardly shows."""
        return min(2 * self.resize, KEPT_SIDE) if self.decoding > 1 else KEPT_SIDE

    def box(
        self, width: int, height: int, rng: np.random.Generator | None = None
    ) -> tuple[float, float, float, float]:
        """Places the crop in the original: in the centre, or anywhere if given `rng`."""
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

    def decoded(self, content: bytes) -> Image.Image:
        return from_bytes(content, self.decoded_side, self.decoding, self.pixel_range)

    def of_file(
        self, file: ImageFile, rng: np.random.Generator | None = None, subject: Box | None = None
    ) -> np.ndarray:
        """Given a subject, it decodes enough pixels for that, and shows only its surroundings."""
        share = max(subject.width, subject.height) if subject else 1
        image = decode(file, self.decoding, round(self.decoded_side / share), self.pixel_range)
        return self(around(subject, image), rng)

    def load(self, record: Record, rng: np.random.Generator | None = None) -> np.ndarray:
        return self.of_file(record.image, rng, record.box)


def around(subject: Box | None, image: Image.Image) -> Image.Image:
    """Crops a subject with a margin. With no subject, it gives the whole image."""
    return image.crop(subject.framed(*image.size).in_pixels(*image.size)) if subject else image
