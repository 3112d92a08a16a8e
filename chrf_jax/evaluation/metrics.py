"""Accuracies and their confidence intervals, in percent.

An image counts at the levels where its label is known.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from chrf_jax.evaluation.decoding import Ranking
from chrf_jax.utils.taxonomy import Taxonomy

Z95 = 1.959964  # 95% of a normal distribution lies within so many standard deviations


def weighted_average(top1: ArrayLike, class_counts: ArrayLike) -> np.ndarray:
    """Gives the wAP (CHRF's Eq. 13), which weights the levels on the last axis by their classes."""
    return np.average(np.asarray(top1), axis=-1, weights=np.asarray(class_counts))


def best_classes(rankings: Sequence[Ranking]) -> np.ndarray:
    """Gives each level's answer, as [images, levels]."""
    return np.stack([ranking.classes[:, 0] for ranking in rankings], 1)


def accuracy(rankings: Sequence[Ranking], labels: np.ndarray, taxonomy: Taxonomy) -> dict[str, Any]:
    """Gives top-1, top-5 and wAP. A level at which no image has a label is left out of all."""

    def top(k: int) -> dict[str, float]:
        by_level = {}
        for level, ranking, label in zip(taxonomy.levels, rankings, labels.T, strict=True):
            known = label >= 0
            if known.any():
                hits = (ranking.classes[:, :k] == label[:, None]).any(1)
                by_level[level] = percent(hits[known])
        return by_level

    top1 = top(1)
    wap = float(weighted_average(list(top1.values()), taxonomy.class_counts[: len(top1)]))
    return {"top1": top1, "top5": top(5), "wap": wap}


def cross_entropy(log_probs: np.ndarray, labels: np.ndarray) -> float:
    """Gives one level's mean in nats. As in training, an image without a label adds nothing."""
    of_truth = log_probs[np.arange(len(labels)), labels]
    return -float(np.where(labels >= 0, of_truth, 0).mean())


def tree_measures(best: np.ndarray, labels: np.ndarray, taxonomy: Taxonomy) -> dict[str, Any]:
    """Measures how the levels' answers fit together. Both arrays are [images, levels]."""
    implied = np.array(taxonomy.ancestors).T[best[:, -1]]  # the path to each finest answer
    # How many levels up the answer and the truth have their nearest common ancestor.
    heights = (implied != labels)[labels[:, -1] >= 0].sum(1)
    return {
        "all_levels_right": percent(((best == labels) | (labels < 0)).all(1)),
        "contradictions": percent((best != implied).any(1)),
        "mistake_height": float(heights[heights > 0].mean()) if heights.any() else None,
    }


def intervals(
    best: np.ndarray, labels: np.ndarray, taxonomy: Taxonomy, groups: np.ndarray | None = None
) -> dict[str, Any]:
    """Gives 95% intervals for the luck of which images were tested, not for that of the seed.

    `groups` [images] is equal for images that are not independent, such as those of a burst.
    """
    right = best == labels
    known = labels >= 0
    top1 = {}
    for level, hits, counted in zip(taxonomy.levels, right.T, known.T, strict=True):
        if counted.any():
            counted_groups = None if groups is None else np.asarray(groups)[counted]
            top1[level] = wilson(hits[counted], counted_groups)
    return {"top1": top1, "wap": _wap_interval(right, known, taxonomy.class_counts, groups)}


def _wap_interval(
    right: np.ndarray, known: np.ndarray, class_counts: Sequence[int], groups: np.ndarray | None
) -> tuple[float, float]:
    """Writes the wAP as a mean of one score for each image, by the delta method."""
    means = image_scores(right, known, class_counts).mean(0)
    accuracies = means[:-1] / 100
    wap = means[-1]
    # An image moves a level's top-1 only if it has a label there, and more if few others have.
    weights = np.where(known.any(0), class_counts, 0)
    influence = 100 * weights / weights.sum() / _labelled_shares(known)
    scores = wap + (known * (right - accuracies)) @ influence
    all_wrong = wap - accuracies @ influence
    all_right = wap + (1 - accuracies) @ influence
    low, high = mean_interval(scores, groups, bounds=(all_wrong, all_right))
    return max(low, 0.0), min(high, 100.0)


def image_scores(right: np.ndarray, known: np.ndarray, class_counts: Sequence[int]) -> np.ndarray:
    """Gives scores [images, levels + 1], whose means are each level's top-1 and the wAP."""
    scores = 100 * right / _labelled_shares(known)
    weights = np.where(known.any(0), class_counts, 0)
    return np.column_stack([scores, weighted_average(scores, weights)])


def _labelled_shares(known: np.ndarray) -> np.ndarray:
    """Gives the share of the images that have a label at each level, but never 0."""
    return np.maximum(known.mean(0), 1 / len(known))


def wilson(hits: np.ndarray, groups: np.ndarray | None = None) -> tuple[float, float]:
    """Gives Wilson's 95% score interval for a share, which stays sound near 0 and 100%."""
    if not len(hits):
        return 0.0, 100.0
    scores = 100.0 * hits
    mean = float(scores.mean())
    count = _effective_count(scores, groups)
    down = _wilson_margin(mean, scores.var(), count)
    up = _wilson_margin(100 - mean, scores.var(), count)
    return max(mean - down, 0.0), min(mean + up, 100.0)


def mean_interval(
    scores: np.ndarray, groups: np.ndarray | None = None, bounds: tuple[float, float] = (-100, 100)
) -> tuple[float, float]:
    """Gives the 95% interval for the mean of scores that could lie anywhere within `bounds`.

    The default suits paired differences of percentages. Each side is the wider of Wilson's, which
    allows for rare scores that the sample has missed, and the normal one.
    """
    low = float(min(bounds[0], scores.min()))
    high = float(max(bounds[1], scores.max()))
    mean = float(scores.mean())
    variance = float(scores.var())
    count = _effective_count(scores, groups)
    normal_margin = Z95 * (variance / max(count - 1, 1)) ** 0.5
    down = max(_wilson_margin(mean - low, variance, count), normal_margin)
    up = max(_wilson_margin(high - mean, variance, count), normal_margin)
    return max(mean - down, low), min(mean + up, high)


def _wilson_margin(room: float, variance: float, count: float) -> float:
    """Gives how far the true mean may lie towards a bound that is `room` away.

    Mixing a share e of scores at the bound into the sample moves its mean by e·room, and makes its
    variance (1 − e)(variance + e·room²). This solves a·e² − b·e − variance = 0 for the e at which
    the move is Z95 standard errors. For scores of 0 and 100 that is Wilson's interval.
    """
    if room <= 0:
        return 0.0
    a = (count / Z95**2 + 1) * room**2
    b = room**2 - variance
    return float(room * (b + (b**2 + 4 * a * variance) ** 0.5) / (2 * a))


def _effective_count(scores: np.ndarray, groups: np.ndarray | None) -> float:
    """Gives how many independent images would tell as much (Korn and Graubard 1998)."""
    count = len(scores)
    if groups is None:
        return count
    _, group_of_image, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    group_count = len(sizes)
    if group_count in (1, count):
        return group_count
    from scipy.special import stdtrit  # slow to import, and predicting does without it

    # The design effect is the variance of the sum with the groups, over that without them.
    residuals = scores - scores.mean()
    group_residuals = np.bincount(group_of_image, residuals)
    clustered = (group_residuals**2).sum() * group_count / (group_count - 1)
    independent = (residuals**2).sum() * count / (count - 1)
    # A few mistakes cannot show whether they come in groups, so the prior is that they do.
    prior = 2 * 100**2
    mean_size = float(sizes @ sizes) / count  # of an image's group
    design_effect = (clustered + prior * mean_size) / (independent + prior)
    # With few groups, Student's t has fewer degrees of freedom.
    t_correction = (stdtrit(group_count - 1, 0.975) / stdtrit(count - 1, 0.975)) ** 2
    return count / float(np.clip(design_effect * t_correction, 1, mean_size))


def percent(hits: np.ndarray) -> float:
    return 100 * int(hits.sum()) / max(len(hits), 1)
