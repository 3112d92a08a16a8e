import jax
import numpy as np
from numpy.testing import assert_array_equal

from chrf_jax.layers.basic import max_pooled


def test_max_pooling_sends_each_channels_gradient_to_its_first_peak():
    grid = np.array([[[[1, 5], [3, 5]], [[2, 0], [0, -1]]]], "f")
    pooled, pull_back = jax.vjp(max_pooled, grid)
    (gradient,) = pull_back(np.array([[10, 20]], "f"))
    assert_array_equal(pooled, [[3, 5]])
    assert_array_equal(gradient, [[[[0, 20], [10, 0]], [[0, 0], [0, 0]]]])
