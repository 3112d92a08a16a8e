"""What the trainer, the evaluator and the commands know of a method."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from chrf_jax.backbones import Backbone

Variables = dict[str, Any]


class Prediction(NamedTuple):
    log_probs: dict[str, list[Array]]  # named outputs, each [batch, classes] a level
    paths: Array  # [batch, finest classes]: log-probabilities of whole paths through the tree
    embedding: Array  # [batch, D], with unit norm
    statistics: dict[str, Array]  # [batch] each; evaluation reports their means


class Node(NamedTuple):
    """A router or a leaf of a neural tree."""

    reach: Array  # [batch]: the probability of getting here
    heat: Array  # its Grad-CAM
    right: Array | None = None  # [batch]: a router's probability of going right
    log_probs: Array | None = None  # [batch, finest classes]: a leaf's own answer


class Maps(NamedTuple):
    """Where a method looks. A map is [batch, h, w], 0 or more, and spans the whole image."""

    levels: list[Array]  # one a level: the mean of its regions or, without any, Grad-CAM
    regions: list[Array]  # [batch, h, w, M] a level, or empty
    crop: Array | None  # [batch, 4]: the second view's left, top, right, bottom, from 0 to 1
    nodes: dict[int, Node]  # by heap number (the children of n are 2n and 2n + 1), or empty


def is_backbone(submodule: str) -> bool:
    return submodule == "trunk" or submodule.startswith("branch_")


def grad_cam(score: Callable[[Array], Array], features: Array) -> Array:
    """Selvaraju et al. 2017. `score` takes features [batch, h, w, C] to [batch]."""
    features = features.astype(jnp.float32)
    weights = jax.grad(lambda x: score(x).sum())(features).mean((1, 2), keepdims=True)
    return nn.relu(jnp.sum(weights * features, -1))


class Method(nn.Module):
    """A network with its loss and its prediction.

    Images are [batch, height, width, 3] from 0 to 255. Labels are [batch, levels], coarse to
    fine, −1 where unknown. Submodules named `trunk` or `branch_N` are stages of the backbone, and
    start from its pretrained weights. A phase can freeze the trunk.
    """

    backbone: Backbone
    ancestors: tuple[tuple[int, ...], ...]  # [level][finest class]: its class at that level
    dtype: str = "float32"
    remat: bool = False
    after_trunk: bool = dataclasses.field(default=False, kw_only=True)  # its output replaces images

    @property
    def class_counts(self) -> list[int]:
        return [max(level) + 1 for level in self.ancestors]

    @property
    def trunk_stages(self) -> int:
        """How many of the backbone's stages the trunk has."""
        raise NotImplementedError

    @property
    def main_output(self) -> str:
        """The name of the log-probabilities that are the method's answer."""
        raise NotImplementedError

    @nn.nowrap
    def normalize(self, images: Array) -> Array:
        return images if self.after_trunk else self.backbone.normalize(images)

    def loss_terms(
        self, images: Array, labels: Array, key: Array, freeze_trunk: bool
    ) -> dict[str, Array]:
        """The named terms whose sum is the loss. Moves the statistics and banks."""
        raise NotImplementedError

    def predict(self, images: Array) -> Prediction:
        raise NotImplementedError

    def maps(self, images: Array) -> Maps:
        raise NotImplementedError

    @nn.nowrap
    def initial_variables(self, key: Array) -> Variables:
        size = 2 * self.backbone.stride()  # leaves room for a pooling
        images = jnp.zeros((1, size, size, 3))
        labels = jnp.zeros((1, len(self.ancestors)), jnp.int32)
        return dict(self.init(key, images, labels, key, True, method="loss_terms"))
