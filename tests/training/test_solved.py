"""The fast recipe in closed form: near-duplicates, answers out of fold, and unknown classes."""

import csv
import json
import shutil

import numpy as np
import pytest
from children import Child
from numpy.testing import assert_allclose
from PIL import Image
from support import predictions, read_metrics, read_results, resolved

import chrf_jax
from chrf_jax.training import voting


@pytest.fixture
def run(finished):
    return finished("solved")


def test_it_learns_from_every_photo_and_answers_each_out_of_fold(run, groceries):
    results, (row,) = read_results(run), read_metrics(run)
    assert results["step"] == 1 and results["top1"]["sort"] == row["out_of_fold/top1/sort"] == 100
    assert results["calibration_photos"] == 48  # but for the coarse photos, and the lone one
    by_class = {
        r["lineage"]: r for r in csv.DictReader((run / "classes.csv").read_text().splitlines())
    }
    assert [
        by_class["food/fruit/apple"][key] for key in ("training_photos", "test_photos", "recall")
    ] == ["27", "6", "100.0"]

    rows = predictions(run)
    answers = chrf_jax.load(run).predict(groceries / row["id"] for row in rows)
    found = [answer["levels"]["sort"][0]["probability"] for answer in answers]
    assert_allclose(found, [float(row["probability_sort"]) for row in rows], atol=2e-3)
    assert chrf_jax.load(run).evaluate() == results


@pytest.mark.parametrize(
    "config, flags, fit",
    [
        ("fast", {"train__batch_size": 8, "model__token_weight": 1}, "ridge"),
        ("fast:best", {}, "ridge"),
        ("fast", {"train__fit": "steps", "model__branch_stages": 1}, "steps"),
        *(
            (f"fast:{name}", {}, "steps")
            for name in ("stepped", "probe", "rf", "rf_cof", "paper_regions")
        ),
    ],
)
def test_the_recipe_chooses_the_fit(config, flags, fit):
    settings = resolved(config, **flags)
    assert (settings.train.fit, settings.total_steps == 1) == (fit, fit == "ridge")


@pytest.mark.parametrize(
    "flag", ["train.phase2.epochs=3", "model.label_smoothing=0.1", "model.branch_stages=1"]
)
def test_a_setting_that_needs_steps_is_refused_with_the_cure(tiny, command, tmp_path, flag):
    train = "train", *tiny["solved"], f"--config.{flag}", f"--workdir={tmp_path}"
    cure = command(*train, status=1).err.split()[-1]
    assert cure == "--config.train.fit=steps" and not any(tmp_path.iterdir())
    key, value = flag.split("=")
    assert resolved("fast", **{key: value, "train.fit": "steps"}).total_steps > 1


@pytest.mark.slow
def test_the_closed_form_needs_no_batch_that_divides(tiny, groceries, command, tmp_path):
    Child("train", *tiny["solved"], f"--workdir={tmp_path}", devices=3).finish()
    assert "beet" in command("predict", tmp_path, groceries / "food/root/beet/0.png").out


def test_level_weights_are_those_that_drew_the_labels():
    rng, ancestors = np.random.default_rng(0), np.array([[0, 0, 1, 1, 2], range(5)])
    scores = [rng.normal(0, 0.2, (4000, count)) for count in (3, 5)]
    paths = 3 * scores[0][:, ancestors[0]] + 12 * scores[1]
    labels = (paths + rng.gumbel(size=paths.shape)).argmax(1)
    assert_allclose(
        voting.weigh(voting.of_levels(scores, ancestors), labels)[0], [3, 12], rtol=0.15
    )


