"""The binary tree, its leaves, their mixture and its loss.

Nodes are numbered as in a heap: the root is 1, and node n has the children 2n and 2n + 1.
"""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from chrf_jax.backbones import Stages
from chrf_jax.layers.basic import repeated, unit_length
from chrf_jax.layers.batch_norm import BatchNorm
from chrf_jax.methods.acnet.attention import AttentionTransformer
from chrf_jax.methods.acnet.layers import Classifier, Conv, ConvNorm, describe
from chrf_jax.methods.acnet.routing import Router
from chrf_jax.methods.method import Maps, Method, Node, Prediction, grad_cam


class Leaf(nn.Module):
    """The label prediction module: [batch, H, W, C] to log-probabilities [batch, classes]."""

    classes: int
    width: int
    pooling: str
    norm: bool = False
    logit_scale: float = 1.0

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        x = BatchNorm(name="norm")(x, train)
        if self.pooling == "average":  # which commutes with the convolution, and spares most of it
            x = x.mean((1, 2), keepdims=True)
        x = Conv(self.width, use_bias=True, name="conv")(x)
        classify = Classifier(self.classes, x.dtype.name, name="classifier")
        descriptor = describe(x, self.pooling)
        if self.norm:  # much of a descriptor is the same for all images, which slows learning
            centre = BatchNorm(name="descriptor_norm")
            descriptor = centre(descriptor * self.width**0.5, train) / self.width**0.5
        return nn.log_softmax(classify(self.logit_scale * descriptor))


class Tree(NamedTuple):
    """The taps. Leaves run from left to right."""

    features: dict[int, Array]  # what reaches each node
    router_logits: dict[int, Array]  # [batch] an inner node
    log_reach: Array  # [batch, leaves]: log r, the probability of reaching the leaf
    leaves: Array  # [batch, leaves, classes]: log P

    @property
    def mixture(self) -> Array:
        """log C = log Σ P·r (Eq. 1), which stays finite when a router saturates."""
        return nn.logsumexp(self.leaves + self.log_reach[..., None], 1)


