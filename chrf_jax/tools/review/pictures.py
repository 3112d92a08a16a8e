"""Writes the page's pictures: for each photo a small one of its subject, and the whole frame."""

import io
from collections.abc import Collection, Sequence

from etils import epath
from PIL import Image, ImageDraw

from chrf_jax.data import images
from chrf_jax.settings.parts import ImageSettings
from chrf_jax.tools.review.cards import Card
from chrf_jax.utils import threads
from chrf_jax.utils.boxes import WHOLE
from chrf_jax.utils.progress import image_bar

FOLDER = "pictures"
SMALL_SIDE = 320  # pixels
WHOLE_SIDE = 960
QUALITY = 78


def write(
    folder: epath.Path, cards: Sequence[Card], shown: Collection[int], settings: ImageSettings
) -> None:
    """A labelled photo that is only shown beside others gets only the small picture."""
    similar = {other for number in shown for other in cards[number].similar}
    numbers = sorted(similar.union(shown))

    def write_one(number: int) -> None:
        card = cards[number]
        box = None if card.box == WHOLE else card.box
        # A JPEG decodes fastest at the least size that leaves the subject enough pixels.
        side = max(WHOLE_SIDE // 2, round(SMALL_SIDE / max(box.width, box.height)) if box else 0)
        image = images.decode(card.record.image, settings.decoding, side, settings.pixel_range)
        small = _shrunk(images.around(box, image), SMALL_SIDE)
        (folder / f"{number}.jpg").write_bytes(_jpeg(small))
        if number in shown:
            whole = _shrunk(image, WHOLE_SIDE)
            if box:
                ImageDraw.Draw(whole).rectangle(box.in_pixels(*whole.size), None, "yellow", 2)
            (folder / f"{number}-whole.jpg").write_bytes(_jpeg(whole))

    folder.mkdir(parents=True, exist_ok=True)
    with image_bar("Writing pictures", len(numbers)) as bar:
        for _ in threads.ahead(write_one, numbers, threads.CORES):
            bar.update()


def _shrunk(image: Image.Image, side: int) -> Image.Image:
    scale = min(side / max(image.size), 1)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    return image.resize(size, Image.Resampling.BILINEAR)


def _jpeg(image: Image.Image) -> bytes:
    image.info = {}  # or Pillow would copy the photo's comment
    file = io.BytesIO()
    image.save(file, "JPEG", quality=QUALITY)
    return file.getvalue()
