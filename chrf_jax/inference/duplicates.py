"""Finds photos of one moment, such as a burst or two crops, from a frozen trunk's patches.

Two photos of one class have like patches too. So the patches are whitened, which plays down what
many photos share, and distances are measured against the usual one within a class.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import threadpoolctl
from scipy.cluster.hierarchy import DisjointSet

from chrf_jax.data.dataset import Record
from chrf_jax.utils import threads
from chrf_jax.utils.progress import image_bar

SAMPLE_PHOTOS = 200
SHRINKAGE = 0.3  # of the mean variance, added to each before whitening
USUAL = 75  # the percentile of a class's distances that stands for photos of different moments
CANDIDATE = 0.55  # of the usual distance between mean patches: nearer photos are compared in full
SAME_MOMENT = 0.46  # of the usual distance between matched patches
NEIGHBOURS = 3
BLOCK = 256

Grid = Callable[[Record], np.ndarray]  # a photo's features [H, W, C]


# Its products are small, and the BLAS's threads would only wait for each other.
@threadpoolctl.threadpool_limits.wrap(1, "blas")
def find(records: Sequence[Record], grid: Grid) -> dict[str, str]:
    """For the digest of each photo that has near-duplicates, the least digest among them."""
    photos = [record for _, record in sorted({r.digest: r for r in records}.items())]
    if len(photos) < 2:
        return {}
    patches = _Patches(photos, grid)
    with image_bar("Looking for near-duplicates", len(photos)) as bar:
        found_means = []
        for mean in threads.ahead(patches.measure, range(len(photos)), threads.CORES):
            found_means.append(mean)
            bar.update()
    means = _unit(found_means - np.mean(found_means, 0))

    def distances(pairs: list[tuple[int, int]]) -> list[float]:
        return list(threads.ahead(patches.distance, pairs, threads.CORES))

    pairs = _classmates(photos)
    near = CANDIDATE * np.percentile([1 - means[a] @ means[b] for a, b in pairs], USUAL)
    same = SAME_MOMENT * np.percentile(distances(pairs), USUAL)
    clusters = DisjointSet(range(len(photos)))
    tried: set[tuple[int, int]] = set()
    growing = np.arange(len(photos))
    while len(growing):  # a long burst needs more rounds than a photo has neighbours
        roots, joined = np.array([clusters[n] for n in range(len(photos))]), []
        fresh = sorted(set(_neighbours(means, growing, roots, near)) - tried)
        tried.update(fresh)
        for pair, apart in zip(fresh, distances(fresh), strict=True):
            if apart < same:
                clusters.merge(*pair)
                joined.append(pair[0])
        growing = np.array(
            [n for root in {clusters[n] for n in joined} for n in clusters.subset(root)]
        )
    found = (sorted(members) for members in clusters.subsets() if len(members) > 1)
    return {photos[n].digest: photos[members[0]].digest for members in found for n in members}


class _Patches:
    """Compares photos, by their numbers, through the cosines of their whitened patches."""

    def __init__(self, photos: Sequence[Record], grid: Grid) -> None:
        self._photos = photos
        self._grid = grid
        sample = np.concatenate([self._raw(n) for n in _evenly(len(photos))])
        self._mean = sample.mean(0)
        sample -= self._mean
        variances, axes = np.linalg.eigh(sample.T @ sample / len(sample))
        self._whitening = axes / np.sqrt(variances.clip(0) + SHRINKAGE * variances.mean() + 1e-12)
        # With this and the whitened lengths, only one photo of a pair needs a product.
        self._metric = self._whitening @ self._whitening.T
        self._lengths: dict[int, np.ndarray] = {}
        self._in_metric = functools.lru_cache(16)(lambda n: self._scaled(n) @ self._metric)

    def _raw(self, number: int) -> np.ndarray:
        features = self._grid(self._photos[number])
        return features.reshape(-1, features.shape[-1]).astype(np.float32)

    def _scaled(self, number: int) -> np.ndarray:
        return (self._raw(number) - self._mean) / self._lengths[number][:, None]

    def measure(self, number: int) -> np.ndarray:
        """Notes the lengths of a photo's whitened patches, and gives their mean direction."""
        whitened = (self._raw(number) - self._mean) @ self._whitening
        self._lengths[number] = np.sqrt(np.vecdot(whitened, whitened)).clip(1e-12)
        return 1 / self._lengths[number] @ whitened / len(whitened)

    def distance(self, pair: tuple[int, int]) -> float:
        """Gives how unlike its best match a patch is, in the photo that lies within the other."""
        cosines = self._in_metric(pair[0]) @ self._scaled(pair[1]).T
        return 1 - max(cosines.max(0).mean(), cosines.max(1).mean())


def _classmates(photos: Sequence[Record]) -> list[tuple[int, int]]:
    """Some pairs from one class or, if no class has two photos, from any."""
    members = defaultdict(list)
    for number, photo in enumerate(photos):  # whose order, by digest, is as good as random
        members[photo.labels].append(number)
    lists = [each for each in members.values() if len(each) > 1] or [list(range(len(photos)))]
    pairs = [pair for each in lists for pair in zip(each, each[1:], strict=False)]
    return [pairs[n] for n in _evenly(len(pairs))]


def _neighbours(
    means: np.ndarray, numbers: np.ndarray, roots: np.ndarray, near: float
) -> Iterator[tuple[int, int]]:
    """Pairs each of those photos with the nearest few in other clusters."""
    blocks = np.split(numbers, range(BLOCK, len(numbers), BLOCK))
    products = threads.ahead(lambda block: means[block] @ means.T, blocks, min(threads.CORES, 4))
    for block, product in zip(blocks, products, strict=True):
        for one, cosines in zip(block, product, strict=True):
            close = np.flatnonzero(cosines > 1 - near)
            close = close[roots[close] != roots[one]]
            for other in close[np.argsort(-cosines[close], kind="stable")[:NEIGHBOURS]]:
                yield int(min(one, other)), int(max(one, other))


def _evenly(count: int) -> range:
    return range(0, count, -(-count // SAMPLE_PHOTOS))


def _unit(x: np.ndarray) -> np.ndarray:
    return x / np.maximum(np.sqrt(np.vecdot(x, x))[..., None], 1e-12)
