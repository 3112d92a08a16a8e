import numpy as np

from chrf_jax.tools.review import order, similarity


def test_the_doubtful_come_first_but_one_kind_does_not_crowd_out_the_rest():
    doubts = [order.doubt(best, 0.1) for best in (0.9, 0.2, 0.3, 0.1, 0.5)] + [0]
    kinds = ["hare", "fox", "fox", "fox", "stoat", "vole"]
    # They are worth 0.2, 0.9 / 2, 0.8 / 3, 1, 0.6 and 0.
    assert order.most_useful_first(doubts, kinds) == [3, 4, 1, 2, 0, 5]


def test_narrowing_keeps_cosines_and_the_nearest_are_of_other_groups():
    rng = np.random.default_rng(0)
    wide = similarity.unit(rng.normal(size=(20, 9000)) + np.repeat(rng.random((4, 9000)), 5, 0) * 2)
    narrow = similarity.narrowed(wide)
    assert narrow.shape == (20, 2048)
    assert np.abs(narrow @ narrow.T - wide @ wide.T).mean() < 0.02
    groups = np.array([0, 0, *range(1, 19)])
    assert sorted(next(similarity.nearest(narrow, groups, narrow, groups, 3))) == [2, 3, 4]
