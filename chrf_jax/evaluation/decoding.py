"""From probabilities to ranked classes, a level at a time or along the tree."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from chrf_jax.base.errors import UserError


class Ranking(NamedTuple):
    """One level's best classes, the answer first."""

    classes: np.ndarray  # [batch, up to k]
    probabilities: np.ndarray


def independent(log_probs: Sequence[ArrayLike], k: int) -> list[Ranking]:
    levels = [np.exp(level) for level in log_probs]
    return [_ranked(level, level, k) for level in levels]


def along_tree(paths: ArrayLike, ancestors: Sequence[Sequence[int]], k: int) -> list[Ranking]:
    """Answers with the best path, so no level contradicts another.

    A class's probability is that of all paths through it. paths: [batch, finest classes], logs.
    """
    probabilities = np.exp(paths)
    images, best = np.arange(len(probabilities)), probabilities.argmax(1)
    rankings = []
    for level in map(np.array, ancestors):
        sums = np.stack([np.bincount(level, image) for image in probabilities])
        order = sums.copy()
        order[images, level[best]] = np.inf
        rankings.append(_ranked(order, sums, k))
    return rankings


def sure_depths(rankings: Sequence[Ranking], min_confidence: float) -> np.ndarray:
    """[batch]: how many levels, from the coarsest on, have an answer that is this probable."""
    sure = np.stack([ranking.probabilities[:, 0] >= min_confidence for ranking in rankings], 1)
    return sure.cumprod(1).sum(1)


def check_confidence(min_confidence: float | None) -> None:
    if min_confidence is not None and not 0 <= min_confidence <= 1:
        raise UserError(f"min_confidence is {min_confidence}, but must be from 0 to 1, like 0.9.")


def _ranked(order: np.ndarray, probabilities: np.ndarray, k: int) -> Ranking:
    classes = np.argsort(-order, axis=1, kind="stable")[:, :k].copy()
    return Ranking(classes, np.minimum(np.take_along_axis(probabilities, classes, 1), 1))
