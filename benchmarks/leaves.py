"""How fast ACNet learns with the paper's leaves and rate, and with one change at a time.

python benchmarks/leaves.py DATA [FORM…] [--height=2] [--steps=400] [--rate=1]

The network is that of `acnet_cub:small`, from timm's a1 weights. Each photo has one look, so that
the trunk runs once. A row gives the validation top-1 after each fifth of the steps, and after a
fifth more at a falling rate. It ends with the share of a descriptor's energy that differs between
photos.
"""

import argparse
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from chrf_jax.backbones import weights
from chrf_jax.backbones.trunk import Trunk
from chrf_jax.data import splits
from chrf_jax.data.images import Preparation
from chrf_jax.layers.basic import signed_root, unit_length
from chrf_jax.layers.batch_norm import BatchNorm
from chrf_jax.methods.acnet import layers
from chrf_jax.methods.acnet.attention import RATES
from chrf_jax.methods.acnet.tree import NeuralTree
from chrf_jax.settings.data import DataSettings

BATCH, WIDTH = 24, 64
FORMS = {
    "paper": {},
    "average": {"average": True},
    "norm_first": {"order": (unit_length, signed_root)},
    "scaled": {"scale": 4.0},
    "low_bias": {"bias": -2.0},
    "centred": {"centred": True},
    "linear_edges": {"relu": False},
    "no_attention": {"attention": False},
    "slow_edges": {"edge_rate": 1 / 8},
}


class Leaf(nn.Module):
    classes: int
    average: bool = False
    order: tuple = (signed_root, unit_length)
    scale: float = 1.0
    bias: float = 0.0
    centred: bool = False

    @nn.compact
    def __call__(self, x, train):
        x = BatchNorm()(x, train)
        x = x.mean((1, 2), keepdims=True) if self.average else x
        x = layers.Conv(16 * WIDTH, use_bias=True)(x).max((1, 2)) + self.bias
        if self.centred:
            x = BatchNorm()(x, train)
        for function in self.order:
            x = function(x)
        self.sow("shares", "differing", x.var(0).sum() / jnp.square(x).mean(0).sum())
        return nn.log_softmax(layers.Classifier(self.classes, "float32")(self.scale * x))


def features(root):
    data = splits.for_training(DataSettings(root=root, validation_share=0.2))
    backbone, pretrained = weights.load_pretrained("resnet18", "timm/resnet18.a1_in1k")
    trunk = jax.jit(lambda x: Trunk(backbone, 0, 4).apply(pretrained, backbone.normalize(x)))
    for split in "train", "val":
        pixels = np.stack([Preparation(128, 144, True).load(r) for r in data.splits[split]])
        grids = np.concatenate([trunk(part) for part in np.array_split(pixels, len(pixels) // 50)])
        yield grids, np.array([record.labels[-1] for record in data.splits[split]])


def trial(form, flags, grids, labels, held_out, truth):
    changes = dict(FORMS[form])
    parts = {name: changes.pop(name, True) for name in ("relu", "attention")}
    edge_rate = changes.pop("edge_rate", 1.0)

    class Tree(NeuralTree):
        @nn.nowrap
        def leaf(self, **place):
            return Leaf(self.classes, **changes, **place)

    shape = {"height": flags.height, "width": WIDTH, "lone_leaf": True, "aspp_rates": RATES}
    tree = Tree(labels.max() + 1, **shape, **parts)
    fifth = flags.steps // 5
    drops = {flags.steps: 1 / 4, flags.steps + fifth // 2: 1 / 4}
    rate = optax.scale_by_learning_rate(optax.piecewise_constant_schedule(flags.rate, drops))
    edges = optax.masked(optax.scale(edge_rate), lambda p: {k: k.startswith("edge") for k in p})
    optimizer = optax.chain(optax.add_decayed_weights(5e-6), rate, edges, optax.trace(0.9))

    def loss(params, stats, x, y):
        variables = {"params": params, "batch_stats": stats}
        out, moved = tree.apply(variables, x, True, mutable=["batch_stats", "shares"])
        outputs = jnp.concatenate([out.mixture[:, None], out.leaves], 1)  # Eq. 4
        return -jnp.take_along_axis(outputs, y[:, None, None], 2).sum(1).mean(), moved

    @functools.partial(jax.jit, donate_argnums=(0, 1, 2))
    def step(params, stats, state, x, y):
        slopes, moved = jax.grad(loss, has_aux=True)(params, stats, x, y)
        updates, state = optimizer.update(slopes, state, params)
        share = jnp.array(jax.tree.leaves(moved["shares"])).mean()
        return optax.apply_updates(params, updates), moved["batch_stats"], state, share

    answer = jax.jit(lambda p, s: tree.apply({"params": p, "batch_stats": s}, held_out).mixture)
    first, rng = jax.jit(tree.init)(jax.random.key(0), grids[:1]), np.random.default_rng(0)
    state, shares = (first["params"], first["batch_stats"], optimizer.init(first["params"])), []
    for _ in range(6):
        for _ in range(fifth):
            batch = rng.choice(len(grids), BATCH, replace=False)
            *state, share = step(*state, grids[batch], labels[batch])
            shares.append(float(share))
        yield f"{100 * np.mean(answer(*state[:2]).argmax(1) == truth):.1f}"
    yield f"{shares[0]:.0%} to {shares[-1]:.0%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("forms", nargs="*", default=list(FORMS), help=", ".join(FORMS))
    parser.add_argument("--height", type=int, default=2)
    parser.add_argument("--steps", type=int, default=400, help="before the rate falls")
    parser.add_argument("--rate", type=float, default=1.0)
    flags = parser.parse_args()
    training, validation = features(flags.data)
    for form in flags.forms:
        print("|", " | ".join([form, *trial(form, flags, *training, *validation)]), "|", flush=True)


if __name__ == "__main__":
    main()
