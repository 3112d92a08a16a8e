"""The flat softmax, FGN and HSE against float64 NumPy, from the backbone's features on.

Each statement takes `held`: what it gave at the weights where the slope is taken. Reading a value
from there is how it says that no gradient flows into it.
"""

import jax
import numpy as np
import pytest
from acnet_in_numpy import connected, convolution, norm
from numpy.testing import assert_allclose
from scipy.special import log_softmax, rel_entr, softmax
from support import random_variables

from chrf_jax.backbones.resnet import ResNet
from chrf_jax.methods.fgn import Fgn
from chrf_jax.methods.flat import Flat
from chrf_jax.methods.hse import Head, Hse

KEY = jax.random.key(0)
BACKBONE = ResNet(blocks=(0, 0, 0, 1), stem=2)
IMAGES = np.random.default_rng(0).normal(0, 1, (5, 24, 24, 3)).astype("f")
# Classes of one parent need not be neighbours.
TREE = (0, 1, 1, 0, 1, 1), (0, 1, 2, 0, 1, 3), (0, 1, 2, 3, 4, 5)
LABELS = np.array([[0, 0, 3], [1, 1, 4], [1, 3, 5], [1, 1, -1], [0, -1, -1]])


def cross_entropy(logits, labels):
    known = [-log_softmax(row)[y] for row, y in zip(logits, labels, strict=True) if y >= 0]
    return sum(known) / len(labels)


def flat(p, grids, tree, labels, held):
    finest = softmax(connected(grids[0].mean((1, 2)), p["classifier"]), 1)
    levels = [np.log(finest @ np.eye(max(up) + 1)[list(up)]) for up in tree]
    deepest = (labels >= 0).sum(1) - 1
    losses = [-levels[d][n, labels[n, d]] for n, d in enumerate(deepest) if d >= 0]
    return sum(losses) / len(labels), levels, None


def fgn(p, grids, tree, labels, held):
    x = norm(grids[0].max((1, 2)), p["pooled_norm"], 0)
    x = norm(connected(x, p["reduce"]), p["vector_norm"], 0)
    x = np.where(x > 0, x, np.expm1(x))
    fixed, part = x if held is None else held, x.shape[1] // len(tree)
    levels = []
    for n in range(len(tree)):
        read = np.hstack([x[:, n * part : (n + 1) * part], fixed[:, (n + 1) * part :]])
        levels.append(connected(read, p[f"classifier_{n}"]))
    return sum(map(cross_entropy, levels, labels.T)), levels, x


def hse(p, grids, tree, labels, held):
    top, *pairs = grids
    levels = [connected(top.mean((1, 2)), p["head_0"]["raw"])]
    loss = cross_entropy(levels[0], labels[:, 0])
    for n in range(1, len(tree)):
        q, parent = p[f"head_{n}"], (held or levels)[n - 1]
        raw, features = pairs.pop(0).mean((1, 2)), pairs.pop(0)
        guide = connected(softmax(parent, 1), q["embed"])[:, None, None]
        joined = np.concatenate([np.tile(guide, (1, *features.shape[1:3], 1)), features], -1)
        scores = convolution(np.tanh(convolution(joined, q["hidden"])), q["score"])
        guided = np.maximum(softmax(scores, (1, 2)) * features, 0).sum((1, 2))
        inputs = {"raw": raw, "guided": guided, "both": np.hstack([guided, raw])}
        votes = [connected(x, q[name]) for name, x in inputs.items()]
        levels.append(sum(votes) / 3)
        loss += sum(cross_entropy(logits, labels[:, n]) for logits in [*votes, levels[n]])
        above = [tree[n - 1][tree[n].index(child)] for child in range(max(tree[n]) + 1)]
        divergence = rel_entr(softmax(parent[:, above] / 4, 1), softmax(levels[n] / 4, 1))
        loss += 16 * divergence.sum() / len(labels)
    return loss, levels, levels


OTHER_METHODS = {
    "flat": (Flat, {}, flat),
    "fgn": (Fgn, {"vector_width": 7}, fgn),
    "hse": (Hse, {"guide_width": 5}, hse),
}


def grids_of(module):
    shared = module.run_trunk(IMAGES, True)
    return [branch(shared, True) for branch in getattr(module, "branch", ())] or [shared]


def logits_of(module):
    return [getattr(level, "logits", level) for level in module(IMAGES, True)]


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize("name", OTHER_METHODS)
def test_logits_loss_and_slopes_agree_with_numpy(name, depth):
    (kind, fields, statement), tree, labels = OTHER_METHODS[name], TREE[-depth:], LABELS[:, -depth:]
    method = kind(BACKBONE, tree, **fields)
    variables = random_variables(method)

    def run(params):
        def call(*arguments, what):
            own = variables | {"params": params}
            return method.apply(own, *arguments, method=what, mutable=True)[0]

        loss = sum(call(IMAGES, labels, KEY, what="loss_terms").values())
        return loss, (call(what=grids_of), call(what=logits_of))

    (loss, (grids, logits)), slopes = jax.jit(jax.value_and_grad(run, has_aux=True))(
        variables["params"]
    )
    heads = {k: v for k, v in variables["params"].items() if not k.startswith(("trunk", "branch"))}
    heads, grids = jax.tree.map(lambda x: np.array(x, float), (heads, grids))
    expected, levels, held = statement(heads, grids, tree, labels, None)
    assert_allclose(loss, expected, rtol=1e-5)
    for ours, theirs in zip(logits, levels, strict=True):
        assert_allclose(ours, theirs, atol=1e-4)

    rng, ours = np.random.default_rng(1), jax.tree.leaves({key: slopes[key] for key in heads})
    for weights, slope in zip(jax.tree.leaves(heads), ours, strict=True):
        direction, ends = rng.normal(size=weights.shape), []
        for step in 1e-6, -2e-6:
            weights += step * direction
            ends.append(statement(heads, grids, tree, labels, held)[0])
        weights += 1e-6 * direction
        assert_allclose(np.sum(slope * direction), (ends[0] - ends[1]) / 2e-6, 2e-3, 1e-4)


@pytest.mark.slow
def test_a_finer_level_of_hse_teaches_no_coarser_branch():
    method = Hse(BACKBONE, TREE, guide_width=5)
    variables = random_variables(method)

    def finest(params):
        own = variables | {"params": params}
        terms, _ = method.apply(own, IMAGES, LABELS, KEY, method="loss_terms", mutable=True)
        return sum(term for name, term in terms.items() if name.endswith("/2"))

    slopes = jax.jit(jax.grad(finest))(variables["params"])
    taught = {name for name, part in slopes.items() if any(map(np.any, jax.tree.leaves(part)))}
    assert taught == {"branch_3", "branch_4", "head_2"}


def test_hses_guide_passes_no_negative_feature():
    """A transformer has such features, and a ResNet does not."""
    grids = -np.random.default_rng(0).uniform(1, 2, (2, 3, 3, 8)).astype("f")
    parent = np.zeros((2, 2), "f")
    head = Head(classes=3, width=4, relu=True, dtype="float32")
    variables = head.init(KEY, grids, parent)
    _, guided, _ = head.apply(variables, grids, parent)
    _, without_relu, _ = head.clone(relu=False).apply(variables, grids, parent)
    assert not guided.any() and without_relu.all()
