"""Computes a model's attention maps, and gives them one photo at a time."""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from chrf_jax.data import images
from chrf_jax.data.dataset import Record
from chrf_jax.data.images import Preparation
from chrf_jax.inference import devices
from chrf_jax.inference.closer_look import Look
from chrf_jax.inference.jax_backend import JaxBackend
from chrf_jax.methods.method import Maps, Method, Variables
from chrf_jax.tools.explain.geometry import Box, Grid, Size, View
from chrf_jax.utils import boxes, threads
from chrf_jax.utils.boxes import WHOLE

BATCH_SIZE = 8  # small, because Grad-CAM keeps gradients


class Attention(NamedTuple):
    """Where one model looked in one photo."""

    size: Size  # of the upright photo
    view: View
    maps: Maps  # as NumPy arrays, without the batch
    subject: Box | None = None  # if the model has found one, or was given one


class _Prepared(NamedTuple):
    size: Size
    box: Box  # the part of the photo that the square shows
    square: np.ndarray
    subject: Box | None


def map_shapes(backend: JaxBackend) -> Maps:
    """Tells which maps the model has, without computing any."""
    side = backend.preparation.size
    pixels = jax.ShapeDtypeStruct((devices.round_up(BATCH_SIZE), side, side, 3), np.uint8)
    return _maps.eval_shape(backend.method, backend.variables, pixels)


def of_photos(backend: JaxBackend, records: Sequence[Record]) -> Iterator[Attention]:
    def compute(squares: np.ndarray) -> Maps:
        return _maps(backend.method, backend.variables, devices.shard(squares, backend.mesh))

    located = zip(records, list(backend.looks(records)), strict=True)
    prepare = functools.partial(_prepare, backend.preparation)
    for_network, for_caller = itertools.tee(threads.ahead(prepare, located, threads.CORES))
    squares = (photo.square for photo in for_network)
    for batch in backend.batching(BATCH_SIZE).run(compute, squares):
        for row in range(len(batch.levels[0])):
            photo = next(for_caller)
            maps = jax.tree.map(operator.itemgetter(row), batch)
            yield Attention(photo.size, View(photo.box, _grid(backend, maps)), maps, photo.subject)


@functools.partial(jax.jit, static_argnums=0)
def _maps(method: Method, variables: Variables, pixels: jax.Array) -> Maps:
    return method.bind(variables).maps(method.prepare(pixels))


def _prepare(preparation: Preparation, located: tuple[Record, Look]) -> _Prepared:
    record, look = located
    content = images.read(record.image)
    photo = preparation.decoded(content)
    view = look.shown.framed(*photo.size) if look.shown else WHOLE
    width, height = view.width * photo.width, view.height * photo.height
    left, top, right, bottom = preparation.box(round(width), round(height))
    crop = boxes.Box(left / width, top / height, (right - left) / width, (bottom - top) / height)
    square = (
        preparation.of_file(record.image, subject=look.shown) if look.shown else preparation(photo)
    )
    # Decoding shrinks a large photo, but boxes and gaze count the file's own pixels.
    short, long = sorted(images.stored_size(content))
    size = (long, short) if photo.width > photo.height else (short, long)
    subject = None if look.box == WHOLE else _edges(look.box)
    return _Prepared(size, _edges(crop.within(view)), square, subject)


def _edges(box: boxes.Box) -> Box:
    return box.left, box.top, box.left + box.width, box.top + box.height


def _grid(backend: JaxBackend, maps: Maps) -> Grid:
    heats = list(maps.levels) + [node.heat for node in maps.nodes.values()]
    cells = max(len(heat) for heat in heats)
    return Grid.of(backend.method.backbone, backend.preparation.size, cells)