@pytest.mark.slow
def test_what_is_lost_is_solved_again_but_steps_are_refused(tiny, run, command, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    for lost in copy / "calibration.json", *copy.glob("checkpoints/1/variables/manifest.ocdbt"):
        lost.write_bytes(b"")
        assert (
            "other settings"
            in command(
                "train", *tiny["solved"], "--config.seed=1", f"--workdir={copy}", status=1
            ).err
        )
        command("train", *tiny["solved"], f"--workdir={copy}")
        assert read_results(copy) == read_results(run) == chrf_jax.load(copy).evaluate()
    assert any(copy.glob("damaged-1-*"))
    assert resolved(run, train__fit="steps").model.of_method["center_bank"]
    err = command(
        "train", *tiny["solved"], "--config.train.epochs=3", f"--workdir={copy}", status=1
    ).err
    assert "no use for train.epochs" in err


def write_bursts(root, sightings, seed):
    """Each sighting is a pattern of its own, so only a sibling tells a photo's class."""
    rng = np.random.default_rng(seed)
    for sort in "abcd":
        (root / sort).mkdir(parents=True)
        for sighting in range(sightings):
            scene = rng.uniform(0, 255, (4, 4, 3)).repeat(4, 0).repeat(4, 1)
            for frame in range(3):
                pixels = np.clip(scene + rng.normal(0, 4, scene.shape), 0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(root / sort / f"{sighting}-{frame}.png")
    return root


@pytest.mark.slow
def test_bursts_do_not_flatter_the_figures(tiny, command, tmp_path):
    def train(name, *flags):
        flags = (
            *tiny["solved"],
            "--config.data.level_columns=sort",
            "--config.model.finest_regions=16",
            *flags,
        )
        shown = command("train", *flags, f"--workdir={tmp_path / name}")
        return shown, read_results(tmp_path / name)

    photos = write_bursts(tmp_path / "photos", 10, 0)
    shown, honest = train("honest", f"--config.data.root={photos}")
    assert "Near-duplicates: 120 photos in 40 sets" in shown.err
    assert (honest["examples"], honest["groups"], honest["left_out"]) == (24, 8, 0)
    low, high = honest["intervals"]["top1"]["sort"]
    assert low < 25 < high and read_metrics(tmp_path / "honest")[0]["out_of_fold/top1/sort"] < 50
    model = chrf_jax.load(tmp_path / "honest")
    assert model.evaluate() == honest
    assert model.evaluate(write_bursts(tmp_path / "fresh", 5, 1))["groups"] == 20

    # The user's own split parts eight of the twelve sightings that it tests.
    tested = [f"{s}/{name}.png" for s in "abcd" for name in ("0-0", "1-0", "2-0", "2-1", "2-2")]
    ids = (file.relative_to(photos).as_posix() for file in photos.glob("*/*"))
    rows = (f"{name},{name[0]},{'test' if name in tested else 'train'}" for name in ids)
    (photos / "split.csv").write_text("\n".join(["path,sort,split", *rows]))
    shown, leaky = train("leaky", f"--config.data.root={photos / 'split.csv'}")
    assert (leaky["examples"], leaky["left_out"]) == (12, 8) and "Another 8 were" in shown.out
    assert all("/2-" in row["id"] for row in predictions(tmp_path / "leaky"))


def test_eval_measures_classes_that_the_run_lacks(run, groceries, command, tmp_path):
    rng, data = np.random.default_rng(0), tmp_path / "data"
    (data / "food/fruit/plum").mkdir(parents=True)
    for n in range(6):
        pixels = np.clip(rng.normal((130, 20, 140), 40, (24, 32, 3)), 0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(data / f"food/fruit/plum/{n}.png")
    alone = command("eval", run, f"--data={data}", f"--output={tmp_path / 'alone'}").out
    assert "6 photos of classes that the model lacks: food/fruit/plum" in alone
    shutil.copytree(groceries, data, dirs_exist_ok=True)
    found = chrf_jax.load(run).evaluate(data)["unknown_classes"]
    answers = chrf_jax.load(run).predict(data / "food/fruit/plum")
    assert (
        found["flagged"] == 100 == 100 * np.mean([a["unknown"] for a in answers])
        and found["auroc"] > 90
    )
    assert found["no_answer"] == pytest.approx(100 * np.mean([not a["answer"] for a in answers]))
    assert (
        json.loads((tmp_path / "alone/results.json").read_text())["unknown_classes"]["auroc"]
        is None
    )


def test_its_maps_are_drawn(run, command, tmp_path):
    command("explain", run, "--examples=1", "--regions", f"--output={tmp_path}")
    measured = json.loads((tmp_path / "measures.json").read_text())["runs"][0]
    assert (
        "sort" not in measured["empty_maps"]
        and "Each class" in (tmp_path / "report.html").read_text()
    )
