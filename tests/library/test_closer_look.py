import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import predictions

import chrf_jax
from chrf_jax import UserError
from chrf_jax.data.given import Photo
from chrf_jax.data.images import Preparation
from chrf_jax.evaluation import presence
from chrf_jax.evaluation.presence import Prototypes
from chrf_jax.inference.backend import Backend
from chrf_jax.methods.prediction import Prediction
from chrf_jax.utils.boxes import WHOLE, Box

RED, GREEN, WHITE = (255, 0, 0), (0, 255, 0), (255, 255, 255)


class Colours(Backend):
    """Attends to whatever is not black. Its token is the share of red, green and other pixels."""

    preparation = Preparation(64, 64)
    prototypes = Prototypes(
        of_photos=10 * np.eye(3)[:2],
        of_names=np.zeros((0, 0)),
        of_backgrounds=np.zeros((0, 0)),
        is_empty_class=np.zeros(2, bool),
    )
    squares = 0

    def predict_squares(self, squares):
        for square in squares:
            self.squares += 1
            shares = [(np.abs(square - np.array(each)).max(2) < 99).mean() for each in (RED, GREEN)]
            attention = square.max(2).reshape(1, 1, 16, 4, 16, 4).mean((3, 5)) + 0.1
            trunk = {
                "trunk/attention": attention,
                "trunk/token": np.array([[*shares, 1 - sum(shares)]]),
            }
            yield Prediction({}, np.array([shares]), np.zeros((1, 0)), trunk)


def scene(*subjects, size=(800, 600)):
    image = Image.new("RGB", size)
    for colour, box in subjects:
        image.paste(colour, box.in_pixels(*size))
    return Photo(image)


def look(photo, most=1):
    backend = Colours()
    ((_, looks),) = backend.look_at([photo], most)
    return looks, backend.squares


def is_around(found, truth):
    return found.overlap(truth) > 0.9 and found.area < 4 * truth.area


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(0, 1), st.floats(0, 1), st.floats(0.1, 0.3), st.sampled_from([300, 800, 2400]))
def test_a_small_subject_is_found_anywhere_in_any_frame(across, down, height, width):
    wide = min(height * 600 / width, 0.3)
    truth = Box(across * (1 - wide), down * (1 - height), wide, height)
    (found,), _ = look(scene((RED, truth), size=(width, 600)))
    assert found.shown and is_around(found.box, truth)


def test_a_framed_subject_takes_one_look():
    truth = Box(0.1, 0.2, 0.8, 0.7)
    (found,), squares = look(scene((GREEN, truth)))
    assert (found.shown, squares) == (None, 1) and is_around(found.box, truth)


def test_a_subject_is_found_beside_something_that_draws_more_attention():
    truth = Box(0.8, 0.8, 0.08, 0.1)
    (found,), _ = look(scene((WHITE, Box(0.05, 0.05, 0.25, 0.3)), (RED, truth)))
    assert is_around(found.box, truth)


def test_without_a_subject_the_whole_photo_answers_and_shows_nothing():
    (found,), _ = look(scene((WHITE, Box(0.4, 0.4, 0.1, 0.1))))
    assert (found.shown, found.box) == (None, WHOLE)
    assert Colours.prototypes.shows_nothing(found.prediction.trunk, found.prediction.paths)


def test_several_subjects_are_answered_apart_and_one_is_not_doubled():
    left, right = Box(0.05, 0.3, 0.2, 0.3), Box(0.7, 0.5, 0.18, 0.25)
    looks, _ = look(scene((RED, left), (GREEN, right)), most=3)
    by_class = {int(each.prediction.paths.argmax()): each.box for each in looks}
    assert len(looks) == 2 and is_around(by_class[0], left) and is_around(by_class[1], right)
    assert len(look(scene((RED, left)), most=3)[0]) == 1


def test_a_given_box_is_taken_as_it_is():
    box = Box(0.5, 0.5, 0.2, 0.2)
    (found,), squares = look(scene((RED, Box(0, 0, 0.1, 0.1)))._replace(box=box))
    assert (found.box, squares) == (box, 1)


def test_a_class_for_empty_photos_remains_an_answer():
    prototypes = Prototypes(
        np.eye(2)[:1], np.zeros((0, 0)), np.zeros((0, 0)), np.array([False, True])
    )
    paths = np.log([[0.9, 0.1], [0.1, 0.9]])
    assert prototypes.shows_nothing({"token": np.eye(2)[[1, 1]]}, paths).tolist() == [True, False]


def test_known_photos_are_present_and_unrelated_ones_are_not():
    rng = np.random.default_rng(0)
    centres, labels = rng.normal(size=(5, 200)), np.arange(400) % 5
    tokens = centres[labels] + rng.normal(size=(400, 200))
    means, _ = presence.class_means(tokens[:100], labels[:100, None], list(map(str, range(100))))
    prototypes = Prototypes(means, np.zeros((0, 0)), np.zeros((0, 0)), np.zeros(5, bool))
    assert np.median(prototypes.presence({"token": tokens[100:]})) == pytest.approx(2, abs=0.1)
    assert prototypes.presence({"token": rng.normal(size=(300, 200))}).max() < 1


@pytest.mark.slow
def test_a_run_predicts_files_as_it_was_tested_through_the_cache(finished, groceries):
    rows = predictions(finished("solved"))
    entries = chrf_jax.load(finished("solved")).predict([groceries / row["id"] for row in rows])
    ours = [entry["levels"]["sort"][0]["probability"] for entry in entries]
    assert ours == pytest.approx([float(row["probability_sort"]) for row in rows], abs=0.01)


@pytest.mark.slow
def test_a_model_without_a_closer_look_refuses_to_find_several_subjects(finished):
    with pytest.raises(UserError, match="takes no closer look"):
        chrf_jax.load(finished("chrf")).predict([], subjects=2)
