"""The measures of maps and of mistakes, on cases whose answers are known."""

import numpy as np
import pytest
from etils import epath
from numpy.testing import assert_allclose
from scipy import stats

from chrf_jax.data.dataset import Record
from chrf_jax.evaluation.decoding import Ranking
from chrf_jax.evaluation.scored import ScoredPhotos
from chrf_jax.methods.method import Maps
from chrf_jax.tools.explain import measures, mistakes, wording
from chrf_jax.tools.explain.attention import Attention
from chrf_jax.tools.explain.attention_means import AttentionMeans
from chrf_jax.tools.explain.cub_annotations import CubAnnotations
from chrf_jax.tools.explain.geometry import Grid, View
from chrf_jax.utils.errors import UserError
from chrf_jax.utils.taxonomy import Taxonomy

LEVELS = "coarse", "fine"


def patch(left, top, side):
    heat = np.zeros((96, 96))
    heat[top : top + side, left : left + side] = 1
    return heat


def looked(levels, regions=(), box=(0, 0, 1, 1)):
    """Of a 400 × 200 photo."""
    view = View(box, Grid(96, 0.5 / 96, 1 / 96))
    return Attention((400, 200), view, Maps(levels, list(regions), None, {}))


def mean(means, measure, source="model", level="fine"):
    return means.of_all_photos.with_intervals()[measure][source][level]["mean"]


def test_measures_of_random_maps_keep_their_bounds_and_ignore_scale():
    rng = np.random.default_rng(0)
    for _ in range(50):
        a, b = rng.random((2, *rng.integers(2, 20, 2))) ** rng.uniform(0.5, 9)
        count = round(measures.coverage(a) * a.size)
        highest = sorted(a.ravel(), reverse=True)
        assert sum(highest[: count - 1]) < a.sum() / 2 <= sum(highest[:count])
        distance = np.abs(a / a.sum() - b / b.sum()).sum() / 2
        assert_allclose(measures.overlap(a, 7 * b), 1 - distance)
        cut = rng.random()
        halves = [
            measures.share_in_box(a, np.array(box)) for box in [(-1, 0, cut, 1), (cut, 0, 1, 2)]
        ]
        assert_allclose(sum(halves), 1)
        assert_allclose(
            measures.share_in_box(np.ones_like(a), np.array((0, 0.1, cut, 0.6))), cut / 2
        )


def test_narrowing_is_measured_photo_by_photo():
    means, sides = AttentionMeans(LEVELS, CubAnnotations(), None), np.array([12, 24, 36])
    for side in sides:
        regions = np.stack([patch(0, 0, 12), 0 * patch(0, 0, 1), patch(48, 48, 24) / 4], -1)
        means.add("a", looked([patch(0, 0, 48), patch(0, 0, side)], [regions] * 2))
    means.add("b", looked([np.zeros((96, 96))] * 2))
    changes = 100 * (sides**2 - 48**2) / 96**2 / 2
    change = means.of_all_photos.with_intervals()["coverage_change"]["model"]["fine"]
    assert change["photos"] == 3 and means.empty_maps == {"coarse": 1, "fine": 1}
    interval = stats.norm.interval(0.95, changes.mean(), stats.sem(changes))
    assert_allclose(change["interval"], interval, atol=0.02)
    assert_allclose(mean(means, "overlap"), 100 * np.mean(sides**2) / 48**2)
    assert_allclose(mean(means, "region_coverage"), 100 * (12**2 + 24**2) / 4 / 96**2, atol=0.02)
    run = {"measures": means.of_all_photos.with_intervals(), "empty_maps": means.empty_maps}
    assert wording.narrowing(run, LEVELS)[0].text == "From coarse to fine, attention narrows."


