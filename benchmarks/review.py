"""Labels a run's training photos in the review page's order and at random, and compares the two.

Each seed starts from the same few random labels for all orders. Each round then refits a ridge
classifier on the run's embeddings, orders the unlabelled photos, and labels the first of them.
"""

import argparse
import json
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.special import log_softmax, softmax

import chrf_jax
from chrf_jax.data import splits
from chrf_jax.inference.model import in_jax
from chrf_jax.tools.review import order
from chrf_jax.training.ridge import CONSTANT

ROUND = 0.05  # the share of the pool that is labelled at the start, and in each round
BUDGETS = 0.25, 0.5, 0.75  # shares of the pool: the accuracy of random labels there is the target
SCALES = 2.0 ** np.arange(1, 8, 0.25)  # of the ridge's scores, among which calibration chooses


class Photos(NamedTuple):
    gram: np.ndarray  # the products of their embeddings
    labels: np.ndarray
    is_test: np.ndarray
    penalty: float


def read(run: str) -> Photos:
    model = chrf_jax.load(run)
    dataset = splits.for_run(model.run.training_data, None)
    records = [record for record in dataset.records() if record.labels[-1] >= 0]
    batches = in_jax(model).predict_records(records, embeddings=True)
    embeddings = np.concatenate([np.asarray(batch.embedding, np.float32) for batch in batches])
    test = {record.id for record in dataset.splits["test"]}
    return Photos(
        embeddings @ embeddings.T + np.float32(CONSTANT**2),
        np.array([record.labels[-1] for record in records]),
        np.array([record.id in test for record in records]),
        model.run.settings.train.ridge_penalty,
    )


def probabilities(photos: Photos, known: np.ndarray) -> np.ndarray:
    """Fits the ridge, and scales its scores so that they fit the labels that it leaves out."""
    labels = photos.labels[known]
    targets = np.eye(photos.labels.max() + 1, dtype="f")[labels]
    regularised = photos.gram[np.ix_(known, known)] + photos.penalty * np.eye(len(known), dtype="f")
    inverse = scipy.linalg.inv(regularised)
    coefficients = inverse @ targets
    left_out = targets - coefficients / np.diag(inverse)[:, None]
    scale = max(SCALES, key=lambda each: (log_softmax(each * left_out, 1) * targets).sum())
    return softmax(np.float32(scale) * photos.gram[:, known] @ coefficients, 1)


ORDERS = {
    "random": lambda doubts, guesses: np.arange(len(doubts)),  # the pool is shuffled
    "doubt": lambda doubts, guesses: np.argsort(-doubts),
    "page": order.most_useful_first,
}


def learning_curve(photos: Photos, pool: np.ndarray, held_out: np.ndarray, choose) -> list[float]:
    """Gives the accuracy on the held-out photos at the start, and after each round."""
    count = round(ROUND * len(pool))
    known, rest = np.split(pool, [count])
    accuracies = []
    for _ in range(round(max(BUDGETS) / ROUND)):
        found = probabilities(photos, known)
        accuracies.append(100 * np.mean(found[held_out].argmax(1) == photos.labels[held_out]))
        second, best = np.sort(found[rest], 1)[:, -2:].T
        picks = choose(order.doubt(best, second), found[rest].argmax(1))[:count]
        known, rest = np.append(known, rest[picks]), np.delete(rest, picks)
    return accuracies


def labels_saved(curve: np.ndarray, random: np.ndarray) -> dict[float, float | None]:
    """Gives, for each budget, the share of its labels that this order does without, if any."""
    shares = ROUND * np.arange(1, len(curve) + 1)
    saved = {}
    for budget in BUDGETS:
        target = np.interp(budget, shares, random)
        needed = np.interp(target, np.maximum.accumulate(curve), shares)
        saved[budget] = round(1 - needed / budget, 3) if curve.max() >= target else None
    return saved


def compare(photos: Photos, on_test: bool, seeds: int) -> dict:
    curves = {name: [] for name in ORDERS}
    for seed in range(seeds):
        pool = np.random.default_rng(seed).permutation(np.flatnonzero(~photos.is_test))
        held_out = np.flatnonzero(photos.is_test)
        if not on_test:
            held_out, pool = np.split(pool, [len(pool) // 4])
        for name, choose in ORDERS.items():
            curves[name].append(learning_curve(photos, pool, held_out, choose))
    means = {name: np.mean(each, 0) for name, each in curves.items()}
    figures = {"pool": len(pool), "held_out": len(held_out), "round": round(ROUND * len(pool))}
    for name, mean in means.items():
        gains = np.mean(np.subtract(curves[name], curves["random"]), 1)
        figures[name] = {
            "accuracy": mean.round(1).tolist(),
            "labels_saved": labels_saved(mean, means["random"]),
            "mean_gain": round(gains.mean(), 2),
            "its_standard_error": round(gains.std(ddof=1) / seeds**0.5, 2),
        }
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument(
        "--test",
        action="store_true",
        help="score on the test photos, and not on a quarter of the training photos",
    )
    args = parser.parse_args()
    print(json.dumps(compare(read(args.run), args.test, args.seeds)))


if __name__ == "__main__":
    main()
