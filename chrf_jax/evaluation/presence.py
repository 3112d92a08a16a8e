"""Tells whether a picture shows any subject at all, by the nearest class mean of a trunk's token.

A classifier only learns what parts the classes, so a twig can score as well as a bird. The raw
token keeps what they all share. A class without photos has no mean, and its name stands in for it.
"""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import safetensors.numpy

from chrf_jax.utils.arrays import Array, library_of

PRESENT = 1.0  # a subject has at least this presence, and a usual one about twice as much
OF_USUAL = 0.5  # a photo shows nothing if it has less than this share of the usual likeness
RAREST = 0.01  # and less than all but this share of the training photos
FEWEST_PHOTOS = 10  # that have a classmate, to tell what is usual
FAINT_LIKENESS = 0.25  # is enough with fewer
NAME_GAIN = 15  # presence for each unit of cosine by which a name beats the backgrounds
SAMPLE_PHOTOS = 2000

TrunkView = Mapping[str, Array]  # `token` [batch, C] and, if there is a text tower, `joint`


@dataclasses.dataclass(frozen=True)
class Prototypes:
    """Its fields are the tensors of prototypes.safetensors."""

    of_photos: np.ndarray  # [classes with photos, C], scaled so that a product is a presence
    of_names: np.ndarray  # [classes without, D]
    of_backgrounds: np.ndarray  # [texts, D]
    is_empty_class: np.ndarray  # [finest classes]: such as `empty`, which has no prototype

    def presence(self, view: TrunkView) -> Array:
        """Gives [batch]. It is rounded, so that hosts agree on it."""
        xp = library_of(view["token"])
        found = xp.zeros(len(view["token"]))
        if len(self.of_photos):
            found = (_unit(view["token"]) @ self.of_photos.T).max(1)
        if len(self.of_names):
            joint = _unit(view["joint"])
            lead = (joint @ self.of_names.T).max(1) - (joint @ self.of_backgrounds.T).max(1)
            found = xp.maximum(found, PRESENT + NAME_GAIN * lead)
        return xp.floor(found * 1e6) / 1e6

    def shows_nothing(self, view: TrunkView, paths: Array) -> Array:
        """Gives [batch]. A class such as `empty` remains a good answer for such a photo."""
        xp = library_of(paths)
        is_named_empty = xp.asarray(self.is_empty_class, float)[paths.argmax(1)] > 0
        return xp.where(is_named_empty, PRESENT, self.presence(view)) < PRESENT

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(dataclasses.asdict(self))

    @classmethod
    def from_bytes(cls, content: bytes) -> "Prototypes":
        return cls(**safetensors.numpy.load(content))


def class_means(tokens: np.ndarray, labels: np.ndarray, groups: Sequence[str]) -> np.ndarray:
    """Gives `Prototypes.of_photos`, from the tokens [photos, C] of photos that show subjects."""
    if not len(tokens):
        return tokens.astype(np.float32)
    tokens = _unit(tokens)
    _, classes = np.unique(labels, axis=0, return_inverse=True)
    sums = np.zeros((classes.max() + 1, tokens.shape[1]))
    np.add.at(sums, classes, tokens)
    least = _least_likeness(tokens, classes, sums, np.unique(groups, return_inverse=True)[1])
    return (_unit(sums) / least).astype(np.float32)


def _least_likeness(
    tokens: np.ndarray, classes: np.ndarray, sums: np.ndarray, groups: np.ndarray
) -> float:
    """Compares each photo with the means as they would be without its group."""
    means = _unit(sums)
    likenesses = []
    for photo in range(0, len(tokens), -(-len(tokens) // SAMPLE_PHOTOS)):
        own = classes[photo]
        is_classmate = classes == own
        is_left_out = is_classmate & (groups == groups[photo])
        if is_left_out.sum() < is_classmate.sum():
            cosines = means @ tokens[photo]
            cosines[own] = _unit(sums[own] - tokens[is_left_out].sum(0)) @ tokens[photo]
            likenesses.append(cosines.max())
    if len(likenesses) < FEWEST_PHOTOS:
        return FAINT_LIKENESS
    least = min(OF_USUAL * np.median(likenesses), np.quantile(likenesses, RAREST))
    return max(round(float(least), 4), 0.01)


def _unit(x: Array) -> Array:
    xp = library_of(x)
    x = xp.asarray(x, float)
    return x / xp.sqrt((x * x).sum(-1, keepdims=True) + 1e-24)