def test_boxes_and_parts_beside_the_references():
    parts = [("beak", 200, 100), ("wing", 40, 100), ("wing", 360, 100)]
    birds = CubAnnotations({}, {"a": (0, 0, 100, 100)}, {"a": parts}, ("beak", "wing", "tail"))
    means = AttentionMeans(LEVELS, birds, None)
    means.add("a", looked([patch(12, 0, 24), patch(5, 40, 1)]))
    assert_allclose([mean(means, "on_bird", level=level) for level in LEVELS], [50, 100])
    assert_allclose([mean(means, f"nearest_part/{n}") for n in birds.part_names], [0, 100, 0])
    assert_allclose(mean(means, "on_bird", "uniform"), 12.5)
    assert_allclose(mean(means, "peak_on_bird", "uniform"), 12.5)
    assert_allclose(mean(means, "nearest_part/beak", "uniform"), 40, atol=1)
    assert_allclose(mean(means, "on_bird", "blob"), 50 * stats.truncnorm(-2, 2).cdf(-1), atol=0.01)
    assert (mean(means, "nearest_part/beak", "blob"), mean(means, "peak_on_bird", "blob")) == (
        100,
        0,
    )

    cropped = AttentionMeans(LEVELS, birds, None)
    cropped.add("a", looked([patch(0, 0, 96)] * 2, box=(0.125, 0, 0.875, 1)))
    assert_allclose([mean(cropped, "on_bird", source) for source in ("model", "uniform")], 100 / 12)


def test_cubs_boxes_and_parts_are_read(tmp_path):
    (tmp_path / "parts").mkdir()
    for name, text in {
        "images.txt": "\ufeff7 a\\b c.jpg\r\n9 a/d.jpg\r\n",
        "bounding_boxes.txt": "7 1.0 2.0 30.0 40.0\n\n8 0 0 1 1\n",
        "parts/parts.txt": "1 beak\n2 left eye\n3 right eye\n",
        "parts/part_locs.txt": "7 1 0.0 0.0 0\n7\t3 5.0 6.0 1\n",
    }.items():
        (tmp_path / name).write_text(text, "utf-8")
    records = [Record("a/d.jpg", epath.Path(tmp_path / "images/a/d.jpg"), (0,))]
    name = "a/b c.jpg"
    expected = {7: name, 9: "a/d.jpg"}, {name: (1, 2, 30, 40)}, {name: [("eye", 5, 6)]}
    assert CubAnnotations.beside(records) == CubAnnotations(*expected, ("beak", "eye"))
    assert (
        CubAnnotations.beside([Record("a/d.jpg", epath.Path(tmp_path / "a/d.jpg"), (0,))])
        == CubAnnotations()
    )
    (tmp_path / "bounding_boxes.txt").write_text("7 1 2 3 4\n9 1 2 3\n")
    with pytest.raises(UserError, match="bounding_boxes.txt, line 2"):
        CubAnnotations.beside(records)


def test_mistakes_along_the_tree_in_pairs_and_by_gravity():
    taxonomy = Taxonomy(LEVELS, (("A", "x"), ("A", "y"), ("B", "x")))
    labels = np.array([(0, 0), (0, 0), (0, 1), (0, 1), (1, 2), (1, -1)])
    best = np.array([(0, 0), (0, 1), (0, 0), (0, 0), (0, 1), (1, 0)])
    sure = np.array([0.9, 0.6, 0.8, 0.7, 0.4, 0.9])[:, None]
    rankings = [Ranking(level[:, None], sure) for level in best.T]
    scored = ScoredPhotos(list("abcdef"), np.arange(6), labels, {"main": rankings}, "main", {})
    assert mistakes.along_tree(scored, taxonomy) == [
        ("B", 1, 2, [("x", 0, 1, [])]),
        ("A", 4, 4, [("y", 0, 2, []), ("x", 1, 2, [])]),
    ]
    assert mistakes.confusions(scored, taxonomy, 1, 9) == [("y", "A/x", 2, 1), ("B/x", "y", 1, 0)]
    assert mistakes.taken_for(scored, 1, 0) == [2, 3] and mistakes.taken_for(scored, 0, 2) == []
    assert mistakes.worst(scored, 9) == [4, 2, 3, 1] and mistakes.worst(scored, 1) == [4]
