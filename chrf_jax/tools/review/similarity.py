"""Compares photos by the cosines of their embeddings, in a few kilobytes for each photo."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

WIDTH = 2048
BLOCK = 512  # photos whose cosines are in memory at once


def narrowed(embeddings: np.ndarray) -> np.ndarray:
    """Folds wide embeddings by a count sketch, which keeps their cosines to within about 0.02."""
    count, width = embeddings.shape
    if width <= WIDTH:
        return np.asarray(embeddings, np.float32)
    signed = np.pad(embeddings * _signs(width), [(0, 0), (0, -width % WIDTH)])
    return unit(signed.reshape(count, -1, WIDTH).sum(1))


@functools.cache
def _signs(width: int) -> np.ndarray:
    return np.random.default_rng(0).choice(np.array([-1, 1], np.float32), width)


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)


def nearest(
    photos: np.ndarray, groups: np.ndarray, others: np.ndarray, their_groups: np.ndarray, count: int
) -> Iterator[list[int]]:
    """Gives, for each photo, the most like of the others that are not of its group."""
    blocks = (photos[start : start + BLOCK] @ others.T for start in range(0, len(photos), BLOCK))
    for row, group in zip(itertools.chain.from_iterable(blocks), groups, strict=True):
        outside = np.flatnonzero(their_groups != group)
        if len(outside) > count:
            outside = outside[np.argpartition(-row[outside], count)[:count]]
        yield outside[np.argsort(-row[outside])].tolist()
