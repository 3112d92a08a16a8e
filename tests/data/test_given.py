"""What `predict` takes as photos."""

import io

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from photo_files import deep_png, encoded
from PIL import Image

from chrf_jax import UserError
from chrf_jax.data import given, images

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
PHOTO = Image.fromarray(PIXELS)


class Whole(images.Preparation):
    def __call__(self, image, rng=None):
        return image


def upright(photos, decoding=images.DECODING):
    prepare = Whole(99, 99, decoding=decoding)
    return ((each.path, each.square(prepare, None)) for each in given.photos(photos, None, prepare))


class Foreign:
    """Another library's array."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values

    def __iter__(self):
        return iter(self.values)


@pytest.mark.parametrize("kind", [np.asarray, jnp.asarray, Foreign, "torch"])
def test_any_array_is_a_photo_or_a_stack_by_its_shape(kind):
    kind = pytest.importorskip("torch").tensor if kind == "torch" else kind
    stack = np.stack([PIXELS] * 2)
    for photos, count in (kind(PIXELS), 1), (kind(stack), 2), ([kind(stack), kind(PIXELS)], 3):
        paths, found = zip(*upright(photos), strict=True)
        assert paths == (None,) * count
        assert_array_equal(found, [PIXELS] * count)
    for grey in PIXELS[..., 0], PIXELS[..., :1]:
        [(_, image)] = upright(kind(grey))
        assert_array_equal(image, PIXELS[..., [0, 0, 0]])
    with pytest.raises(UserError, match="channels to the last axis"):
        list(upright(kind(PIXELS.transpose(2, 0, 1))))


def test_paths_and_folders(tmp_path):
    (tmp_path / "sub").mkdir()
    names = [str(tmp_path / name) for name in ("a.png", "sub/b.png")]
    with pytest.raises(UserError, match="holds no photos"):
        list(upright(tmp_path))
    for name in names:
        PHOTO.save(name)
    mixed = tmp_path / "a.png", tmp_path / "sub"
    for photos in tmp_path, f"{tmp_path}/", mixed, np.array(names), np.array(names, object):
        paths, found = zip(*upright(photos), strict=True)
        assert list(paths) == names
        assert_array_equal(found, [PIXELS] * 2)
    assert list(upright([])) == []


def test_photos_are_taken_one_at_a_time():
    remaining = iter([PHOTO, None])
    next(upright(remaining))
    assert list(remaining) == [None]


@pytest.mark.parametrize("decoding, expected", [(1, PIXELS >> 4), (2, PIXELS)])
def test_a_file_and_its_image_follow_the_decoding(tmp_path, decoding, expected):
    (file := tmp_path / "a.png").write_bytes(deep_png(PIXELS.astype(np.uint16) << 4))
    with Image.open(file) as image:
        for _, found in upright([file, image, image], decoding):
            assert_array_equal(found, expected)


def test_an_image_with_bad_exif_is_a_photo():
    image = Image.open(io.BytesIO(encoded(PHOTO, "PNG", exif=b"Exif\0\0rubbish!")))
    assert_array_equal(next(upright(image))[1], PIXELS)


@pytest.mark.parametrize(
    "photo, cause",
    [
        (None, "is None"),
        ([None], "is None"),
        (7, "type int"),
        (encoded(PHOTO, "PNG")[:20], "type bytes"),
        ("", "path is empty"),
        ("no such.jpg", "missing"),
        ("a\0.jpg", "not a possible path"),
        ([[PIXELS, PIXELS[1:]]], "Cannot read this list"),
        (PIXELS[5:5], "no pixels"),
        (PHOTO.crop((5, 5, 5, 9)), "no pixels"),
        (PIXELS / 255, "uint8"),
        (PIXELS[0, 0], "uint8"),
        (PIXELS[None, None], "uint8"),
        (Image.open(io.BytesIO(encoded(PHOTO, "PNG")[:900])), "truncated"),
    ],
    ids=range(14),
)
def test_odd_input_is_named(photo, cause):
    with pytest.raises(UserError, match=cause):
        list(upright(photo))
