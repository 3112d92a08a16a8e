import numpy as np

from chrf_jax.tools.review import order, similarity


def clusters(sizes, seed=0):
    """Unit vectors around one centre for each size, and each one's cluster."""
    rng = np.random.default_rng(seed)
    members = np.repeat(np.arange(len(sizes)), sizes)
    centres = rng.normal(size=(len(sizes), 300))
    return similarity.unit(centres[members] + 0.3 * rng.normal(size=(len(members), 300))), members


def test_each_kind_comes_once_before_any_comes_twice_and_a_stray_or_known_one_after():
    photos, kinds = clusters([30, 20, 10, 1, 30])
    ranked = order.most_useful_first(photos[:-1], np.ones(90), labelled=photos[-1:])
    assert sorted(ranked) == list(range(90))
    assert kinds[ranked[:4]].tolist() == [0, 1, 2, 3]


def test_doubt_counts_and_emptiness_counts_against(monkeypatch):
    photos, kinds = clusters([20, 20, 60])
    weights = np.array([order.doubt(0.9, 0.05), order.doubt(0.4, 0.35), order.PERHAPS_EMPTY])[kinds]
    assert kinds[order.most_useful_first(photos, weights, photos[:0])[0]] == 1
    monkeypatch.setattr(order, "MOST_CANDIDATES", 30)
    ranked = order.most_useful_first(photos, weights, photos[:0])
    assert sorted(ranked) == list(range(100)) and set(kinds[ranked[:40]]) == {0, 1}


def test_the_lazy_search_picks_what_a_full_one_does():
    rng = np.random.default_rng(0)
    photos = similarity.unit(rng.normal(size=(40, 6)))
    cosines, weights, covered = photos @ photos.T, rng.random(40), np.zeros(40)
    for pick in list(order.by_cover(cosines, weights, covered))[:15]:
        assert pick == (np.maximum(cosines, covered) @ weights).argmax()
        covered = np.maximum(cosines[pick], covered)


def test_narrowing_keeps_cosines_and_the_nearest_are_of_other_groups():
    rng = np.random.default_rng(0)
    wide = similarity.unit(rng.normal(size=(20, 9000)) + np.repeat(rng.random((4, 9000)), 5, 0) * 2)
    narrow = similarity.narrowed(wide)
    assert narrow.shape == (20, 2048)
    assert np.abs(narrow @ narrow.T - wide @ wide.T).mean() < 0.02
    groups = np.array([0, 0, *range(1, 19)])
    assert sorted(next(similarity.nearest(narrow, groups, narrow, groups, 3))) == [2, 3, 4]
