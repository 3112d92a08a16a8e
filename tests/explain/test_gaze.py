"""Tables of made-up fixations, and scores whose answers are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from test_explain_measures import LEVELS, looked, patch

from chrf_jax.cli import parser
from chrf_jax.reporting import blocks
from chrf_jax.tools.explain import gaze, measures, wording
from chrf_jax.tools.explain.attention_means import AttentionMeans
from chrf_jax.tools.explain.cub_annotations import CubAnnotations
from chrf_jax.utils.errors import UserError

HEADER = "img_id,times,x,y,hierarchy,label\n"
TABLE = HEADER + "7,0.1,640.5,360,coarse,3\n7,0.2,1000,200,fine,4\nb.jpg,0.1,5,6,fine,4\n"


@pytest.fixture
def read(tmp_path):
    def call(text, placement="fit", name="gaze.csv"):
        (tmp_path / name).write_text(text, "utf-8")
        screen = gaze.Screen.parse("1280x720", placement)
        row_filter = gaze.RowFilter(LEVELS, {"a", "b.jpg"}, {7: "a"})
        return gaze.read([gaze.read_table(tmp_path / name)], screen, row_filter)

    return call


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";").replace("640.5", "640,5"),
        "Session 1\n\n" + TABLE.replace("img_id", "Img ID").replace("fine", "Fine "),
        TABLE.replace("7,", "7.0,") + HEADER,
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(TABLE.splitlines())),
        TABLE + "7,0.3,,,fine,4\n7,0.3,NaN,nan,fine,4\n8,0.1,1,2,fine,4\n7,0.1,1,2,genus,4\n",
    ],
    ids=["clean", "windows", "decimal comma", "typed", "joined", "pandas", "rows of no use"],
)
def test_tables_as_people_save_them(read, text):
    points = {photo: [xy.tolist() for xy in levels] for photo, levels in read(text).points.items()}
    assert points == {"a": [[[640.5, 360]], [[1000, 200]]], "b.jpg": [[], [[5, 6]]]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("hierarchy", "level"), "no column 'hierarchy'"),
        (TABLE.replace("1000", '"1,000"'), "line 3: 1,000 could be in thousands"),
        (TABLE.replace("1000", "1.000").replace("640.5", '"640,5"'), "line 3: 1.000 could be"),
        (TABLE.replace("640.5", "640,5"), "line 2: a cell has no heading"),
        (TABLE.replace("640.5", '"[1, 2]"'), "line 2: .* is not a number"),
        (TABLE.replace("b.jpg", ""), "line 4: no img_id"),
        (HEADER + "7,0,3,4,2,1\n", "the hierarchy 2 is none of coarse, fine"),
        (HEADER + "8,0,3,4,fine,1\n", "no point on a test photo"),
        (HEADER + "7,0,0.3,0.4,fine,1\n", "in the screen's pixels"),
        (HEADER, "no point"),
    ],
)
def test_faulty_tables_name_the_cause(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_one_plain_decimal_comma_settles_the_others(read):
    found = read(HEADER.replace(",", ";") + "7;0;512,25;3,125;fine;1")
    assert found.points["a"][1].tolist() == [[512.25, 3.125]]


def test_a_pickle_is_never_opened(read):
    with pytest.raises(UserError, match="is a pickle"):
        read(TABLE, name="order.pkl")


@pytest.mark.parametrize(
    ("placement", "expected", "blur"),
    [
        ("fit", [(0.75, 0.25)], (30 / 360, 30 / 720)),
        ("stretch", [(730 / 1280, 0.25), (100 / 1280, 0.5)], (30 / 1280, 30 / 720)),
        ("centre", [(0.95, 0.05)], (30 / 200, 30 / 400)),
    ],
)
def test_placements_of_a_tall_photo(read, placement, expected, blur):
    table = read(HEADER + "7,0,730,180,fine,1\n7,0,100,360,fine,1\n", placement)
    coarse, fine = table.on("a", (200, 400))
    assert_allclose(fine.points, expected)
    assert_allclose(fine.blur, blur)
    assert not len(coarse.points) and table.on("b.jpg", (200, 400)) == []


def test_scores_agree_with_scipy():
    rng = np.random.default_rng(0)
    for _ in range(20):
        heat, other = rng.integers(0, 6, (2, 7, 11)).astype(float)  # with many ties
        rows, columns = rng.integers(0, (7, 11), (9, 2)).T
        points = (np.stack([columns, rows], 1) + rng.random((9, 2))) / (11, 7)
        wins = stats.mannwhitneyu(heat[rows, columns], heat.ravel()).statistic
        assert_allclose(measures.auc(heat, points), wins / 9 / 77)
        expected = stats.zscore(heat, None)[rows, columns].mean()
        assert_allclose(measures.nss(heat, points), expected, atol=1e-12)
        expected = stats.pearsonr(heat.ravel(), other.ravel()).statistic
        assert_allclose(measures.correlation(heat, other), expected, atol=1e-12)
    flat = np.full((7, 11), 0.1)
    assert (measures.nss(flat, points), measures.auc(flat, points)) == (0, 0.5)


def mean(means, measure, source="model", level="fine"):
    return means.beside_people.with_intervals()[measure][source][level]["mean"]


def test_a_model_that_looks_where_people_do_beats_the_blob(read):
    # The 400 × 200 photo fills x 0 to 1280 and y 40 to 680. The last point is above it.
    rows = "7,0,160,120,coarse,1\n7,0,166.667,123.333,fine,1\n7,0,640,20,fine,1\n"
    means = AttentionMeans(LEVELS, CubAnnotations(), read(HEADER + rows))
    rows, columns = np.indices((96, 96))
    bell = stats.norm.pdf(columns, 12, 96 * 30 / 1280) * stats.norm.pdf(rows, 12, 96 * 30 / 640)
    means.add("a", looked([patch(0, 0, 48), bell]))
    assert means.gaze_points == 2
    assert_allclose(mean(means, "nss", level="coarse"), 3**0.5)  # a quarter is 1, the rest 0
    assert_allclose(mean(means, "auc", level="coarse"), 0.75 + 0.25 / 2)
    assert_allclose([mean(means, "correlation"), mean(means, "auc")], 1, atol=1e-3)
    assert mean(means, "nss", "blob") < 0 and mean(means, "auc", "blob") < 0.2
    # Half of a bell lies within √(2 ln 2) deviations.
    area = 100 * np.pi * 2 * np.log(2) * 30 / 1280 * 30 / 640
    assert_allclose(mean(means, "coverage", "people"), area, atol=0.02)


def test_people_and_the_model_are_measured_on_the_same_photos(read):
    rows = "7,0,640,360,coarse,1\n7,0,640,360,fine,1\nb.jpg,0,640,360,fine,1\n"
    means = AttentionMeans(LEVELS, CubAnnotations(), read(HEADER + rows))
    # The model is narrower than people where they looked, and far wider elsewhere.
    for photo, side in ("a", 2), ("b.jpg", 4), ("unseen", 96):
        means.add(photo, looked([patch(0, 0, 4), patch(0, 0, side)]))
    assert_allclose(mean(means, "coverage"), 100 * (2 + 8) / 2 / 96**2)
    assert_allclose(mean(means, "overlap"), 25)  # nobody looked at b.jpg for the level above
    of_all = means.of_all_photos.with_intervals()["coverage"]["model"]["fine"]
    assert of_all["photos"] == 3
    assert mean(means, "coverage") < mean(means, "coverage", "people") < of_all["mean"]

    paired = means.beside_people.with_intervals()
    for by_source in paired.values():
        for level in by_source["model"]:
            assert len({by_level[level]["photos"] for by_level in by_source.values()}) == 1
    measured = {"levels": LEVELS, "gaze": {"used": 3, "rows": 3}, "game": None}
    shown = wording.looks({"beside_people": paired}, measured)
    coverage = next(block for block in shown if isinstance(block, blocks.Table))
    assert coverage.rows[0] == ["level", "photos", "model", "people", "even", "centre"]
    assert [row[:2] for row in coverage.rows[1:]] == [["coarse", "1"], ["fine", "2"]]


@pytest.mark.parametrize(
    "typed",
    [
        "run p.jpg --gaze a.csv b.CSV --gaze_tracker c.tsv d.txt",
        "run --gaze=a.csv b.CSV --gaze_tracker=c.tsv d.txt p.jpg",
        "--gaze a.csv b.CSV run p.jpg --gaze_tracker c.tsv --gaze_tracker d.txt",
    ],
)
def test_one_flag_takes_several_tables_but_no_run_or_photo(typed):
    flags = parser.parse(["explain", *typed.split(), "--output", "out.csv"])
    assert (flags.gaze, flags.gaze_tracker) == (["a.csv", "b.CSV"], ["c.tsv", "d.txt"])
    assert (flags.run, flags.photos, flags.output) == ("run", ["p.jpg"], "out.csv")
