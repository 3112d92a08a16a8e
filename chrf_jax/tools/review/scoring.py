"""Scores each label by leave-one-group-out ridge regression on the photos' embeddings."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.special import softmax

from chrf_jax.training import voting
from chrf_jax.training.mixing import ZeroShot
from chrf_jax.training.ridge import BLOCK, Ridge, on_disk

MAX_SIDE = 8192  # of the matrix that the ridge factorises
ODDS = 50  # a label is likely wrong if the suggestion is this many times as probable


class LabelScore(NamedTuple):
    photo: int
    level: int  # the finest at which the photo has a label
    suggestion: int  # the likeliest other class of that level
    label_probability: float
    odds: float  # of the suggestion against the label
    checked: bool  # whether another group shows what the label looks like


def stack_on_disk(embeddings: Iterable[np.ndarray], count: int) -> np.ndarray:
    """Joins the batches. A count sketch narrows many wide embeddings, and keeps their cosines."""
    features = None
    sketch = None
    start = 0
    for batch in embeddings:
        if features is None:
            width = batch.shape[1]
            sketch = _count_sketch(width) if min(count, width) > MAX_SIDE else None
            features = on_disk(count, width if sketch is None else MAX_SIDE)
        features[start : start + len(batch)] = batch if sketch is None else batch @ sketch
        start += len(batch)
    assert features is not None
    return features


def _count_sketch(width: int) -> scipy.sparse.csr_array:
    """Adds each column, with a random sign, to one of fewer columns."""
    rng = np.random.default_rng(0)
    signs = rng.choice(np.array([-1, 1], "f"), width)
    columns = rng.permutation(width) % MAX_SIDE
    return scipy.sparse.csr_array((signs, (np.arange(width), columns)))


def score_labels(
    features: np.ndarray,
    labels: np.ndarray,
    folds: np.ndarray,
    ancestors: np.ndarray,
    penalty: float,
    zero_shot: ZeroShot | None = None,
) -> list[LabelScore]:
    """Scores each photo whose level has another class, and gives the least likely label first.

    labels: [photos, levels]. folds: [photos], equal within a group. ancestors: [levels, classes].
    zero_shot: what the names say, if the run uses them. No wrong label can have swayed that.
    """
    classes = ancestors.shape[1]
    logits = on_disk(len(labels), classes)
    checked = _has_examples_elsewhere(labels, folds)
    priors = zero_shot.priors(zero_shot.usual_prior, ancestors[-1]) if zero_shot else None

    def fit_and_score(targets: np.ndarray, to_renew: np.ndarray) -> list[LabelScore]:
        """A photo whose target is −1 is not learnt from."""
        ridge = Ridge(features, targets, classes, penalty, priors)
        for rows, left_out in ridge.left_out(folds):
            renewed = to_renew[rows]
            logits[rows[renewed]] = left_out[renewed]
        not_learnt = np.flatnonzero(to_renew & (targets < 0))
        for rows in np.split(not_learnt, range(BLOCK, len(not_learnt), BLOCK)):
            logits[rows] = features[rows] @ ridge.kernel + ridge.bias
            if priors is not None:
                logits[rows] += priors[rows]
        return _from_logits(logits, labels, checked, ancestors, zero_shot)

    first_round = fit_and_score(labels[:, -1], to_renew=np.ones(len(labels), bool))

    # Wrong labels vouch for each other, so the rest are scored again without the plainly wrong.
    plainly_wrong = [score.photo for score in first_round if score.checked and score.odds > ODDS]
    trusted = labels.copy()
    trusted[plainly_wrong] = -1
    to_renew = _has_examples_elsewhere(trusted, folds)  # false where the label was taken away
    if not plainly_wrong or not to_renew.any():
        return first_round
    return fit_and_score(trusted[:, -1], to_renew)


def _from_logits(
    logits: np.ndarray,
    labels: np.ndarray,
    checked: np.ndarray,
    ancestors: np.ndarray,
    zero_shot: ZeroShot | None,
) -> list[LabelScore]:
    """Turns logits into probabilities by temperature scaling, at each photo's own level."""
    finest = labels[:, -1]
    usable = np.flatnonzero(checked & (finest >= 0))
    sample = np.random.default_rng(0).permutation(usable)[: voting.WEIGHING_PHOTOS]
    voters = voting.of_levels([logits[sample]], ancestors[-1:])
    if zero_shot:
        voters.append(zero_shot.voter(sample, ancestors[-1]))
    weights, _ = voting.weigh(voters, finest[sample])

    levels = (labels >= 0).sum(1) - 1
    scores = []
    for photo, level in enumerate(levels.tolist()):
        votes = [logits[photo], zero_shot.logits(photo)] if zero_shot else [logits[photo]]
        of_finest = softmax(np.dot(weights, np.array(votes, float)))
        probabilities = np.bincount(ancestors[level], of_finest)
        if len(probabilities) < 2:
            continue
        label = labels[photo, level]
        of_label = float(probabilities[label])
        probabilities[label] = -1  # so that the suggestion is another class
        suggestion = int(probabilities.argmax())
        odds = float(probabilities[suggestion]) / (of_label + 1e-300)
        scores.append(LabelScore(photo, level, suggestion, of_label, odds, checked[photo]))
    return sorted(scores, key=lambda score: score.label_probability)


def _has_examples_elsewhere(labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Tells for each photo whether another fold has a fully named photo under its label."""
    fully_named = np.flatnonzero(labels[:, -1] >= 0)
    found = np.zeros(len(labels), bool)
    for level in labels.T:  # a finer level overrules
        pairs = list(zip(level.tolist(), folds.tolist(), strict=True))
        examples = {pairs[photo] for photo in fully_named}
        folds_of_label = Counter(label for label, _ in examples)
        for photo, (label, fold) in enumerate(pairs):
            if label >= 0:
                own_folds = 1 if (label, fold) in examples else 0
                found[photo] = folds_of_label[label] > own_folds
    return found


def similarities(features: np.ndarray, photos: list[int]) -> Iterator[np.ndarray]:
    """Gives, for each of those photos, its cosine with every photo."""
    at_once = BLOCK // 4
    for first in range(0, len(photos), at_once):
        queries = features[photos[first : first + at_once]].astype(np.float32)
        cosines = []
        for start in range(0, len(features), BLOCK):
            block = features[start : start + BLOCK].astype(np.float32)
            cosines.append(queries @ block.T)
        yield from np.hstack(cosines)
