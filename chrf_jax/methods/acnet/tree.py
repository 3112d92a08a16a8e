"""The binary tree, its leaves and their mixture.

Nodes are numbered as in a heap: the root is 1, and node n has the children 2n and 2n + 1.
"""

import dataclasses
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from chrf_jax.layers.basic import repeated
from chrf_jax.layers.batch_norm import BatchNorm
from chrf_jax.methods.acnet.attention import AttentionTransformer, rates_for
from chrf_jax.methods.acnet.layers import Classifier, Conv, ConvNorm, centred, describe
from chrf_jax.methods.acnet.routing import Router
from chrf_jax.settings.schema import Amount, Count, Whole
from chrf_jax.utils.errors import UserError


class Leaf(nn.Module):
    """The label prediction module turns [batch, H, W, C] into log P, as [batch, classes]."""

    classes: int
    width: int | None  # with None, it classifies the features as they come
    pooling: str
    norm: bool = False
    logit_scale: float = 1.0
    axis_name: str | None = None

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        if self.width:
            x = BatchNorm(axis_name=self.axis_name, name="norm")(x, train)
            if self.pooling == "average":  # which commutes with the convolution, and is cheaper
                x = x.mean((1, 2), keepdims=True)
            x = Conv(self.width, use_bias=True, name="conv")(x)
        descriptor = describe(x, self.pooling)
        if self.norm:
            descriptor = centred(descriptor, train, self.axis_name)
        classify = Classifier(self.classes, x.dtype.name, name="classifier")
        return nn.log_softmax(classify(self.logit_scale * descriptor))


class Tree(NamedTuple):
    """Holds what the tree computes. Leaves run from left to right."""

    features: dict[int, Array]  # what reaches each node
    router_logits: dict[int, Array]  # [batch] an inner node
    log_reach: Array  # [batch, leaves]: log r, the probability of reaching the leaf
    leaves: Array  # [batch, leaves, classes]: log P

    @property
    def mixture(self) -> Array:
        """Gives log C = log Σ P·r (Eq. 1), which stays finite when a router saturates."""
        return nn.logsumexp(self.leaves + self.log_reach[..., None], 1)


class TreeShape(nn.Module, kw_only=True):  # type: ignore[call-arg]
    """Has the fields that the tree and the whole ACNet share, which are ACNet's settings."""

    height: Count = 3
    """The neural tree has this many levels of nodes, so a height of 3 gives four leaves. As in the
    paper, a height of 1 is the backbone alone, with a classifier."""

    lone_leaf: bool = False
    """At a height of 1, a whole leaf with its wide convolution follows the backbone."""

    width: Count = 512
    """The features in the tree have this many channels."""

    leaf_expansion: Count = 16
    """A leaf is this many times as wide as the tree."""

    edge_depths: tuple[Whole, ...] = (2, 1)
    """A left edge and a right edge have these numbers of attention transformers."""

    pool_below_root: bool | None = None
    """The root's edges start with a 2 × 2 average pooling. Unless it is given, they do so if the
    trunk shrinks the image less than 16 times, as that of VGG-16 does."""

    aspp_rates: tuple[Count, ...] | None = None
    """An attention transformer has parallel convolutions with these dilations, or if they are empty
    one plain convolution. Unless they are given, they are 1, 6, 12 and 18 on the paper's map of
    28 × 28, and in proportion on any other."""

    relu: bool = True
    """A ReLU follows each convolution of the edges."""

    attention: bool = True
    """An attention transformer ends with channel attention."""

    context: bool = True
    """Each router has a global context block."""

    reduction: Count = 16
    """The channel attention and the context block narrow their channels by this factor."""

    router_pooling: Literal["average", "max"] = "average"
    """A router pools its features over the positions in this way."""

    router_scale: Amount = 1.0
    """A router's logit is multiplied by this. Below 1, the routers learn more slowly."""

    router_norm: bool = False
    """A router applies BatchNorm to its pooled features, and so sees only how photos differ."""

    leaf_pooling: Literal["average", "max"] = "average"
    """A leaf pools its features over the positions in this way."""

    leaf_norm: bool = False
    """A leaf applies BatchNorm to its pooled features, which speeds up learning."""

    logit_scale: Amount = 1.0
    """A leaf's pooled features are multiplied by this before they are classified."""

    @nn.nowrap
    def tree_fields(self) -> dict[str, Any]:
        names = {field.name for field in dataclasses.fields(TreeShape)} - {"parent", "name"}
        return {name: getattr(self, name) for name in names}


class NeuralTree(TreeShape):
    """Holds ACNet's routers, edges and leaves. State: `batch_stats`, which move with `train`."""

    classes: int
    remat: bool = False
    axis_name: str | None = None  # of the batch, under `pmap` or `shard_map`

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Tree:
        """x: features [batch, H, W, C]. The result's `mixture` [batch, classes] is the answer."""
        if len(self.edge_depths) != 2:
            raise UserError("model.edge_depths takes two numbers, for left and right, as in 2,1.")
        if x.shape[-1] != self.width and not self._is_backbone_alone:
            x = ConvNorm(self.width, self.relu, self.axis_name, name="projection")(x, train)

        first_leaf = 2 ** (self.height - 1)
        features = {1: x}
        log_reach = {1: jnp.zeros(len(x))}
        router_logits = {}
        for node in range(1, first_leaf):
            x = features[node]
            right = self.router(name=f"router{node}")(x, train)
            router_logits[node] = right
            if node == 1 and self.pool_below_root:
                x = nn.avg_pool(x, (2, 2), (2, 2))
            for child, logit in [(2 * node, -right), (2 * node + 1, right)]:
                log_reach[child] = log_reach[node] + nn.log_sigmoid(logit)  # Eq. 2
                features[child] = self._edge(child, x, train)

        nodes = range(first_leaf, 2 * first_leaf)
        leaves = [
            self.leaf(name=f"leaf{number}")(features[node], train)
            for number, node in enumerate(nodes, 1)
        ]
        reach = jnp.stack([log_reach[node] for node in nodes], 1)
        return Tree(features, router_logits, reach, jnp.stack(leaves, 1))

    @property
    def _is_backbone_alone(self) -> bool:
        return self.height == 1 and not self.lone_leaf

    @nn.nowrap
    def router(self, **place: Any) -> nn.Module:
        return Router(
            context=self.context,
            pooling=self.router_pooling,
            reduction=self.reduction,
            scale=self.router_scale,
            norm=self.router_norm,
            axis_name=self.axis_name,
            **place,
        )

    @nn.nowrap
    def leaf(self, **place: Any) -> nn.Module:
        return repeated(Leaf, self.remat)(
            classes=self.classes,
            width=None if self._is_backbone_alone else self.leaf_expansion * self.width,
            pooling=self.leaf_pooling,
            norm=self.leaf_norm,
            logit_scale=self.logit_scale,
            axis_name=self.axis_name,
            **place,
        )

    @nn.nowrap
    def _edge(self, child: int, x: Array, train: bool) -> Array:
        """Applies the attention transformers on the way to a child. Left children are even."""
        rates = rates_for(x.shape[1]) if self.aspp_rates is None else self.aspp_rates
        for index in range(self.edge_depths[child % 2]):
            transformer = repeated(AttentionTransformer, self.remat)(
                aspp_rates=rates,
                relu=self.relu,
                attention=self.attention,
                reduction=self.reduction,
                axis_name=self.axis_name,
                name=f"edge{child}_{index}",
            )
            x = transformer(x, train)
        return x
