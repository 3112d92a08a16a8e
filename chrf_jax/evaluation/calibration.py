"""Temperatures (Guo et al. 2017) that make probabilities mean what they say."""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.special import log_softmax

from chrf_jax.methods.method import Prediction

log = logging.getLogger(__name__)

TEMPERATURES = np.geomspace(1 / 50, 50, 161)  # 5% apart
ENOUGH_PHOTOS = 100  # with fewer, a model that is right nine times in ten shows under ten mistakes
LOWEST = -1e4  # a log-probability that stands for none at any temperature
BINS, FINEST_GAP = 2048, 0.02  # for gaps below the best class: 0.6% apart, and evenly near 0
BIN_WIDTH = float(np.log1p(-LOWEST / FINEST_GAP)) / (BINS - 2)
PHOTOS_AT_ONCE = 32


@dataclasses.dataclass(frozen=True)
class Calibration:
    photos: int
    tree: float  # divides the log-probabilities of paths
    levels: tuple[float, ...]  # and those of each level by itself

    def apply(self, prediction: Prediction, output: str) -> Prediction:
        """Changes how sure an answer is, but not which it is."""
        pairs = zip(prediction.log_probs[output], self.levels, strict=True)
        levels = [log_softmax(level / temperature, 1) for level, temperature in pairs]
        return prediction._replace(
            log_probs=prediction.log_probs | {output: levels},
            paths=log_softmax(prediction.paths / self.tree, 1),
        )


def fit(
    predictions: Iterable[Prediction],
    labels: np.ndarray,
    ancestors: Sequence[Sequence[int]],
    main_output: str,
) -> Calibration:
    """Chooses the temperatures under which `labels` [images, levels] are likeliest."""
    lineages = np.array(ancestors)
    # Platt's prior keeps a model that made no mistake here from becoming certain of everything.
    doubt = 1 / (len(labels) + 2)
    losses, done = np.zeros((1 + len(lineages), len(TEMPERATURES))), 0
    for paths, *by_level in _parts(predictions, main_output):
        truth = labels[done : done + len(paths), :, None]
        done += len(truth)
        losses[0] += _losses(paths, ((truth < 0) | (truth == lineages)).all(1), doubt)
        for index, level in enumerate(by_level):
            right = truth[:, index] == np.arange(level.shape[1])
            losses[1 + index] += _losses(level[right.any(1)], right[right.any(1)], doubt)
    # A level with one class, or with no label, has nothing to choose by.
    tree, *levels = np.where(np.ptp(losses, 1) > 0, TEMPERATURES[losses.argmin(1)], 1).tolist()
    return Calibration(len(labels), tree, tuple(levels))


def _parts(predictions: Iterable[Prediction], output: str) -> Iterator[list[np.ndarray]]:
    """The paths and each level, for so few photos that memory does not follow the batch size."""
    for prediction in predictions:
        arrays = [np.asarray(a) for a in (prediction.paths, *prediction.log_probs[output])]
        for start in range(0, len(prediction.paths), PHOTOS_AT_ONCE):
            parts = (array[start : start + PHOTOS_AT_ONCE] for array in arrays)
            yield [np.fmax(part.astype(np.float32), LOWEST) for part in parts]


def _losses(log_probs: np.ndarray, right: np.ndarray, doubt: float) -> np.ndarray:
    """The summed loss at each temperature. Both arrays are [batch, classes]."""
    gaps = log_probs.max(1, keepdims=True) - log_probs
    right_gaps = np.where(right, gaps, np.inf)
    least = right_gaps.min(1, keepdims=True)
    several = right.sum(1) > 1  # a photo known only to a coarser level
    shared = _log_sums(right_gaps[several] - least[several])
    gap = (1 - doubt) * least.sum(dtype=float) + doubt * gaps.mean(1, dtype=float).sum()
    return _log_sums(gaps) - (1 - doubt) * shared + gap / TEMPERATURES


def _log_sums(gaps: np.ndarray) -> np.ndarray:
    """At each temperature T, the sum over the batch of log Σ exp(−gap / T).

    A gap is shared between its two nearest bins, so the exponentials come from one small table.
    """
    from scipy import sparse  # slow to import, and predicting does without it

    places = np.log1p(np.minimum(gaps, -LOWEST) / FINEST_GAP) / BIN_WIDTH
    below = np.floor(places)
    bins = (below.astype(int) + BINS * np.arange(len(gaps))[:, None]).ravel()
    upper = np.bincount(bins, (places - below).ravel(), BINS * len(gaps))
    counts = np.bincount(bins, minlength=len(upper)) - upper + np.roll(upper, 1)
    # Few bins are used, and a dense product would start threads that crawl on a busy machine.
    return np.log(sparse.csr_array(counts.reshape(-1, BINS)) @ _exponentials()).sum(0)


@functools.cache
def _exponentials() -> np.ndarray:
    """[bins, temperatures]. Cut off before the tiniest floats, which are slow."""
    gaps = FINEST_GAP * np.expm1(BIN_WIDTH * np.arange(BINS))
    return np.exp(-np.minimum(gaps[:, None] / TEMPERATURES, 200))


def warn_if_unfounded(photos: int) -> None:
    """photos: how many the run was calibrated on."""
    if not photos:
        log.warning(
            "The run is not calibrated, so its probabilities may be too high or too low.\n"
            "Train with a val split, or with photos to spare for --config.data.validation_share."
        )
    elif photos < ENOUGH_PHOTOS:
        log.warning(
            "Only %d validation photos calibrate the run, too few to trust its probabilities. "
            "%d are enough.",
            photos,
            ENOUGH_PHOTOS,
        )
