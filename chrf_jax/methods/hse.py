"""HSE: Chen et al., "Fine-Grained Representation Learning and Recognition by Exploiting
Hierarchical Semantic Embedding", ACM MM 2018. docs/papers.md says which parts are recalled."""

import functools
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from chrf_jax.layers.basic import Classifier, Conv, maximum, torch_uniform, unit_length, widen
from chrf_jax.methods.maps import Maps, grad_cam
from chrf_jax.methods.method import Method, Prediction, cross_entropy
from chrf_jax.methods.switches import Dilation, Switches
from chrf_jax.settings.schema import Amount, Count, Positive, Whole


class Head(nn.Module):
    """Holds a level's classifiers: one at the coarsest level, and three at each other."""

    classes: int
    width: int
    relu: bool
    dtype: str

    @nn.compact
    def __call__(self, grids: Array, parent: Array | None) -> Array:
        """Gives each classifier's logits, as [1 or 3, batch, classes].

        `grids` has the raw branch's channels, and then the guided branch's. `parent` has the logits
        of the level above.
        """
        linear = functools.partial(Classifier, dtype=self.dtype, use_bias=True)
        if parent is None:
            return linear(self.classes, name="raw")(widen(grids).mean((1, 2)))[None]
        conv = functools.partial(Conv, use_bias=True, kernel_init=torch_uniform)
        raw, features = jnp.split(grids, 2, -1)

        # The parent's answer guides an attention over the positions.
        guide = linear(self.width, name="embed")(nn.softmax(jax.lax.stop_gradient(parent)))
        guide = jnp.broadcast_to(guide[:, None, None], (*features.shape[:3], self.width))
        joined = jnp.concatenate([guide.astype(raw.dtype), features], -1)
        hidden = conv(self.width, name="hidden")(joined)
        scores = conv(features.shape[-1], name="score")(nn.tanh(hidden))
        attended = nn.softmax(widen(scores), (1, 2)) * features
        guided = jnp.sum(nn.relu(attended) if self.relu else attended, (1, 2))

        vectors = {"raw": widen(raw).mean((1, 2)), "guided": guided}
        vectors["both"] = jnp.hstack([guided, vectors["raw"]])
        return jnp.stack([linear(self.classes, name=name)(x) for name, x in vectors.items()])


class Level(NamedTuple):
    grids: Array
    parent: Array | None  # the logits of the level above
    votes: Array  # each classifier's logits
    logits: Array  # their mean


class Hse(Method):
    """Each level's answer guides the attention of the next, and regularises its answer."""

    branch_stages: Whole = 1
    """Each branch is a copy of this many of the backbone's last stages."""

    guide_width: Count = 1024
    """The embedding of the coarser level's answer, and the attention it guides, have this width."""

    guide_relu: bool = True
    """A ReLU follows the guided attention, as in the authors' code. It changes nothing after a
    ResNet or VGG, whose features are never negative."""

    temperature: Positive = 4.0
    """A level's logits and the coarser level's are divided by this before they are compared."""

    parent_weight: Amount = 16.0
    """The KL divergence from the coarser level has this weight in the loss."""

    switches: ClassVar[type[Switches]] = Dilation

    @property
    def trunk_stages(self) -> int:
        return self.backbone.stages_before(self.branch_stages)

    def setup(self) -> None:
        # The coarsest level has one branch. Each other has a raw one and a guided one.
        self.branch = [self.stages(self.trunk_stages) for _ in range(2 * len(self.ancestors) - 1)]
        self.head = [
            Head(count, self.guide_width, self.guide_relu, self.dtype)
            for count in self.class_counts
        ]

    def __call__(self, images: Array, train: bool = False) -> list[Level]:
        shared = self.run_trunk(images, train)
        grids = [self.backbone.features(branch(shared, train)).grid for branch in self.branch]
        levels: list[Level] = []
        for index, head in enumerate(self.head):
            own_grids = jnp.concatenate(grids[max(2 * index - 1, 0) : 2 * index + 1], -1)
            parent = levels[-1].logits if levels else None
            votes = head(own_grids, parent)
            levels.append(Level(own_grids, parent, votes, votes.mean(0)))
        return levels

    def loss_terms(self, images: Array, labels: Array, key: Array) -> dict[str, Array]:
        terms = {}
        for index, (level, label) in enumerate(zip(self(images, True), labels.T, strict=True)):
            terms[f"cross_entropy/{index}"] = cross_entropy(level.logits, label)
            if level.parent is not None:
                by_classifier = jax.vmap(cross_entropy, (0, None))(level.votes, label)
                terms[f"votes/{index}"] = by_classifier.sum()
                terms[f"parent/{index}"] = self._divergence(index, level.parent, level.logits)
        return terms

    @nn.nowrap
    def _divergence(self, index: int, parent: Array, logits: Array) -> Array:
        """Gives KL(parent ‖ level), with a parent's logit repeated for each of its children."""
        parent_of = np.zeros(logits.shape[1], int)
        parent_of[list(self.ancestors[index])] = self.ancestors[index - 1]
        target = nn.log_softmax(jax.lax.stop_gradient(parent)[:, parent_of] / self.temperature)
        own = nn.log_softmax(logits / self.temperature)
        return self.parent_weight * jnp.sum(jnp.exp(target) * (target - own), 1).mean()

    def predict(self, images: Array) -> Prediction:
        levels = self(images)
        log_probs = [nn.log_softmax(level.logits) for level in levels]
        embedding = unit_length(widen(levels[-1].grids).mean((1, 2)))
        return Prediction({self.main_output: log_probs}, self.paths(log_probs), embedding, {})

    def maps(self, images: Array) -> Maps:
        """Gives each level's Grad-CAM for its best class, on its own branches."""

        def heat(bound_head: Any, level: Level) -> Array:
            head, variables = bound_head.unbind()

            def best_logit(grids: Array) -> Array:
                return maximum(head.apply(variables, grids, level.parent).mean(0))

            return grad_cam(best_logit, level.grids)

        levels = list(map(heat, self.head, self(images)))
        return Maps(levels, regions=[], crop=None, nodes={})
