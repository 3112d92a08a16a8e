import numpy as np
import pytest
from scipy.special import logit

from chrf_jax.data.dataset import Dataset, Record
from chrf_jax.tools.review import findings, listings, scoring
from chrf_jax.training.ridge import CONSTANT
from chrf_jax.utils.taxonomy import Taxonomy

TREE = Taxonomy.of(("genus", "species"), [("A", "a"), ("A", "b"), ("B", "c"), ("B", "d")])


def unit(x):
    return (x / np.linalg.norm(x, axis=-1, keepdims=True)).astype("f")


def audit(extra, seed=0, most_shown=200, clusters=None):
    """Twelve sound photos each of a, b and c, then (class shown, names given, group) for more.

    The photos of a group are nearly the same.
    """
    rng = np.random.default_rng(seed)
    rows = [(n % 3, TREE.paths[n % 3], "") for n in range(36)] + extra
    centres, noise = rng.normal(size=(4, 200)), {}
    features = [
        centres[shown] + noise.setdefault(group or n, rng.normal(size=200))
        for n, (shown, _, group) in enumerate(rows)
    ]
    records = [
        Record(str(n), f"/{n}.jpg", TREE.labels(names), digest=f"d{n}", group=group)
        for n, (_, names, group) in enumerate(rows)
    ]
    dataset = Dataset(TREE, {"train": records})
    return findings.find(dataset, unit(np.array(features)), clusters or {}, 0.1, most_shown)


def wrong(found):
    return {s.photo.number: s.suggestion for s in found.suspects if s.likely_wrong}


@pytest.mark.parametrize("seed", range(4))
def test_a_sighting_that_is_wrong_as_a_whole_does_not_vouch_for_itself(seed):
    found = audit([(0, ("A", "b"), "burst")] * 3, seed)
    assert {s.photo.number: s.suggestion for s in found.suspects[:3]} == dict.fromkeys(
        [36, 37, 38], ("A", "a")
    )
    assert found.suspects[2].score > 0.8 > found.suspects[3].score
    for _, near in found.shown[:3]:
        assert {photo.names for photo in near.similar} == {("A", "a")}
        assert [(p.names, p.record.group) for p in near.with_its_label] == [(("A", "b"), "")]


def test_a_coarse_label_is_judged_at_its_own_level():
    assert wrong(audit([(2, ("A",), ""), (1, ("A",), "")])) == {36: ("B",)}


def test_a_class_of_one_group_is_small_and_not_suspect():
    found = audit([(2, ("B", "d"), "burst")] * 6)
    assert not wrong(found)
    assert found.small_classes == [(("B", "d"), 6, 1, ("B", "c"))]
    assert listings.summary(found)[-1].text.endswith(": 6.")


def test_duplicates_with_two_names_come_first_and_blame_the_wrong_one():
    clusters = {"d0": "d0", "d3": "d0", "d1": "d1", "d36": "d1", "d2": "d2", "d37": "d2"}
    found = audit([(1, ("A",), ""), (2, ("A", "a"), "")], clusters=clusters)
    assert [[p.number for p in each] for each in found.duplicates] == [[2, 37], [0, 3], [1, 36]]
    assert list(map(findings.disagree, found.duplicates)) == [True, False, False]
    assert wrong(found) == {37: ("B", "c")}
    assert found.suspects[0].duplicate.number == 2


def test_all_are_ranked_however_few_are_shown():
    found = audit([(0, ("A", "b"), ""), (1, ("B", "c"), "")], most_shown=1)
    assert [suspect for suspect, _ in found.shown] == found.suspects[:1]
    assert len(list(listings.suspects(found))) == 1 + 38


@pytest.mark.parametrize("odds", [np.inf, 3])
def test_scores_follow_a_ridge_without_the_group_and_the_plainly_wrong(odds, monkeypatch):
    monkeypatch.setattr(scoring, "ODDS", odds)
    rng = np.random.default_rng(0)
    labels, folds = np.arange(30) % 2, np.arange(30) // 3
    x = unit(rng.normal(size=(30, 8)) + 2 * labels[:, None] - 1)
    labels[0] = 1
    margins, z = [], np.column_stack([x, np.full(30, CONSTANT)])
    for photo in range(30):
        kept = folds != folds[photo]
        kept[0] &= odds == np.inf
        weights = np.linalg.solve(
            z[kept].T @ z[kept] + 0.1 * np.eye(9), z[kept].T @ (2 * labels[kept] - 1)
        )
        margins.append(z[photo] @ weights * (2 * labels[photo] - 1))
    scores = sorted(scoring.score_labels(x, labels[:, None], folds, np.array([[0, 1]]), 0.1))
    assert np.corrcoef(logit([score.label_probability for score in scores]), margins)[0, 1] > 0.9999


def test_many_wide_embeddings_are_narrowed_and_keep_their_cosines(monkeypatch):
    monkeypatch.setattr(scoring, "MAX_SIDE", 512)
    rng = np.random.default_rng(0)
    x = unit(rng.normal(size=(600, 1500)) + np.repeat(rng.normal(1, 1, (3, 1500)), 200, 0))
    narrow = scoring.stack_on_disk(np.split(x, 6), 600)
    assert narrow.shape == (600, 512)
    cosines = np.array(list(scoring.similarities(narrow, list(range(600)))))
    assert np.abs(cosines - x @ x.T).mean() < 0.05
    assert scoring.stack_on_disk([x[:100]], 100).shape == (100, 1500)
