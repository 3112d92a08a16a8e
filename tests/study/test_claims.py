"""The interval over seeds and photos, and the verdicts that rest on it."""

import numpy as np
import pytest
from etils import epath
from made_up import made_up
from scipy import stats

from chrf_jax.evaluation import published
from chrf_jax.tools.study import claims, comparison
from chrf_jax.tools.study.uncertainty import difference

RF_HELPS = "Mining regions beats the baseline."


@pytest.mark.parametrize("seeds, luck", [(2, 0.12), (3, 0), (3, 0.06), (3, 0.3), (5, 0.12)])
def test_the_interval_covers_about_as_often_as_it_says(seeds, luck):
    """A photo is right if its ease, the recipe's liking for it, the seed's luck and noise allow."""
    rng, photos, skills = np.random.default_rng(0), 600, np.array([1.1, 1.0])
    spread = np.sqrt(1 + 0.3**2 + luck**2 + 0.4**2)
    truth, covered = -100 * np.diff(stats.norm.cdf(skills / spread))[0], []
    for _ in range(800):
        ease = rng.normal(0, 1, photos) + rng.normal(0, 0.3, (2, 1, photos))
        chance = rng.normal(0, luck, (2, seeds, 1)) + rng.normal(0, 0.4, (2, seeds, photos))
        found = difference(*(100.0 * (skills[:, None, None] + ease + chance > 0)))
        covered.append([low < truth < high for low, high in (found.over_both, found.over_photos)])
    both, photos_only = np.mean(covered, 0)
    assert 0.92 < both < 0.99
    assert photos_only < 0.9 or not luck


def test_seeds_that_agree_add_nothing_and_seeds_alone_give_welchs_interval():
    right = np.tile(100.0 * (np.arange(50) < 30), (3, 1))
    found = difference(right, np.roll(right, 5, 1))
    assert found.over_both == pytest.approx(found.over_photos)
    ours, theirs = np.array([70.0, 74, 81]), np.array([60.0, 66])
    found = difference(*(np.tile(means[:, None], 10**5) for means in (ours, theirs)))
    welch = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    assert found.over_both == pytest.approx(tuple(welch), abs=1e-3)


@pytest.fixture
def judged(tmp_path):
    """Takes a config, its runs' shares of right species, and its flags, for each group."""

    def call(*groups, says=None):
        folders = [
            epath.Path(made_up(tmp_path / f"{n}-{seed}", config, seed, right, 400, *flags))
            for n, (config, shares, *flags) in enumerate(groups)
            for seed, right in enumerate(shares)
        ]
        found = claims.judge(comparison.compare(folders).tests)
        return [each for each in found if says in (None, each.claim.says)]

    return call


@pytest.mark.parametrize(
    "shares, flags, verdict, remark",
    [
        ((0.7, 0.71), {}, "supported", ""),
        ((0.3, 0.31), {}, "contradicted", ""),
        ((0.55, 0.85), {}, "undecided", ""),  # each is better, but the seeds are far apart
        ((0.9,), {}, "undecided", "one seed, which agrees"),
        ((0.7, 0.71), {"train.rate": 0.1}, "supported", "the runs also differ in train.rate"),
        ((0.7, 0.71), {"train.epochs": 9}, "undecided", "the runs also differ in train.epochs"),
    ],
)
def test_verdicts(judged, shares, flags, verdict, remark):
    (found,) = judged(("cub:baseline", (0.5, 0.51)), ("cub:rf", shares, flags), says=RF_HELPS)
    assert (found.verdict, found.remark) == (verdict, remark)


@pytest.mark.parametrize(
    "interval, verdict",
    [((-0.9, 0.5), "supported"), ((0.2, 1.5), "undecided"), ((-3, -1.1), "contradicted")],
)
def test_no_difference_must_be_shown_too(interval, verdict):
    assert claims.verdict(interval, "alike") == verdict


def test_a_best_value_must_beat_every_other_on_the_test_photos(judged):
    val = {"train.report_split": "val"}
    found = judged(
        ("cub", (0.7, 0.7)),
        ("cub:lambda0.2", (0.5, 0.5)),
        ("cub", (0.7, 0.7), {"model.fusion_weight": 0.9}),
        ("cub", (0.5, 0.5), val),
        ("cub:lambda0.2", (0.7, 0.7), val),
    )
    assert [each.verdict for each in found] == ["supported", "undecided", "contradicted"]
    parts = found, found[::2], found[2:], []
    verdicts = "undecided", "supported", "contradicted", "undecided"
    assert tuple(claims.overall(part)[0] for part in parts) == verdicts


def test_the_papers_rows_meet_every_claim_and_their_figures_agree_with_it(judged):
    data = "cub", "aircraft", "acnet_cub"
    rows = [row for row in published.FIGURES if row.partition(":")[0] in data]
    found = judged(*((row, [0.5]) for row in rows))
    assert {each.claim.says for each in found} == {claim.says for claim in claims.CLAIMS}
    with_own_rates = {each.claim.says for each in found if "differ" in each.remark}
    assert with_own_rates == {"Freeing the trunk makes no difference.", "CHRF beats FGN."}
    agreed = 0
    for each in found:
        figures = [[*group.published().values()] for group in (each.ours, each.theirs)]
        if all(figures):  # ACNet gives the finest level, and no wAP
            ours, theirs = (np.array(f if len(f) > 1 else f * 2) for f in figures)
            measure = claims.MEASURES[each.claim.measure]
            gain = measure(ours) - measure(theirs)
            assert claims.verdict((gain, gain), each.claim.direction) == "supported", each.claim
            agreed += 1
    assert agreed > 12
