"""Temperatures (Guo et al. 2017) that make probabilities mean what they say."""

import dataclasses
import logging
from collections.abc import Iterable

import numpy as np
from scipy.special import log_softmax, logsumexp

from chrf_jax.methods.method import Method, Prediction

log = logging.getLogger(__name__)

TEMPERATURES = np.geomspace(1 / 50, 50, 161)  # 5% apart
ENOUGH_PHOTOS = 100  # with fewer, a model that is right nine times in ten shows under ten mistakes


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


def fit(predictions: Iterable[Prediction], labels: np.ndarray, method: Method) -> Calibration:
    """Chooses the temperatures under which `labels` [images, levels] are likeliest."""
    ancestors = np.array(method.ancestors)
    # Platt's prior keeps a model that made no mistake here from becoming certain of everything.
    doubt = 1 / (len(labels) + 2)
    losses, done = np.zeros((1 + len(ancestors), len(TEMPERATURES))), 0
    for prediction in predictions:
        truth = labels[done : done + len(prediction.paths), :, None]
        done += len(truth)
        losses[0] += _losses(prediction.paths, ((truth < 0) | (truth == ancestors)).all(1), doubt)
        for index, level in enumerate(prediction.log_probs[method.main_output]):
            right = truth[:, index] == np.arange(level.shape[1])
            losses[1 + index] += _losses(level[right.any(1)], right[right.any(1)], doubt)
    # A level with one class, or with no label, has nothing to choose by.
    tree, *levels = np.where(np.ptp(losses, 1) > 0, TEMPERATURES[losses.argmin(1)], 1).tolist()
    return Calibration(len(labels), tree, tuple(levels))


def _losses(log_probs: np.typing.ArrayLike, right: np.ndarray, doubt: float) -> np.ndarray:
    """The summed loss at each temperature. Both arrays are [batch, classes]."""
    scaled = log_softmax(np.maximum(log_probs, -1e4) / TEMPERATURES[:, None, None], 2)
    truth = logsumexp(np.where(right, scaled, -np.inf), 2)
    return -((1 - doubt) * truth + doubt * scaled.mean(2)).sum(1)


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
