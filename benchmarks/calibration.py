"""Times `calibration.fit` on made-up predictions for a large tree, and gives the peak memory."""

import argparse
import json
import resource
import sys
import time

import numpy as np
from scipy.special import log_softmax

from chrf_jax.evaluation import calibration
from chrf_jax.methods.method import Prediction

CLASSES = 3, 13, 51, 273, 1103, 4884, 10_000  # as in iNaturalist 2021
DISTINCT_BATCHES = 4  # repeated, so that making predictions is not what is timed


def batch(rng: np.random.Generator, labels: np.ndarray, ancestors: np.ndarray) -> Prediction:
    levels = []
    for count, truth in zip(CLASSES, labels.T, strict=True):
        logits = rng.standard_normal((len(truth), count), np.float32)
        logits[np.arange(len(truth)), truth] += 4
        levels.append(log_softmax(8 * logits, 1))  # too sure: the best temperature is near 2
    paths = sum(level[:, classes] for level, classes in zip(levels, ancestors, strict=True))
    return Prediction({"main": levels}, log_softmax(paths, 1), np.zeros((len(labels), 1)), {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=100_000)
    parser.add_argument("--batch_size", type=int, default=50)
    args = parser.parse_args()
    rng, size = np.random.default_rng(0), args.batch_size
    ancestors = [np.arange(CLASSES[-1])]
    for coarse, fine in zip(CLASSES[-2::-1], CLASSES[:0:-1], strict=True):
        ancestors.insert(0, ancestors[0] * coarse // fine)
    lineages = np.array(ancestors)
    truths = lineages.T[rng.integers(CLASSES[-1], size=(DISTINCT_BATCHES, size))]
    batches = [batch(rng, truth, lineages) for truth in truths]
    order = np.arange(args.photos // size) % DISTINCT_BATCHES
    labels = truths[order].reshape(-1, len(CLASSES))
    labels[::10, -2:] = -1  # known only to the family
    predictions = (batches[index] for index in order)

    start, cpu_start = time.perf_counter(), time.process_time()
    fitted = calibration.fit(predictions, labels, lineages.tolist(), "main")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    figures = {
        "photos": fitted.photos,
        "seconds": time.perf_counter() - start,
        "cpu_seconds": time.process_time() - cpu_start,
        "process_peak_mb": peak / 1e6 * (1 if sys.platform == "darwin" else 1024),
        "temperatures": [fitted.tree, *fitted.levels],
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
