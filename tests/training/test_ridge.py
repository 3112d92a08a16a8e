import numpy as np
import pytest
from numpy.testing import assert_allclose

from chrf_jax.training import ridge


def fitted(x, labels, penalty):
    """Least squares, with the penalty as extra rows."""
    rows = np.vstack([x, penalty**0.5 * np.eye(x.shape[1])])
    return np.linalg.lstsq(rows, np.vstack([np.eye(4)[labels], np.zeros((x.shape[1], 4))]))[0]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("width", [3, 16, 88], ids=["large groups", "primal", "dual"])
@pytest.mark.parametrize("double_up_to", [0, 1000], ids=["float32", "float64"])
def test_leaving_out_is_fitting_again_without_the_group(seed, width, double_up_to, monkeypatch):
    monkeypatch.setattr(ridge, "BLOCK", 8)
    monkeypatch.setattr(ridge, "DOUBLE_UP_TO", double_up_to)
    rng = np.random.default_rng(seed)
    x, labels = (rng.normal(size=(60, width)) / width**0.5).astype("f2"), rng.integers(-1, 4, 60)
    groups = np.where(rng.random(60) < 0.6, rng.integers(3, size=60), np.arange(60) + 3).astype(str)
    model, known = ridge.Ridge(x, labels, 4, 0.05), labels >= 0
    x = np.column_stack([x, np.full(60, ridge.CONSTANT)])
    assert_allclose(
        np.vstack([model.kernel, model.bias / ridge.CONSTANT]),
        fitted(x[known], labels[known], 0.05),
        atol=2e-4,
    )

    rows, scores = map(np.concatenate, zip(*model.left_out(groups), strict=True))
    assert sorted(rows) == np.flatnonzero(known).tolist()
    for row, found in zip(rows, scores, strict=True):
        others = known & (groups != groups[row])
        assert_allclose(found, x[row] @ fitted(x[others], labels[others], 0.05), atol=2e-4)


def test_features_that_were_centred_on_these_photos_do_not_give_their_labels_away():
    rng, labels = np.random.default_rng(0), np.arange(80) % 4
    x = rng.normal(size=(80, 2000)) / 2000**0.5
    ((rows, scores),) = ridge.Ridge(x - x.mean(0), labels, 4, 0.05).left_out(np.arange(80))
    assert np.mean(scores.argmax(1) == labels[rows]) < 0.4
