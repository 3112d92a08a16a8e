"""Finds suspect labels, duplicates and small classes, from the embeddings of a data set."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from chrf_jax.data import groups
from chrf_jax.data.dataset import Dataset, Record
from chrf_jax.tools.review import cards, scoring
from chrf_jax.tools.review.scoring import LabelScore
from chrf_jax.training.mixing import ZeroShot
from chrf_jax.utils.taxonomy import Names, Taxonomy

ENOUGH_GROUPS = 5  # in a class. With fewer, a fifth of it cannot be held out.
SIMILAR = 4  # neighbours that are shown for a suspect
SIMILAR_WITH_ITS_LABEL = 1


class LabelledPhoto(NamedTuple):
    number: int
    record: Record
    names: Names
    split: str  # empty if the data brings none

    @property
    def path(self) -> str:
        return cards.whole_path(self.record)


class Suspect(NamedTuple):
    photo: LabelledPhoto
    suggestion: Names
    score: float  # the probability of all other classes together
    odds: float  # of the suggestion against the label
    probability: float  # of the suggestion
    duplicate: LabelledPhoto | None  # one that is named as suggested

    @property
    def likely_wrong(self) -> bool:
        return self.odds > (1 if self.duplicate else scoring.ODDS)


class Neighbours(NamedTuple):
    """A photo's nearest neighbours from other groups, the nearest first."""

    similar: list[LabelledPhoto]
    with_its_label: list[LabelledPhoto]


class SmallClass(NamedTuple):
    names: Names
    photos: int
    groups: int
    looks_like: Names  # what most of its photos are taken for, if that is another class


class Findings(NamedTuple):
    taxonomy: Taxonomy
    photos: list[LabelledPhoto]
    suspects: list[Suspect]  # every label that could be checked, the most suspect first
    shown: list[tuple[Suspect, Neighbours]]
    duplicates: list[list[LabelledPhoto]]  # those with two names first
    small_classes: list[SmallClass]


def find(
    dataset: Dataset,
    features: np.ndarray,
    clusters: Mapping[str, str],
    penalty: float,
    most_shown: int,
    zero_shot: ZeroShot | None = None,
) -> Findings:
    """features: a unit vector for each record. clusters: of near-duplicates, by digest."""
    taxonomy = dataset.taxonomy
    photos = photos_of(dataset)
    group_keys = [groups.key(record) for record in groups.joined(dataset, clusters).records()]
    _, folds = np.unique(group_keys, return_inverse=True)
    labels = np.array([photo.record.labels for photo in photos])
    scores = scoring.score_labels(
        features, labels, folds, np.array(taxonomy.ancestors), penalty, zero_shot
    )
    duplicates = _duplicates(photos, clusters)
    suspects = _suspects(scores, photos, duplicates, taxonomy)

    doubted = [suspect for suspect in suspects if suspect.odds > 1]
    doubted.sort(key=lambda suspect: not suspect.likely_wrong)  # in case there is no room for all
    doubted = doubted[:most_shown]
    cosines = scoring.similarities(features, [suspect.photo.number for suspect in doubted])
    shown = [
        (suspect, _neighbours(suspect.photo, row, photos, labels, folds))
        for suspect, row in zip(doubted, cosines, strict=True)
    ]
    small_classes = _small_classes(taxonomy, labels[:, -1], folds, scores)
    return Findings(taxonomy, photos, suspects, shown, duplicates, small_classes)


def disagree(photos: Sequence[LabelledPhoto]) -> bool:
    """A coarse label agrees with any finer one below it."""
    finest = max((photo.names for photo in photos), key=len)
    return any(photo.names != finest[: len(photo.names)] for photo in photos)


def count_splits(photos: Sequence[LabelledPhoto]) -> int:
    return len({photo.split for photo in photos})


def photos_of(dataset: Dataset) -> list[LabelledPhoto]:
    has_splits = any(records for split, records in dataset.splits.items() if split != "train")
    photos: list[LabelledPhoto] = []
    for split, records in dataset.splits.items():
        for record in records:
            names = dataset.taxonomy.path(record.labels)
            photos.append(LabelledPhoto(len(photos), record, names, split if has_splits else ""))
    return photos


def _duplicates(
    photos: list[LabelledPhoto], clusters: Mapping[str, str]
) -> list[list[LabelledPhoto]]:
    by_cluster = defaultdict(list)
    for photo in photos:
        digest = photo.record.digest
        # Two boxes in one photo are no duplicates.
        by_cluster[clusters.get(digest, digest), photo.record.box].append(photo)
    sets = [members for members in by_cluster.values() if len(members) > 1]
    return sorted(sets, key=lambda members: (not disagree(members), -count_splits(members)))


def _suspects(
    scores: list[LabelScore],
    photos: list[LabelledPhoto],
    duplicates: list[list[LabelledPhoto]],
    taxonomy: Taxonomy,
) -> list[Suspect]:
    # For each photo that has duplicates: one of them under each name that they bear, at any level.
    duplicates_by_name: dict[int, dict[Names, LabelledPhoto]] = {}
    for members in duplicates:
        by_name: dict[Names, LabelledPhoto] = {}
        for photo in members:
            duplicates_by_name[photo.number] = by_name
            for depth in range(len(photo.names)):
                by_name[photo.names[: depth + 1]] = photo

    suspects = []
    for score in scores:
        if score.checked:
            suggestion = taxonomy.lineages[score.level][score.suggestion]
            duplicate = duplicates_by_name.get(score.photo, {}).get(suggestion)
            doubt = 1 - score.label_probability
            probability = min(score.odds * score.label_probability, doubt)
            photo = photos[score.photo]
            suspects.append(Suspect(photo, suggestion, doubt, score.odds, probability, duplicate))
    return suspects


def _neighbours(
    photo: LabelledPhoto,
    cosines: np.ndarray,
    photos: list[LabelledPhoto],
    labels: np.ndarray,
    folds: np.ndarray,
) -> Neighbours:
    nearest = np.argsort(-cosines)
    nearest = nearest[folds[nearest] != folds[photo.number]]
    level = len(photo.names) - 1
    with_its_label = nearest[labels[nearest, level] == photo.record.labels[level]]
    return Neighbours(
        similar=[photos[number] for number in nearest[:SIMILAR]],
        with_its_label=[photos[number] for number in with_its_label[:SIMILAR_WITH_ITS_LABEL]],
    )


def _small_classes(
    taxonomy: Taxonomy, finest: np.ndarray, folds: np.ndarray, scores: list[LabelScore]
) -> list[SmallClass]:
    photo_counts = Counter(finest.tolist())
    labels_and_folds = set(zip(finest.tolist(), folds.tolist(), strict=True))
    group_counts = Counter(label for label, _ in labels_and_folds)
    guesses = defaultdict[int, Counter[int]](Counter)
    for score in scores:
        label = int(finest[score.photo])
        guess = score.suggestion if score.odds > 1 else label
        guesses[label][guess] += 1

    small = []
    for label, names in enumerate(taxonomy.paths):
        if group_counts[label] < ENOUGH_GROUPS:
            usual = max(guesses[label], key=guesses[label].__getitem__, default=label)
            looks_like = taxonomy.paths[usual] if usual != label else ()
            small.append(SmallClass(names, photo_counts[label], group_counts[label], looks_like))
    return sorted(small, key=lambda each: (each.groups, each.photos))
