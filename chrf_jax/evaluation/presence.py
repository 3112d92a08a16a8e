"""Tells whether a picture shows any subject at all, by the nearest class mean of a trunk's token.

A classifier only learns what parts the classes, so a twig can score as well as a bird. The raw
token keeps what they all share. A class without photos has no mean, and its name stands in for it.
"""

import dataclasses
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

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
    """Its fields are the arrays of prototypes.npz."""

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
        content = io.BytesIO()
        np.savez(content, **dataclasses.asdict(self))
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Prototypes":
        return cls(**np.load(io.BytesIO(content)))


class ClassMeans(NamedTuple):
    of_photos: np.ndarray  # as `Prototypes` has them
    right: int  # of some photos, how many lie nearest to their own class's mean


def class_means(tokens: np.ndarray, labels: np.ndarray, groups: Sequence[str]) -> ClassMeans:
    """tokens: [photos, C], of photos that show subjects. labels: [photos, levels]."""
    if not len(tokens):
        return ClassMeans(tokens.astype(np.float32), 0)
    tokens = _unit(tokens)
    _, classes = np.unique(labels, axis=0, return_inverse=True)
    sums = np.zeros((classes.max() + 1, tokens.shape[1]))
    np.add.at(sums, classes, tokens)
    tested = list(_left_out(tokens, classes, sums, np.unique(groups, return_inverse=True)[1]))
    least = FAINT_LIKENESS
    if len(tested) >= FEWEST_PHOTOS:
        likenesses = [likeness for likeness, _ in tested]
        least = min(OF_USUAL * np.median(likenesses), np.quantile(likenesses, RAREST))
    means = _unit(sums) / max(round(float(least), 4), 0.01)
    return ClassMeans(means.astype(np.float32), sum(is_right for _, is_right in tested))


def _left_out(
    tokens: np.ndarray, classes: np.ndarray, sums: np.ndarray, groups: np.ndarray
) -> Iterator[tuple[float, bool]]:
    """Compares photos with the means as they would be without their group.

    Yields the cosine to the nearest mean, and whether that is the photo's own class's.
    """
    means = _unit(sums)
    for photo in range(0, len(tokens), -(-len(tokens) // SAMPLE_PHOTOS)):
        own = classes[photo]
        is_classmate = classes == own
        is_left_out = is_classmate & (groups == groups[photo])
        if is_left_out.sum() < is_classmate.sum():
            cosines = means @ tokens[photo]
            cosines[own] = _unit(sums[own] - tokens[is_left_out].sum(0)) @ tokens[photo]
            yield cosines.max(), bool(cosines.argmax() == own)


def _unit(x: Array) -> Array:
    xp = library_of(x)
    x = xp.asarray(x, float)
    return x / xp.sqrt((x * x).sum(-1, keepdims=True) + 1e-24)
