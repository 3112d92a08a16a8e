import numpy as np
import pytest
from numpy.testing import assert_allclose

from chrf_jax.training import ridge


def fitted(x, labels, penalty):
    """Least squares, with the penalty as extra rows."""
    rows = np.vstack([x, penalty**0.5 * np.eye(x.shape[1])])
    return np.linalg.lstsq(rows, np.vstack([np.eye(4)[labels], np.zeros((x.shape[1], 4))]))[0]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("width", [3, 20, 90], ids=["large groups", "primal", "dual"])
@pytest.mark.parametrize("double_up_to", [0, 1000], ids=["float32", "float64"])
def test_leaving_out_is_fitting_again_without_the_group(seed, width, double_up_to, monkeypatch):
    monkeypatch.setattr(ridge, "BLOCK", 8)
    monkeypatch.setattr(ridge, "DOUBLE_UP_TO", double_up_to)
    rng = np.random.default_rng(seed)
    x, labels = (rng.normal(size=(60, width)) / width**0.5).astype("f2"), rng.integers(-1, 4, 60)
    groups = np.where(rng.random(60) < 0.6, rng.integers(3, size=60), np.arange(60) + 3).astype(str)
    model, known = ridge.Ridge(x, labels, 4, 0.05), labels >= 0
    assert_allclose(model.weights, fitted(np.float64(x[known]), labels[known], 0.05), atol=2e-4)

    rows, scores = map(np.concatenate, zip(*model.left_out(groups), strict=True))
    assert sorted(rows) == np.flatnonzero(known).tolist()
    for row, found in zip(rows, scores, strict=True):
        others = known & (groups != groups[row])
        assert_allclose(
            found, x[row] @ fitted(np.float64(x[others]), labels[others], 0.05), atol=2e-4
        )
