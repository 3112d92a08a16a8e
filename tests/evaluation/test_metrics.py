import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from chrf_jax.base.taxonomy import Taxonomy
from chrf_jax.evaluation import decoding, metrics

TREE = Taxonomy(
    ("order", "genus", "species"),
    (("A", "a", "1"), ("A", "a", "2"), ("A", "b", "3"), ("B", "c", "4")),
)
LABELS = np.array([[0, 0, 0], [0, 0, 0], [0, 0, 0], [0, 1, 2], [1, 2, -1]])
BEST = np.array([[0, 0, 0], [0, 0, 1], [0, 0, 3], [1, 1, 2], [1, 2, 3]])


def test_accuracy_counts_only_known_labels():
    rankings = [decoding.Ranking(level[:, None], None) for level in BEST.T]
    scores = metrics.accuracy(rankings, LABELS, TREE)
    assert scores["top1"] == {"order": 80, "genus": 100, "species": 50}
    assert_allclose(scores["wap"], (2 * 80 + 3 * 100 + 4 * 50) / 9)
    by_image = metrics.image_scores(BEST == LABELS, LABELS >= 0, TREE.class_counts)
    assert_allclose(by_image.mean(0), [80, 100, 50, scores["wap"]])


def test_top5_takes_five_and_no_more():
    flat = Taxonomy(("a",), tuple((name,) for name in "abcdefg"))
    rankings = decoding.independent([np.log(np.tile(np.arange(7, 0, -1) / 28, (4, 1)))], 7)
    scores = metrics.accuracy(rankings, np.array([[0], [4], [5], [6]]), flat)
    assert (scores["top1"], scores["top5"]) == ({"a": 25}, {"a": 50})


def test_tree_measures():
    assert metrics.tree_measures(BEST, LABELS, TREE) == {
        "all_levels_right": 40,
        "contradictions": 40,
        "mistake_height": (1 + 3) / 2,
    }


@pytest.mark.parametrize("right, count", [(0, 10), (7, 9), (900, 1000), (20, 20)])
def test_intervals_are_wilsons(right, count):
    expected = stats.binomtest(right, count).proportion_ci(method="wilson")
    assert_allclose(metrics.wilson(np.arange(count) < right), 100 * np.array(expected), atol=1e-5)


def test_the_wap_interval_covers_the_truth_95_times_in_100():
    rng, labels = np.random.default_rng(0), np.zeros((300, 3), int)
    truth = (2 * 90 + 3 * 80 + 4 * 60) / 9
    covered = 0
    for _ in range(600):
        best = (rng.random((300, 1)) > [0.9, 0.8, 0.6]).astype(int)  # mistakes go together
        low, high = metrics.intervals(best, labels, TREE)["wap"]
        covered += low <= truth <= high
    assert 0.92 < covered / 600 < 0.98


def test_the_best_path_wins_over_a_likelier_parent():
    order, _, species = decoding.along_tree(np.log([[0.25, 0.2, 0.15, 0.4]]), TREE.ancestors, 2)
    assert order.classes.tolist() == [[1, 0]] and species.classes.tolist() == [[3, 0]]
    assert_allclose(order.probabilities, [[0.4, 0.6]])


@pytest.mark.parametrize("seed", range(3))
def test_tree_decoding_never_contradicts_the_tree(seed):
    tree = Taxonomy.read("cub_4level")
    paths = np.log(np.random.default_rng(seed).dirichlet(np.ones(200), 50))
    rankings = decoding.along_tree(paths, tree.ancestors, 200)
    for best in metrics.best_classes(rankings):
        assert tuple(names[y] for names, y in zip(tree.names, best, strict=True)) in tree.paths
    assert_allclose([ranking.probabilities.sum(1) for ranking in rankings], 1)