class Acnet(Method):
    height: int = 3
    width: int = 512
    leaf_width: int = 8192
    edge_depths: tuple[int, int] = (2, 1)  # attention transformers on a left and a right edge
    pool_below_root: bool = False
    aspp_rates: tuple[int, ...] = (1, 6, 12, 18)
    relu: bool = True  # after the convolutions of the edges
    attention: bool = True
    context: bool = True
    reduction: int = 16
    router_pooling: str = "average"
    router_scale: float = 1.0
    leaf_pooling: str = "average"
    leaf_norm: bool = False
    logit_scale: float = 1.0

    @property
    def trunk_stages(self) -> int:
        """All but the last: VGG-16 to conv4_3, a ResNet through stage 3."""
        return len(self.backbone.strides) - 1

    @nn.compact
    def __call__(self, images: Array, train: bool = False, freeze_trunk: bool = True) -> Tree:
        """images: normalised."""
        trunk = Stages(self.backbone, stop=self.trunk_stages, remat=self.remat, name="trunk")
        x = trunk(images.astype(self.dtype), train and not freeze_trunk)
        x = self.backbone.features(x).grid
        if x.shape[-1] != self.width:
            x = ConvNorm(self.width, self.relu, name="projection")(x, train)

        first_leaf = 2 ** (self.height - 1)
        features, log_reach, router_logits = {1: x}, {1: jnp.zeros(len(x))}, {}
        for node in range(1, first_leaf):
            x = features[node]
            router_logits[node] = right = self._router(name=f"router{node}")(x)
            if node == 1 and self.pool_below_root:
                x = nn.avg_pool(x, (2, 2), (2, 2))
            for child, logit in (2 * node, -right), (2 * node + 1, right):
                log_reach[child] = log_reach[node] + nn.log_sigmoid(logit)  # Eq. 2
                features[child] = self._edge(child, x, train)

        nodes = range(first_leaf, 2 * first_leaf)
        leaves = [
            self._leaf(name=f"leaf{number}")(features[node], train)
            for number, node in enumerate(nodes, 1)
        ]
        reach = jnp.stack([log_reach[node] for node in nodes], 1)
        return Tree(features, router_logits, reach, jnp.stack(leaves, 1))

    @nn.nowrap
    def _router(self, **place: Any) -> nn.Module:
        return Router(self.context, self.router_pooling, self.reduction, self.router_scale, **place)

    @nn.nowrap
    def _leaf(self, **place: Any) -> nn.Module:
        settings = self.leaf_width, self.leaf_pooling, self.leaf_norm, self.logit_scale
        return repeated(Leaf, self.remat)(self.class_counts[-1], *settings, **place)

    @nn.nowrap
    def _edge(self, child: int, x: Array, train: bool) -> Array:
        transformer = repeated(AttentionTransformer, self.remat)
        settings = self.aspp_rates, self.relu, self.attention, self.reduction
        for index in range(self.edge_depths[child % 2]):
            x = transformer(*settings, name=f"edge{child}_{index}")(x, train)
        return x

    def loss_terms(
        self, images: Array, labels: Array, key: Array, freeze_trunk: bool
    ) -> dict[str, Array]:
        """Eq. 4. An image that is known only to a coarser level may be any class below it."""
        tree = self(self.backbone.normalize(images), True, freeze_trunk)
        known = labels[..., None]
        allowed = ((known < 0) | (known == jnp.array(self.ancestors))).all(1)

        def negative_log_likelihood(log_probs: Array) -> Array:
            return -nn.logsumexp(log_probs, -1, where=allowed).mean()

        return {name: negative_log_likelihood(output) for name, output in _outputs(tree).items()}

    @property
    def main_output(self) -> str:
        return "mixture"

    def predict(self, images: Array) -> Prediction:
        tree = self(self.backbone.normalize(images))
        log_probs = {name: self._sum_to_levels(output) for name, output in _outputs(tree).items()}
        statistics = {}
        for node, logit in tree.router_logits.items():
            statistics[f"router{node}/right_probability"] = nn.sigmoid(logit)
            statistics[f"router{node}/right_choices"] = logit > 0
        for number, log_reach in enumerate(tree.log_reach.T, 1):
            statistics[f"leaf{number}/routing_share"] = jnp.exp(log_reach)
        at_leaves = list(tree.features.values())[len(tree.router_logits) :]
        embedding = unit_length(jnp.hstack([describe(x, "average") for x in at_leaves]))
        return Prediction(log_probs, tree.mixture, embedding, statistics)

    def maps(self, images: Array) -> Maps:
        """A level's map is the leaves' Grad-CAM for its answer, mixed as their answers are."""
        tree = self(self.backbone.normalize(images))
        answers = [level.argmax(1) for level in self._sum_to_levels(tree.mixture)]

        def heat(layer: nn.Module, name: str, node: int, score: Any, *arguments: Any) -> Array:
            own = {kind: part[name] for kind, part in self.variables.items() if name in part}
            return grad_cam(lambda x: score(layer.apply(own, x, *arguments)), tree.features[node])

        nodes, reach = {}, {1: jnp.ones(len(images))}
        for node, logit in tree.router_logits.items():
            right = nn.sigmoid(logit)
            reach[2 * node], reach[2 * node + 1] = reach[node] * (1 - right), reach[node] * right
            # The size of the logit is the evidence for the side that the router favours.
            cam = heat(self._router(parent=None), f"router{node}", node, jnp.abs)
            nodes[node] = Node(reach[node], cam, right)
        levels = [jnp.zeros(())] * len(answers)
        for index, node in enumerate(range(len(nodes) + 1, len(reach) + 1)):
            leaf = functools.partial(heat, self._leaf(parent=None), f"leaf{index + 1}", node)
            own = nn.one_hot(tree.leaves[:, index].argmax(1), tree.leaves.shape[2], dtype=bool)
            cam = leaf(functools.partial(_log_odds, own), False)
            nodes[node] = Node(reach[node], cam, log_probs=tree.leaves[:, index])
            for level, (answer, ancestors) in enumerate(zip(answers, self.ancestors, strict=True)):
                below = jnp.array(ancestors) == answer[:, None]
                cam = leaf(functools.partial(_log_odds, below), False)
                levels[level] += reach[node][:, None, None] * cam
        return Maps(levels, [], None, nodes)

    @nn.nowrap
    def _sum_to_levels(self, finest: Array) -> list[Array]:
        coarser = [
            jnp.log(jax.ops.segment_sum(jnp.exp(finest).T, jnp.array(ancestors), count).T)
            for ancestors, count in zip(self.ancestors[:-1], self.class_counts, strict=False)
        ]
        return [*coarser, finest]


def _log_odds(classes: Array, log_probs: Array) -> Array:
    """Unlike a probability's, its gradient does not vanish when a leaf is sure."""
    others = ~classes | classes.all(1, keepdims=True)  # a level with one class scores 0
    return nn.logsumexp(log_probs, 1, where=classes) - nn.logsumexp(log_probs, 1, where=others)


def _outputs(tree: Tree) -> dict[str, Array]:
    leaves = enumerate(tree.leaves.swapaxes(0, 1), 1)
    return {"mixture": tree.mixture} | {f"leaf{number}": leaf for number, leaf in leaves}
