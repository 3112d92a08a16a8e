"""Each method's maps against Grad-CAM and attention worked out in NumPy."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, log_softmax, logsumexp
from support import random_variables

from chrf_jax.backbones.resnet import ResNet
from chrf_jax.methods.acnet.method import Acnet
from chrf_jax.methods.chrf.clusters import ClusteredRegions
from chrf_jax.methods.chrf.method import Chrf
from chrf_jax.methods.chrf.settings import BASELINE
from chrf_jax.methods.flat import Flat
from chrf_jax.methods.method import Method

STEM = ResNet(blocks=(0, 0, 0, 0), stem=6)  # 32 pixels give 8 × 8 features
BRANCHED = ResNet(blocks=(0, 0, 1, 0), stem=6, width=2)
ANCESTORS = (0, 0, 1, 1, 1), (0, 1, 2, 3, 4)
IMAGES = np.random.default_rng(0).uniform(0, 255, (3, 32, 32, 3)).astype("f")


def maps_and_taps(method):
    variables = random_variables(method)

    def apart(variables):  # a compact module can be called once
        bound = method.bind(variables), method.bind(variables)
        return bound[0].maps(method.prepare(IMAGES)), bound[1](method.prepare(IMAGES))

    return variables, *jax.device_get(jax.jit(apart)(variables))


def grad_cam(score, features):
    """Raising a whole channel a little gives the sum of its gradients."""
    features, step = np.float64(features), 1e-6
    nudges = step * np.eye(features.shape[-1])
    sums = [(score(features + nudge) - score(features - nudge)) / (2 * step) for nudge in nudges]
    weights = np.stack(sums, -1) / np.prod(features.shape[1:3])
    return np.maximum(np.einsum("nhwc,nc->nhw", features, weights), 0)


def assert_same_map(found, expected):
    assert_allclose(found, expected, atol=1e-3 * expected.max() + 1e-9)


def test_a_baselines_map_is_the_class_activation_of_its_answer():
    variables, maps, levels = maps_and_taps(Chrf(BRANCHED, ANCESTORS, **BASELINE))
    assert (maps.regions, maps.crop, maps.nodes) == ([], None, {}) and np.any(maps.levels)
    for index, (heat, level) in enumerate(zip(maps.levels, levels, strict=True)):
        weights = variables["params"][f"classifier_{index}"]["kernel"].T[level.logits.argmax(1)]
        activation = np.einsum("nhwc,nc->nhw", level.features, weights)
        assert_same_map(heat, np.maximum(activation, 0) / heat[0].size)


def test_chrfs_map_is_the_mean_of_its_regions():
    method = Chrf(BRANCHED, ANCESTORS, regions=(2, 3), orthogonal_weights=(1, 1))
    variables, maps, levels = maps_and_taps(method)
    for index, level in enumerate(levels):
        own = [variables[kind][f"rfm_{index}"] for kind in ("params", "batch_stats")]
        similarity = level.features @ own[0]["prototypes"]["kernel"][0, 0]
        regions = np.maximum(norm(similarity, own[0]["norm"], own[1]["norm"], 1e-3), 0)
        assert_same_map(maps.regions[index], regions)
        assert_same_map(maps.levels[index], regions.mean(-1))
    corners = maps.crop.reshape(3, 2, 2)
    assert (corners >= 0).all() and (corners <= 1).all() and (np.diff(corners, axis=1) > 0).all()


def test_clustered_regions_show_what_each_patch_adds_to_the_answer():
    method = Chrf(
        BRANCHED, ANCESTORS, regions=(2, 3), orthogonal_weights=(1, 1), pooling=ClusteredRegions
    )
    variables, maps, levels = maps_and_taps(method)
    for index, level in enumerate(levels):
        kept = variables["batch_stats"][f"rfm_{index}"]
        shares = level.masks / (level.masks.sum((1, 2), keepdims=True) + 1) ** 0.75
        pieces = shares[..., None] * (level.features[..., None, :] - kept["mean"] - kept["parts"])
        whole = pieces.sum((1, 2))
        lengths = np.linalg.norm(whole, axis=(1, 2), keepdims=True)
        assert_allclose(whole / lengths, level.regions, atol=1e-5)
        weights = variables["params"][f"classifier_{index}"]["kernel"].T[level.logits.argmax(1)]
        added = np.einsum("nhwmc,nmc->nhwm", pieces, weights.reshape(whole.shape))
        assert_same_map(maps.regions[index], np.maximum(added, 0))
        assert_same_map(maps.levels[index], np.maximum(added, 0).mean(-1))


def norm(x, params, statistics, epsilon=1e-5):
    standard = (x - statistics["mean"]) / np.sqrt(statistics["var"] + epsilon)
    return standard * params["scale"] + params["bias"]


def dense(x, params):
    return x @ params["kernel"].reshape(params["kernel"].shape[-2:]) + params["bias"]


def descriptor(pooled):
    root = np.sign(pooled) * np.sqrt(np.abs(pooled) + 1e-6)
    return root / np.linalg.norm(root, axis=1, keepdims=True)


@pytest.mark.parametrize(("height", "pool"), [(1, False), (3, True)])
@pytest.mark.slow
def test_acnets_nodes_and_levels(height, pool):
    small = {
        "width": 6,
        "leaf_expansion": 3,
        "aspp_rates": (),
        "lone_leaf": True,
        "attention": False,
        "context": False,
    }
    method = Acnet(STEM, ANCESTORS, height=height, pool_below_root=pool, **small)
    variables, maps, tree = maps_and_taps(method)
    params, first_leaf = variables["params"], 2 ** (height - 1)
    assert list(maps.nodes) == list(range(1, 2 * first_leaf))

    reach = {1: np.ones(3)}
    for node in range(1, first_leaf):

        def logit(x, own=params[f"router{node}"]):
            return dense(descriptor(dense(x, own["conv"]).mean((1, 2))), own["decide"])[:, 0]

        right = expit(logit(tree.features[node]))
        reach[2 * node], reach[2 * node + 1] = reach[node] * (1 - right), reach[node] * right
        assert_allclose(maps.nodes[node].right, right, atol=1e-5)
        expected = grad_cam(lambda x, logit=logit: np.abs(logit(x)), tree.features[node])
        assert_same_map(maps.nodes[node].heat, expected)

    def leaf(node, x):
        name = f"leaf{node - first_leaf + 1}"
        x = norm(x, params[name]["norm"], variables["batch_stats"][name]["norm"])
        pooled = dense(x, params[name]["conv"]).mean((1, 2))
        return log_softmax(dense(descriptor(pooled), params[name]["classifier"]), 1)

    def cam(node, classes):
        def log_odds(x):
            return logsumexp(leaf(node, x), 1, classes) - logsumexp(leaf(node, x), 1, 1 - classes)

        return grad_cam(log_odds, tree.features[node])

    answers = {node: leaf(node, tree.features[node]) for node in range(first_leaf, 2 * first_leaf)}
    for node, answer in answers.items():
        assert_allclose(maps.nodes[node].reach, reach[node], atol=1e-5)
        assert_allclose(maps.nodes[node].log_probs, answer, atol=1e-4)
        assert_same_map(maps.nodes[node].heat, cam(node, np.eye(5)[answer.argmax(1)]))
    mixture = sum(reach[node][:, None] * np.exp(answer) for node, answer in answers.items())
    for heat, ancestors in zip(maps.levels, ANCESTORS, strict=True):
        members = np.eye(max(ancestors) + 1)[list(ancestors)]
        below = members.T[(mixture @ members).argmax(1)]
        assert_same_map(heat, sum(reach[n][:, None, None] * cam(n, below) for n in answers))
    assert np.any(maps.levels)


class Squares(Method):
    @nn.compact
    def logits(self, shared, train):
        return [nn.Dense(count)((shared**2).mean((1, 2))) for count in self.class_counts]


def test_a_method_with_only_logits_gets_grad_cam():
    method = Squares(STEM, ANCESTORS)
    variables, maps, logits = maps_and_taps(method)
    features = method.apply(variables, method.prepare(IMAGES), method="run_trunk")
    for level, heat in enumerate(maps.levels):

        def score(x, level=level):
            found = dense((x**2).mean((1, 2)), variables["params"][f"Dense_{level}"])
            return found[range(3), logits[level].argmax(1)]

        assert_same_map(heat, grad_cam(score, features))
    assert np.any(maps.levels)


@pytest.mark.parametrize("sureness", [1, 100])
def test_the_flat_softmax_shows_the_log_odds_of_its_answer(sureness):
    method = Flat(STEM, ANCESTORS)
    variables = random_variables(method)
    head = variables["params"]["classifier"]
    head["kernel"] *= sureness
    images = method.prepare(IMAGES)
    features = np.float64(method.apply(variables, images, method="run_trunk"))

    def logits(x):
        return x.mean((1, 2)) @ head["kernel"] + head["bias"]

    maps = method.apply(variables, images, method="maps").levels
    for heat, ancestors in zip(maps, map(np.array, ANCESTORS), strict=True):
        shares = np.exp(log_softmax(logits(features), 1)) @ np.eye(5)[ancestors]
        below = ancestors == shares.argmax(1)[:, None]

        def score(x, below=below):
            return logsumexp(logits(x), 1, below) - logsumexp(logits(x), 1, ~below)

        assert_allclose(heat, grad_cam(score, features), rtol=1e-3, atol=1e-5 * sureness)
