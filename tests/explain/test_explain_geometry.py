"""Maps line up with the photo as a viewer shows it."""

from types import SimpleNamespace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import ExifTags, Image, ImageDraw

from chrf_jax.backbones import BACKBONES, ResNet
from chrf_jax.backbones.trunk import Trunk
from chrf_jax.data.dataset import Record
from chrf_jax.data.images import Preparation
from chrf_jax.inference import devices
from chrf_jax.inference.batching import Batching
from chrf_jax.inference.closer_look import Look
from chrf_jax.methods.method import Maps, Method
from chrf_jax.tools.explain import attention, figures
from chrf_jax.tools.explain.geometry import Grid, View
from chrf_jax.utils import boxes
from chrf_jax.utils.taxonomy import Taxonomy

WHOLE = 0, 0, 1, 1
# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def centroid(heat):
    """x and y, from 0 to 1."""
    rows, columns = np.indices(heat.shape) + 0.5
    return np.divide([np.average(n, weights=heat) for n in (columns, rows)], heat.shape[::-1])


class Brightness(Method):
    """Looks at whatever is bright, and crops to the lower left quarter."""

    def prepare(self, pixels):
        return pixels

    def maps(self, images):
        heat = nn.avg_pool(jnp.float32(images), (4, 4), (4, 4)).mean(-1)
        return Maps([heat], [], jnp.tile(jnp.array([0, 0.5, 0.5, 1]), (len(images), 1)), {})


def backend(preparation):
    return SimpleNamespace(
        looks=lambda records: [Look(record.box, record.box or boxes.WHOLE) for record in records],
        method=Brightness(BACKBONES["vgg16"], ((0,),)),
        variables={},
        preparation=preparation,
        mesh=devices.make_mesh(),
        batching=Batching,
    )


def marked(file, size, place, orientation=1):
    photo = Image.new("RGB", size)
    ImageDraw.Draw(photo).circle(np.multiply(place, size) - 0.5, min(size) / 25, "white")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = photo.transpose(STORED[orientation]) if orientation in STORED else photo
    stored.save(file, exif=exif, quality=95)
    return photo, Record(file.name, file, (0,))


@pytest.mark.parametrize("box", [None, boxes.Box(0.2, 0.25, 0.55, 0.5)])
@pytest.mark.parametrize("keep_aspect", [False, True])
def test_a_mark_stays_in_place_through_exif_resize_and_crop(keep_aspect, box, tmp_path):
    rng, taxonomy = np.random.default_rng(0), Taxonomy(("kind",), (("mark",),))
    sizes = [(330, 220), (200, 310)] * 4 + [(3100, 2100)]
    places = 0.5 + rng.choice([-1, 1], (9, 2)) * rng.uniform(0.1, 0.2, (9, 2))
    photos, records = zip(
        *(marked(tmp_path / f"{n}.jpg", sizes[n], places[n], n) for n in range(9)), strict=True
    )
    records = [record._replace(box=box) for record in records]
    seen = attention.of_photos(backend(Preparation(96, 116, keep_aspect)), records)
    for photo, looked in zip(photos, seen, strict=True):
        place = centroid(np.asarray(photo)[..., 0])
        assert looked.size == photo.size
        heat = looked.view.spread(looked.maps.levels[0], (300, 200))
        assert_allclose(centroid(heat * (heat > heat.max() / 10)), place, atol=0.003)

        grey = Image.new("RGB", photo.size, "grey")
        row = figures.levels_row(
            grey, "", looked, [figures.Guess(0, 1)], [0], taxonomy, figures.Extras()
        )
        red, _, blue = np.int32(row.tiles[1].image).transpose(2, 0, 1)
        assert_allclose(centroid(red - blue > 60), place, atol=0.01)


def test_the_crop_is_cut_from_where_the_second_view_was(tmp_path):
    # The square is x 100 to 300 and y 50 to 250, so its lower left quarter centres on 150, 200.
    photo, record = marked(tmp_path / "a.png", (400, 300), (160 / 400, 175 / 300))
    (looked,) = attention.of_photos(backend(Preparation(80, 120, keep_aspect=True)), [record])
    taxonomy = Taxonomy(("kind",), (("mark",),))
    row = figures.levels_row(
        photo, "", looked, [figures.Guess(0, 1)], [0], taxonomy, figures.Extras(crop=True)
    )
    assert_allclose(centroid(np.asarray(row.tiles[-1].image)[..., 0]), (0.6, 0.25), atol=0.01)
    assert looked.view.seen((40, 30)).round().nonzero()[1].tolist() == [*range(10, 30)] * 20


@pytest.mark.parametrize(
    ("backbone", "stop", "size", "pooled"),
    [
        (ResNet(blocks=(1, 1, 1, 1), stem=2, width=2), 4, 256, 1),
        (ResNet(blocks=(1, 1, 1, 1), stem=2, width=2), 4, 250, 2),
        (BACKBONES["vgg16"], 2, 35, 1),
        (BACKBONES["dinov2-small"], 1, 112, 2),
    ],
    ids=["resnet", "resnet, uneven and pooled", "vgg, uneven", "dinov2, pooled"],
)
@pytest.mark.slow
def test_a_cell_lies_in_the_middle_of_what_it_sees(backbone, stop, size, pooled):
    stages, images = Trunk(backbone, stop=stop), jnp.ones((1, size, size, 3))
    shapes = jax.eval_shape(lambda: stages.init(jax.random.key(0), images, False))
    variables = jax.tree.map(lambda x: np.full(x.shape, 0.1, "f"), shapes)
    cells = jax.eval_shape(lambda: backbone.features(stages.apply(variables, images, False)).grid)
    count = cells.shape[1] // pooled
    heat = np.zeros((count, count))
    heat[count // 2, count // 2 - 1] = 1

    def response(images):
        grid = backbone.features(stages.apply(variables, images, False)).grid
        return (nn.avg_pool(grid, (pooled, pooled), (pooled, pooled))[0, ..., 0] * heat).sum()

    # With all weights equal, each pixel in view moves the cell. Noise breaks the pools' ties.
    noise = np.random.default_rng(0).uniform(1, 2, (1, size, size, 3)).astype("f")
    rows, columns = np.nonzero(jax.jit(jax.grad(response))(noise)[0, ..., 0])
    middle = [(seen.min() + seen.max() + 1) / 2 for seen in (columns, rows)]
    spread = View(WHOLE, Grid.of(backbone, size, cells.shape[1])).spread(heat, (4 * size, 4 * size))
    assert_allclose(
        size * centroid(spread), middle, atol=1.1 if isinstance(backbone, ResNet) else 0.1
    )


def test_a_flat_map_stays_flat_and_a_cell_keeps_its_value():
    rng = np.random.default_rng(0)
    for cells in range(1, 9):
        view, heat = View(WHOLE, Grid(cells, 0.5 / cells, 1 / cells)), rng.random((cells, cells))
        assert_allclose(view.spread(np.full((cells, cells), 3), tuple(rng.integers(1, 50, 2))), 3)
        assert_allclose(view.spread(heat, (3 * cells, 5 * cells))[2::5, 1::3], heat, atol=1e-9)
