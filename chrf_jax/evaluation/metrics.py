"""Measures of answers, in percent. An image counts at the levels where its label is known."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from chrf_jax.base.taxonomy import Taxonomy
from chrf_jax.evaluation.decoding import Ranking, sure_depths

Z95 = 1.959964


def weighted_average(top1: ArrayLike, class_counts: ArrayLike) -> np.ndarray:
    """wAP (CHRF's Eq. 13) over the last axis, which runs over the levels."""
    return np.average(np.asarray(top1), axis=-1, weights=np.asarray(class_counts))


def best_classes(rankings: Sequence[Ranking]) -> np.ndarray:
    """[images, levels]"""
    return np.stack([ranking.classes[:, 0] for ranking in rankings], 1)


def accuracy(rankings: Sequence[Ranking], labels: np.ndarray, taxonomy: Taxonomy) -> dict[str, Any]:
    """A level at which no image has a label is left out, from the wAP too."""

    def top(k: int) -> dict[str, float]:
        return {
            level: _percent((ranking.classes[:, :k] == label[:, None]).any(1)[label >= 0])
            for level, ranking, label in zip(taxonomy.levels, rankings, labels.T, strict=True)
            if (label >= 0).any()
        }

    top1 = top(1)
    wap = float(weighted_average(list(top1.values()), taxonomy.class_counts[: len(top1)]))
    return {"top1": top1, "top5": top(5), "wap": wap}


def sure_answers(
    rankings: Sequence[Ranking], labels: np.ndarray, taxonomy: Taxonomy, min_confidence: float
) -> dict[str, Any]:
    """Measures answers that go as deep as they are sure, by the level at which they end."""
    depths = sure_depths(rankings, min_confidence)
    ends = np.arange(len(depths)), depths - 1
    answers, truths = best_classes(rankings)[ends], labels[ends]
    probabilities = np.stack([ranking.probabilities[:, 0] for ranking in rankings], 1)[ends]

    def measures(chosen: np.ndarray) -> dict[str, float | None]:
        known = chosen & (truths >= 0)
        return {
            "share": _percent(chosen),
            "right": _percent((answers == truths)[known]) if known.any() else None,
            "probability": 100 * float(probabilities[known].mean()) if known.any() else None,
        }

    by_level = {name: measures(depths == depth) for depth, name in enumerate(taxonomy.levels, 1)}
    return {"min_confidence": min_confidence, **measures(depths > 0), "levels": by_level}


def tree_measures(best: np.ndarray, labels: np.ndarray, taxonomy: Taxonomy) -> dict[str, Any]:
    """best, labels: [images, levels]."""
    implied = np.array(taxonomy.ancestors).T[best[:, -1]]  # the path to each finest answer
    # How many levels up the answer and the truth have their nearest common ancestor.
    heights = (implied != labels)[labels[:, -1] >= 0].sum(1)
    return {
        "all_levels_right": _percent(((best == labels) | (labels < 0)).all(1)),
        "contradictions": _percent((best != implied).any(1)),
        "mistake_height": float(heights[heights > 0].mean()) if heights.any() else None,
    }


def intervals(best: np.ndarray, labels: np.ndarray, taxonomy: Taxonomy) -> dict[str, Any]:
    """95% intervals for the luck of which images were tested, not for that of the seed."""
    right = best == labels
    top1 = {
        level: wilson(hits[label >= 0])
        for level, hits, label in zip(taxonomy.levels, right.T, labels.T, strict=True)
        if (label >= 0).any()
    }
    low, high = mean_interval(image_scores(right, labels >= 0, taxonomy.class_counts)[:, -1])
    return {
        "top1": top1,
        "wap": (max(low, 0.0), min(high, 100.0)),
    }


def image_scores(right: np.ndarray, known: np.ndarray, class_counts: Sequence[int]) -> np.ndarray:
    """[images, levels + 1], whose means over the images are each level's top-1 and the wAP."""
    scores = 100 * right / np.maximum(known.mean(0), 1 / len(known))
    weights = np.where(known.any(0), class_counts, 0)
    return np.column_stack([scores, weighted_average(scores, weights)])


def wilson(hits: np.ndarray) -> tuple[float, float]:
    """Wilson's score interval, which stays sound near 0 and 100%."""
    n, k = len(hits), int(hits.sum())
    centre = k + Z95**2 / 2
    spread = Z95 * (k * (n - k) / max(n, 1) + Z95**2 / 4) ** 0.5
    return 100 * (centre - spread) / (n + Z95**2), 100 * (centre + spread) / (n + Z95**2)


def mean_interval(scores: np.ndarray) -> tuple[float, float]:
    spread = Z95 * scores.std() / max(len(scores) - 1, 1) ** 0.5
    return float(scores.mean() - spread), float(scores.mean() + spread)


def _percent(hits: np.ndarray) -> float:
    return 100 * int(hits.sum()) / max(len(hits), 1)
