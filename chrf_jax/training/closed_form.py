"""Fits the classifiers on a cached trunk in closed form, and answers each photo out of fold."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import log_softmax

from chrf_jax.data.dataset import Record
from chrf_jax.data.pipeline import Loader
from chrf_jax.inference.batching import Batching
from chrf_jax.methods.chrf import closed_form as chrf
from chrf_jax.methods.chrf import names
from chrf_jax.methods.method import Method, Prediction, Variables
from chrf_jax.training import mixing, voting
from chrf_jax.training.folds import Folds
from chrf_jax.training.mixing import ZeroShot
from chrf_jax.training.ridge import Ridge, on_disk
from chrf_jax.utils.progress import image_bar

log = logging.getLogger(__name__)

SAMPLE_PHOTOS = 512  # for what is found without labels, such as the clusters
BATCH = 32

Classifier = dict[str, np.ndarray]  # its kernel and bias
Logits = Iterator[tuple[np.ndarray, list[np.ndarray]]]  # some rows, and each level's logits


class Level(NamedTuple):
    classifier: Classifier
    scores: np.ndarray  # [photos, classes], out of fold


class Solved(NamedTuple):
    variables: Variables
    records: list[Record]  # those that have answers out of fold
    predictions: Callable[[], Iterator[Prediction]]  # those answers
    weights: dict[str, float] | None = None  # that the features and the names were given


def solve(
    method: Method,
    variables: Variables,
    records: Sequence[Record],
    cache: Loader,
    penalty: float,
    seed: int,
    after_batch: Callable[[], None],
    name_vectors: np.ndarray | None = None,
) -> Solved:
    """Each level learns from the photos whose label is known there.

    name_vectors: [finest classes, D], for a method that uses names.
    """
    if not records:
        return Solved(
            chrf.with_names(variables, vectors=name_vectors, sharpness=1), [], lambda: iter(())
        )
    rng, method = np.random.default_rng(seed), method.clone(after_trunk=True)
    sample = [cache.load(records[n]) for n in rng.permutation(len(records))[:SAMPLE_PHOTOS]]
    variables = chrf.with_statistics(method, variables, np.stack(sample), rng)
    features, lengths = _features(method, variables, records, cache, after_batch)
    mean_patches, joints = _summaries(method, records, cache)
    folds = Folds.of(records, mean_patches)
    ancestors = np.array(method.ancestors)

    zero_shot = None if name_vectors is None else ZeroShot(joints, name_vectors, folds.labels)
    blocks = [chrf.feature_blocks(method, sample[0], level.shape[1]) for level in features]
    mix = mixing.choose(features[-1], blocks[-1], folds, zero_shot, penalty, rng)

    log.info("Fitting the classifiers, and naming each photo without those most like it.")
    levels = []
    for index, labels in enumerate(np.array([record.labels for record in records]).T):
        inputs = features.pop(0)
        scales = mixing.rescale(inputs, blocks[index], mix)
        priors = zero_shot.priors(mix.prior, ancestors[index]) if zero_shot else None
        classes = method.class_counts[index]
        level = _level(inputs, labels, classes, penalty, priors, folds)
        level.classifier["kernel"] *= scales[:, None] / lengths[index]
        levels.append(level)
        after_batch()

    rows = folds.telling_rows()
    some = np.sort(rng.permutation(rows)[: voting.WEIGHING_PHOTOS])
    weights, vote_weight = _weights(levels, some, folds.labels, ancestors, zero_shot)
    classifiers = [
        {name: weight * array for name, array in level.classifier.items()}
        for weight, level in zip(weights, levels, strict=True)
    ]
    variables = chrf.with_classifiers(variables, classifiers)
    held_out = [records[row] for row in rows.tolist()]
    logits = functools.partial(_in_batches, [level.scores for level in levels], weights, rows)
    if not zero_shot:
        return Solved(variables, held_out, lambda: _answers(method, logits()))

    variables = chrf.with_names(
        variables,
        vectors=name_vectors,
        has_photos=zero_shot.has_photos,
        prior_weights=mix.prior * np.array(weights),
        vote_weight=vote_weight,
        sharpness=zero_shot.sharpness,
    )
    chosen = dict(zip(["regions", "class_token", "joint_embedding"], mix.shares, strict=True))
    chosen |= {"names_prior": mix.prior, "names_vote": vote_weight}
    return Solved(
        variables,
        held_out,
        lambda: _answers_with_names(method, logits(), variables, zero_shot),
        chosen,
    )


def _weights(
    levels: list[Level],
    rows: np.ndarray,
    labels: np.ndarray,
    ancestors: np.ndarray,
    zero_shot: ZeroShot | None,
) -> tuple[list[float], float]:
    """The levels vote on a path, and the names do too. Gives the weights of both."""
    scores = [level.scores[rows] for level in levels]
    if not zero_shot:
        return voting.weigh(voting.of_levels(scores, ancestors), labels[rows])[0], 0.0
    classes = np.flatnonzero(zero_shot.has_photos)
    voters = voting.of_levels(scores, ancestors[:, classes])
    voters.append(zero_shot.voter(rows, classes))
    (*weights, of_names), _ = voting.weigh(voters, np.searchsorted(classes, labels[rows]))
    return weights, of_names


def _in_batches(scores: list[np.ndarray], weights: list[float], rows: np.ndarray) -> Logits:
    for start in range(0, len(rows), BATCH):
        batch = rows[start : start + BATCH]
        levels = zip(weights, scores, strict=True)
        yield batch, [weight * level[batch].astype(np.float32) for weight, level in levels]


def _answers(method: Method, batches: Logits) -> Iterator[Prediction]:
    for _, logits in batches:
        log_probs = [log_softmax(level, 1) for level in logits]
        votes = [x[:, above] for x, above in zip(log_probs, method.ancestors, strict=True)]
        paths = log_softmax(sum(votes), 1)
        yield Prediction({method.main_output: log_probs}, paths, paths[:, :0], {})


def _answers_with_names(
    method: Method, batches: Logits, variables: Variables, zero_shot: ZeroShot
) -> Iterator[Prediction]:
    no_priors = np.zeros(len(method.ancestors), np.float32)  # the scores have theirs already
    fitted = variables["params"]["names"] | {"prior_weights": no_priors}
    for rows, logits in batches:
        yield jax.device_get(_combined(fitted, method.ancestors, logits, zero_shot.cosines(rows)))


_combined = jax.jit(names.combined, static_argnums=1)


def _summaries(
    method: Method, records: Sequence[Record], cache: Loader
) -> tuple[np.ndarray, np.ndarray]:
    """Gives each photo's mean patch and, if names are used, its joint embedding."""
    mean_patches, joints = [], []
    for record in records:
        output: Any = cache.load(record)[None]
        mean_patches.append(np.mean(method.backbone.features(output).grid[0], (0, 1), np.float32))
        if method.use_names:
            joints.append(chrf.unit_joints(method, output)[0])
    return np.array(mean_patches), np.array(joints)


