"""Orders photos by what a label for each would teach: doubtful, varied and not empty ones first.

A photo is covered as far as it is like a labelled one. Each pick is the photo that adds most cover,
counted over all photos and weighted by the model's doubt of them. That is greedy facility location.
A stray photo covers only itself, and a second frame of one scene adds nothing, so both come late.
"""

import heapq
from collections.abc import Iterator

import numpy as np

from chrf_jax.tools.review import similarity

MOST_CANDIDATES = 4000  # whose cosines with each other are in memory
PERHAPS_EMPTY = 0.1  # the weight of a photo that is unknown, or whose best guess is `empty`


def doubt(best: float, second: float) -> float:
    """Gives 1 minus the margin between the probabilities of the two best guesses."""
    return 1 - (best - second)


def most_useful_first(photos: np.ndarray, weights: np.ndarray, labelled: np.ndarray) -> list[int]:
    """photos, labelled: unit embeddings. weights: how much is to be learnt of each photo."""
    by_weight = np.argsort(-weights, kind="stable")
    candidates, rest = np.split(by_weight, [MOST_CANDIDATES])
    chosen = photos[candidates]
    covered = np.array([row.max(initial=0) for row in similarity.cosines(chosen, labelled)])
    picks = list(by_cover(chosen @ chosen.T, weights[candidates], covered))
    return [*candidates[picks].tolist(), *rest.tolist()]


def by_cover(cosines: np.ndarray, weights: np.ndarray, covered: np.ndarray) -> Iterator[int]:
    """cosines: [photos, photos]. covered: each one's cosine with the most like labelled photo."""

    def gain(photo: int) -> float:
        return float(weights @ np.maximum(cosines[photo] - covered, 0))

    # A gain can only shrink, so only the one on top needs to be worked out again.
    heap = [(-gain(photo), photo) for photo in range(len(weights))]
    heapq.heapify(heap)
    while heap:
        _, photo = heapq.heappop(heap)
        renewed = -gain(photo), photo
        if heap and renewed > heap[0]:
            heapq.heappush(heap, renewed)
        else:
            yield photo
            covered = np.maximum(covered, cosines[photo])
