"""Lets answers out of fold weigh the regions, the trunks' tokens and any names.

The features come in blocks, so the fit's kernel is a sum of theirs. A sample of whole classes tries
a few ways to share the weight among them, and then a few strengths of the names' prior.
"""

import functools
import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from chrf_jax.methods.chrf import names
from chrf_jax.training import voting
from chrf_jax.training.folds import Folds
from chrf_jax.training.ridge import BLOCK, Ridge, on_disk
from chrf_jax.training.voting import Voter

log = logging.getLogger(__name__)

SAMPLE_PHOTOS = 1500
MOST_OF_A_CLASS = 150
# Of the regions, the class token and the joint embedding. The first is used without evidence.
SHARES = (
    (0.43, 0.07, 0.5),
    (0.86, 0.14, 0.0),
    (0.65, 0.1, 0.25),
    (0.21, 0.04, 0.75),
    (0.04, 0.01, 0.95),
    (0.25, 0.25, 0.5),
    (0.25, 0.6, 0.15),
)
# Without names, these are tried beside the recipe's own. Few photos need them.
TOKEN_SHARES = 0.4, 0.7
PRIORS = 0.0, 0.1, 0.2, 0.3, 0.45
USUAL_PRIOR = 0.3


class Mix(NamedTuple):
    shares: tuple[float, ...]
    prior: float  # the names' probabilities count so much, beside a label's 1


class ZeroShot:
    """What the names alone say of the training photos."""

    def __init__(self, joints: np.ndarray, vectors: np.ndarray, labels: np.ndarray) -> None:
        """joints: [photos, D] and vectors: [classes, D], with unit length. labels: [photos]."""
        self._joints = joints
        self._vectors = vectors
        self.has_photos = np.isin(np.arange(len(vectors)), labels)
        # Names learn nothing from photos, so every photo can test them.
        labelled = np.flatnonzero(labels >= 0)
        rows = labelled[:: len(labelled) // voting.WEIGHING_PHOTOS + 1]
        classes = np.flatnonzero(self.has_photos)
        voter = Voter(self.logits(rows), classes, 1.0, voting.NAME_WEIGHTS)
        self.sharpness = 1.0
        if len(classes) > 1:
            (self.sharpness,), _ = voting.weigh([voter], np.searchsorted(classes, labels[rows]))

    def cosines(self, rows: np.ndarray | slice | int) -> np.ndarray:
        return self._joints[rows] @ self._vectors.T

    def logits(self, rows: np.ndarray | slice | int) -> np.ndarray:
        return names.SCALE * self.cosines(rows)

    @property
    def usual_prior(self) -> float:
        return min(USUAL_PRIOR, self.sharpness)

    def priors(self, strength: float, ancestors: np.ndarray) -> np.ndarray:
        """Gives what the names expect at a level, as [photos, its classes]."""
        finest = np.arange(len(ancestors))
        membership = sparse.csr_array((np.full(len(finest), strength), (finest, ancestors)))
        priors = on_disk(len(self._joints), membership.shape[1])
        for start in range(0, len(priors), BLOCK):
            rows = slice(start, start + BLOCK)
            priors[rows] = softmax(self.logits(rows), 1) @ membership
        return priors

    def voter(self, rows: np.ndarray, classes: np.ndarray) -> Voter:
        return Voter(self.logits(rows), classes, self.sharpness / 2, voting.NAME_WEIGHTS)


def choose(
    features: np.ndarray,
    blocks: Sequence[slice],
    folds: Folds,
    zero_shot: ZeroShot | None,
    penalty: float,
    rng: np.random.Generator,
) -> Mix:
    """Gives the mix with the least cross-entropy out of fold. features: the finest level's."""
    if len(blocks) == 1:
        return Mix(shares=(1.0,), prior=0)
    log.info("Weighing the features against each other.")
    if zero_shot:
        candidates = [Mix(shares, zero_shot.usual_prior) for shares in SHARES]
    else:
        regions, token = (_length(features, block) ** 2 for block in blocks)
        shares = token / (regions + token), *TOKEN_SHARES
        candidates = [Mix((1 - share, share), prior=0) for share in shares]
    rows = _whole_classes(folds.labels, rng)
    folds = folds.among(rows)
    telling = folds.telling_rows()
    if not len(telling):
        return candidates[0]
    classes, labels = np.unique(folds.labels, return_inverse=True)
    kernels = [_kernel(features[rows, block]) for block in blocks]
    probabilities, of_names = np.zeros((len(rows), len(classes))), []
    if zero_shot:
        probabilities = softmax(zero_shot.logits(rows), 1)[:, classes]
        of_names = [zero_shot.voter(rows[telling], classes)]

    @functools.cache
    def loss(mix: Mix) -> float:
        kernel = np.tensordot(mix.shares, kernels, 1) + 1e-4 * np.eye(len(rows))
        narrow = np.linalg.cholesky(kernel)  # features that have this kernel
        ridge = Ridge(narrow, labels, len(classes), penalty, mix.prior * probabilities)
        scores = np.empty(probabilities.shape)
        for answered, left_out in ridge.left_out(folds.numbers, folds.neighbours):
            scores[answered] = left_out
        voters = voting.of_levels([scores[telling]], np.arange(len(classes))[None])
        return voting.weigh(voters + of_names, labels[telling])[1]

    best = min(candidates, key=loss)
    if not zero_shot:
        return best
    # Names that tell little by themselves could only win a larger prior by luck.
    priors = [prior for prior in PRIORS if prior <= zero_shot.sharpness]
    return min((best._replace(prior=prior) for prior in priors), key=loss)


def rescale(features: np.ndarray, blocks: Sequence[slice], mix: Mix) -> np.ndarray:
    """Gives each block its share of a row's squared length, in place. Returns the factors [D]."""
    scales = np.zeros(features.shape[1], np.float32)
    for block, share in zip(blocks, mix.shares, strict=True):
        scales[block] = share**0.5 / _length(features, block)
    for start in range(0, len(features), BLOCK):
        features[start : start + BLOCK] *= scales
    return scales


def _length(features: np.ndarray, block: slice) -> float:
    """A block has the same length in every row."""
    return max(float(np.linalg.norm(features[:8, block].astype(np.float32), axis=1).max()), 1e-6)


def trust_in_names(weights: Mapping[str, float] | None) -> float:
    """Gives how far the fit relies on them, from 0 to 1."""
    return min(weights["names_prior"] / USUAL_PRIOR + weights["names_vote"], 1) if weights else 0


def _kernel(block: np.ndarray) -> np.ndarray:
    rows = block.astype(np.float32)
    kernel = (rows @ rows.T).astype(float)
    return kernel / max(kernel.diagonal().max(), 1e-12)


def _whole_classes(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A few photos of every class would favour the names, which matter less with many."""
    rows: list[int] = []
    for label in rng.permutation(np.unique(labels[labels >= 0])):
        if len(rows) < SAMPLE_PHOTOS:
            rows.extend(rng.permutation(np.flatnonzero(labels == label))[:MOST_OF_A_CLASS])
    return np.sort(np.array(rows, int))
