"""The photos that a caller gives: paths, folders, images and arrays, alone or together."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from etils import epath
from PIL import Image

from chrf_jax.data import downloads, images, listing
from chrf_jax.data.dataset import ImageFile
from chrf_jax.utils import files
from chrf_jax.utils.boxes import Box
from chrf_jax.utils.errors import UserError

SIDE_FOR_SHAPE = 200  # pixels tell it well enough, and a JPEG decodes fast to so few
KINDS = "a path, a folder, a Pillow image, a uint8 array [height, width, 3], or a list of those"


class Photo(NamedTuple):
    """A file or an upright image, and the box of its subject if the caller knows that."""

    source: str | ImageFile | Image.Image
    box: Box | None = None

    @property
    def path(self) -> str | None:
        return self.source if isinstance(self.source, str) else None

    def square(self, prepare: images.Preparation, subject: Box | None) -> np.ndarray:
        """Gives what a network sees of a subject or, with None, of the whole photo."""
        if isinstance(self.source, Image.Image):
            return prepare(images.around(subject, self.source))
        return prepare.of_file(_as_file(self.source), subject=subject)

    def size(self, prepare: images.Preparation) -> tuple[int, int]:
        """Gives a width and a height in the proportion of the upright photo's."""
        if isinstance(self.source, Image.Image):
            return self.source.size
        file = _as_file(self.source)
        return images.decode(file, prepare.decoding, SIDE_FOR_SHAPE, prepare.pixel_range).size


def _as_file(source: str | ImageFile) -> ImageFile:
    return source if hasattr(source, "read_bytes") else file_at(source)


def photos(
    given: Any, boxes: Sequence[Box | None] | None, prepare: images.Preparation
) -> Iterator[Photo]:
    """Files are not read yet. Images and arrays are copied at once, as a caller may reuse them."""
    sources = (each if isinstance(each, str) else _upright(each, prepare) for each in _each(given))
    if boxes is None:
        yield from map(Photo, sources)
        return
    count = 0
    for count, source in enumerate(sources, 1):
        if count <= len(boxes):
            yield Photo(source, boxes[count - 1])
    if count != len(boxes):
        raise UserError(f"There are {count} photos, but boxes has {len(boxes)} entries.")


def file_at(path: str) -> epath.Path:
    if downloads.is_url(path):
        raise UserError(f"{path} is a web address. Download it first.")
    return files.absolute(path)


def _each(given: Any) -> Iterator[str | Image.Image]:
    for item in given if _is_collection(given) else [given]:
        if isinstance(item, str | os.PathLike):
            yield from paths(os.fsdecode(item))
        elif isinstance(item, Image.Image):
            yield item
        else:
            array = _array(item)
            for photo in array if array.ndim == 4 else [array]:
                yield Image.fromarray(photo[..., 0] if photo.shape[2:] == (1,) else photo)


def paths(given: str) -> list[str]:
    """Gives the file, or all the photos below the folder, spelt as it was given."""
    if not given:
        raise UserError("A photo's path is empty.")
    if downloads.is_url(given) or not files.absolute(given).is_dir():
        return [given]
    names = listing.photos_below(files.absolute(given))
    if not names:
        raise UserError(f"{given} holds no photos ({', '.join(listing.SUFFIXES)}).")
    return [f"{given.rstrip('/')}/{name}" for name in names]


def _is_collection(given: Any) -> bool:
    if isinstance(given, str | bytes | os.PathLike) or not isinstance(given, Iterable):
        return False
    if not hasattr(given, "__array__"):
        return True
    # A column of a table holds paths, and a stack on disk should be read a photo at a time.
    shape = getattr(given, "shape", ())
    names = getattr(getattr(given, "dtype", None), "kind", "") in ("O", "U", "T")
    return len(shape) == 4 or (len(shape) == 1 and names)


def _array(item: Any) -> np.ndarray:
    """Converts a photo, or a stack of them, to a checked NumPy array."""
    try:
        array = np.asarray(item.cpu() if hasattr(item, "cpu") else item)  # PyTorch's, on a GPU
    except (TypeError, ValueError, RuntimeError):
        raise UserError(f"Cannot read this {type(item).__name__}. Give {KINDS}.") from None
    if item is None:
        raise UserError(f"A photo is None, as from a reader that failed. Give {KINDS}.")
    if not array.ndim:
        raise UserError(f"A photo cannot be of the type {type(item).__name__}. Give {KINDS}.")
    shape = array.shape[1:] if array.ndim == 4 else array.shape
    if array.dtype != np.uint8 or len(shape) < 2 or shape[2:] not in ((), (1,), (3,), (4,)):
        channels_first = len(shape) == 3 and shape[0] in (1, 3, 4) and shape[2] > 4
        cure = "\nMove its channels to the last axis." if channels_first else ""
        raise UserError(
            f"An array must be uint8 [height, width, 3], not {array.dtype} {array.shape}.{cure}"
        )
    if 0 in shape:
        raise UserError(f"An array of the shape {array.shape} has no pixels. Is a crop empty?")
    return array


def _upright(image: Image.Image, prepare: images.Preparation) -> Image.Image:
    if 0 in image.size:
        raise UserError(f"An image of the size {image.size} has no pixels. Is a crop empty?")
    try:
        with images.errors_as_unreadable():
            return images.upright_rgb(image, prepare.decoding, prepare.pixel_range).copy()
    except images.Unreadable as fault:
        name = getattr(image, "filename", "") or "that was given"
        raise UserError(f"Cannot read the image {name}: {fault}, or closed already.") from None
