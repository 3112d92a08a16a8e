"""Lets the classes' names vote, by zero-shot classification (Radford et al. 2021).

This is not in the paper. A photo's joint embedding is compared with each name's. That gives a prior
which the classifiers only have to correct, a vote on the paths, and all the probability of a class
that has no photos.
"""

from collections.abc import Mapping, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from chrf_jax.layers.basic import unit_length, widen
from chrf_jax.methods.prediction import NAME_COSINE, PHOTOS, WITHOUT_PHOTOS, Prediction

SCALE = 100.0  # multiplies cosines, as when the towers were trained
LOWEST = -1e4  # a log-probability that stands for none
OUTPUT = "with_names"

Ancestors = Sequence[Sequence[int]]


class NameVotes(nn.Module):
    """Holds the names' vectors and their weights, which the fit in closed form sets."""

    ancestors: tuple[tuple[int, ...], ...]
    width: int

    def setup(self) -> None:
        levels, classes = len(self.ancestors), len(self.ancestors[0])
        shapes = {
            "vectors": (classes, self.width),
            "has_photos": (classes,),  # 1 or 0
            "prior_weights": (levels,),
            "vote_weight": (),
            "sharpness": (),  # makes the names' own probabilities as sure as they deserve
            "mean": (self.width,),  # of the training photos' joint embeddings
            "gain": (self.width,),  # and one over their deviation
        }
        self.fitted = {
            name: self.param(name, nn.initializers.zeros, x) for name, x in shapes.items()
        }

    def standardized(self, joint: Array) -> Array:
        """Gives the joint embedding as a feature for the classifiers, with unit length."""
        centred = unit_length(widen(joint)) - self.fitted["mean"]
        return unit_length(centred * self.fitted["gain"])

    def __call__(self, logits: list[Array], joint: Array) -> Prediction:
        cosines = jnp.matmul(
            unit_length(widen(joint)), self.fitted["vectors"].T, precision="highest"
        )
        return combined(self.fitted, self.ancestors, logits, cosines)


def by_level(probabilities: Array, ancestors: Ancestors) -> list[Array]:
    """Sums the finest classes' probabilities [batch, classes] into those of each level."""
    return [
        jax.ops.segment_sum(probabilities.T, jnp.array(level), max(level) + 1).T
        for level in ancestors
    ]


def combined(
    fitted: Mapping[str, Array], ancestors: Ancestors, logits: Sequence[Array], cosines: Array
) -> Prediction:
    """Joins the classifiers' logits with the cosines [batch, classes] to the names."""
    zero_shot = SCALE * cosines
    priors = by_level(nn.softmax(zero_shot), ancestors)
    levels = [
        nn.log_softmax(level + fitted["prior_weights"][index] * priors[index])
        for index, level in enumerate(logits)
    ]
    votes = sum(level[:, jnp.array(above)] for level, above in zip(levels, ancestors, strict=True))
    votes += fitted["vote_weight"] * zero_shot

    # The names alone say how likely classes without photos are, or the others would drown them.
    has_photos = fitted["has_photos"] > 0
    by_name = nn.log_softmax(fitted["sharpness"] * zero_shot)
    share_with_photos = jnp.where(has_photos, jnp.exp(by_name), 0).sum(1, keepdims=True)
    learnt = nn.log_softmax(jnp.where(has_photos, votes, LOWEST))
    paths = jnp.where(has_photos, learnt + _log(share_with_photos), by_name)

    is_best = paths.argmax(1, keepdims=True) == jnp.arange(paths.shape[1])
    statistics = {
        NAME_COSINE: jnp.where(is_best, cosines, 0).sum(1),
        WITHOUT_PHOTOS: jnp.where(is_best, 1 - fitted["has_photos"], 0).sum(1),
    }
    marginals = [_log(level) for level in by_level(jnp.exp(paths), ancestors)]
    return Prediction({PHOTOS: levels, OUTPUT: marginals}, paths, paths[:, :0], statistics)


def _log(probabilities: Array) -> Array:
    return jnp.log(jnp.maximum(probabilities, 1e-37))
