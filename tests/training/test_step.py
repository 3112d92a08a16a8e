"""The training step's options."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import random_variables

from chrf_jax.backbones.resnet import ResNet
from chrf_jax.inference.devices import make_mesh
from chrf_jax.methods.chrf.method import Chrf
from chrf_jax.training.optimizer import Phase
from chrf_jax.training.step import State, make_train_step, trainable

METHOD = Chrf(ResNet(blocks=(0, 0, 3, 0), stem=8, width=2), ((0, 1),), train_views=False)
IMAGES = np.random.default_rng(0).integers(0, 256, (4, 32, 32, 3), np.uint8)


def take_step(method, freeze_trunk=True):
    """The new state and the metrics."""
    phase, variables = Phase(4, 0.1, freeze_trunk=freeze_trunk), random_variables(method)
    state = State(np.int32(0), variables, phase.optimizer().init(trainable(variables, phase)))
    arguments = state, IMAGES, np.int32([[0], [1], [1], [0]]), jax.random.key(0)
    return jax.device_get(make_train_step(method, phase, make_mesh())(*arguments))


@pytest.fixture(scope="module")
def plain():
    return take_step(METHOD)


def test_a_frozen_trunk_keeps_weights_and_statistics_and_a_free_one_does_not(plain):
    start = random_variables(METHOD)
    for (state, _), frozen in (plain, True), (take_step(METHOD, freeze_trunk=False), False):
        assert ("trunk" not in state.optimizer[1].trace) == frozen
        for kind in "params", "batch_stats":
            same = jax.tree.map(
                np.array_equal, state.variables[kind]["trunk"], start[kind]["trunk"]
            )
            assert set(jax.tree.leaves(same)) == {frozen}


def test_rematerialisation_gives_the_same_step(plain):
    state, _ = take_step(METHOD.clone(remat=True))
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), state, plain[0])


def test_bfloat16_follows_float32_and_keeps_float32_state(plain):
    state, metrics = take_step(METHOD.clone(dtype="bfloat16"))
    assert metrics["loss"] != plain[1]["loss"]
    assert_allclose(metrics["loss"], plain[1]["loss"], rtol=0.02)
    assert {x.dtype.name for x in jax.tree.leaves(state.variables)} == {"float32"}
