"""Weighs several voters' scores so that the true classes are likeliest (stacking)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

WEIGHING_PHOTOS = 2000
BATCH = 32
LEVEL_WEIGHTS = 0.5, 100  # the least keeps each level able to answer by itself
NAME_WEIGHTS = 0.0, 10.0


class Voter(NamedTuple):
    scores: np.ndarray  # [photos, its own classes]
    columns: np.ndarray  # [finest classes]: the score that each one gets
    usual: float  # its weight if there are no photos to go by
    bounds: tuple[float, float]


def of_levels(scores: Sequence[np.ndarray], ancestors: np.ndarray) -> list[Voter]:
    usual = [1.0] * (len(scores) - 1) + [10.0]
    return [Voter(*each, LEVEL_WEIGHTS) for each in zip(scores, ancestors, usual, strict=True)]


def weigh(voters: Sequence[Voter], labels: np.ndarray) -> tuple[list[float], float]:
    """Gives the weights, and the cross-entropy that they reach.

    Fitted together, they allow for how much the voters repeat each other.
    """
    doubt = 1 / (len(labels) + 2)  # as in calibration
    classes = len(voters[0].columns)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        total, gradient = 0.0, np.zeros(len(weights))
        for start in range(0, len(labels), BATCH):
            part = slice(start, start + BATCH)
            votes = np.stack([each.scores[part][:, each.columns] for each in voters], dtype=float)
            log_probs = log_softmax(np.einsum("l,lnk->nk", weights, votes), 1)
            truth = (1 - doubt) * (labels[part, None] == np.arange(classes)) + doubt / classes
            total -= (truth * log_probs).sum()
            gradient += np.einsum("lnk,nk->l", votes, np.exp(log_probs) - truth)
        return total, gradient

    start = [voter.usual for voter in voters]
    found = minimize(loss, start, jac=True, bounds=[voter.bounds for voter in voters], tol=1e-6)
    return found.x.tolist(), float(found.fun)