def _level(
    features: np.ndarray,
    labels: np.ndarray,
    classes: int,
    penalty: float,
    priors: np.ndarray | None,
    folds: Folds,
) -> Level:
    scores = on_disk(len(labels), classes)
    if (labels < 0).all():
        nothing = np.zeros((features.shape[1] + 1, classes), np.float32)
        return Level({"kernel": nothing[:-1], "bias": nothing[-1]}, scores)
    ridge = Ridge(features, labels, classes, penalty, priors)
    for rows, left_out in ridge.left_out(folds.numbers, folds.neighbours):
        scores[rows] = left_out
    return Level({"kernel": ridge.kernel, "bias": ridge.bias}, scores)


def _features(
    method: Method,
    variables: Variables,
    records: Sequence[Record],
    cache: Loader,
    after_batch: Callable[[], None],
) -> tuple[list[np.ndarray], list[float]]:
    """What each level's classifier reads, over its length, and those lengths."""
    embed = jax.jit(functools.partial(chrf.classifier_inputs, method))
    variables = jax.device_put(variables, jax.local_devices()[0])
    batches = Batching(BATCH).run(functools.partial(embed, variables), records, cache.load)
    features, lengths = list[np.ndarray](), list[float]()
    with contextlib.closing(batches), image_bar("Finding regions", len(records)) as bar:
        for start, levels in zip(range(0, len(records), BATCH), batches, strict=True):
            if not features:
                features = [on_disk(len(records), level.shape[1]) for level in levels]
                lengths = [float(np.linalg.norm(level, axis=1).max()) or 1 for level in levels]
            for stored, level, length in zip(features, levels, lengths, strict=True):
                stored[start : start + BATCH] = level / length
            bar.update(len(levels[0]))
            after_batch()
    return features, lengths
