"""`chrf data`, and the rules for data as training, predicting and the game meet them."""

import csv
import io
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from own_data import for_training, write_folders, write_labelled
from PIL import ExifTags, Image

import chrf_jax
from chrf_jax.runs.run import Run

SHEET = [
    *["Laridae,Herring Gull"] * 6,
    *["Laridae,herring_gull", "Laridae,Hering Gull", "Laridae,Larus sp.", ",?"],
    *["Paridae,=Great Tit"] * 6,
]


@pytest.fixture
def survey(tmp_path):
    rows = [f"{n}.png,{cells},S{n // 2},{n % 3}" for n, cells in enumerate(SHEET)]
    return write_labelled(tmp_path / "data/t.csv", "Photo,Family,Species,Sighting,n", rows)


def rows_in(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_it_shows_roles_counts_spellings_and_what_is_left_out(command, survey):
    shown = re.sub(" +", " ", command("data", survey).out)
    for line in (
        *("Photo photo", "Species level 2", "Sighting group", "n not used (numbers)"),
        *("Laridae 9 ", "1 known only to here", "Herring Gull 7 ", "Herring Gull (herring_gull)"),
        *("Hering Gull,Herring Gull", "data.rename", "photos without a class (1): 9.png"),
    ):
        assert line in shown


def test_its_rows_are_those_of_training_and_read_back_alike(command, survey, tmp_path):
    text = command("data", survey, "--format=csv", "--config.data.test_share=0.4").out
    rows, trained = rows_in(text), for_training(survey, test_share=0.4)
    assert list(rows[0]) == ["path", "split", "group", "family", "species"]
    assert {row["path"]: (row["split"], row["group"]) for row in rows} == {
        str(survey.parent / record.id): (split, f"S{int(record.id[:-4]) // 2}")
        for split, records in trained.splits.items()
        for record in records
    }
    assert {row["species"] for row in rows} == {"Herring Gull", "Hering Gull", "'=Great Tit", ""}
    (tmp_path / "again.csv").write_text(text, "utf-8")
    assert rows_in(command("data", tmp_path / "again.csv", "--format=csv").out) == rows


def test_it_imports_no_jax(survey):
    code = "import sys; from chrf_jax.main import main; "
    code += "sys.exit(main(sys.argv[1:]) or 'jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, "data", survey], check=True, capture_output=True)


def test_it_names_a_wrong_flag_and_what_would_stop_training(command, survey):
    wrong = command("data", survey, "--config.data.level_column=family", status=1)
    assert "Did you mean data.level_columns?" in wrong.err
    assert "one class" in command("data", survey, "--config.data.where=family=Paridae").err


def tiny_flags(tiny, root):
    flags = [
        flag for flag in tiny["solved"] if not re.search("data.root|level_columns|split_by", flag)
    ]
    return [*flags, f"--config.data.root={root}"]


def write_sensor_photos(root, names, count):
    """16 bits. Each class has its own brightness, which a range for each photo would hide."""
    rng = np.random.default_rng(len(root.name))
    for name, white in zip(names, [3000, 15000], strict=True):
        (root / name).mkdir(parents=True)
        for number in range(count):
            values = rng.integers(white // 4, white, (16, 16)).astype(np.uint16)
            Image.fromarray(values).save(root / name / f"{number}.png")


@pytest.fixture(scope="module")
def sensor_run(tiny, once):
    """It learns from all the photos of two roots, which are named by relative paths."""

    def train(folder):
        write_sensor_photos(folder / "old", ["Dark frame", "Lit frame"], 8)
        write_sensor_photos(folder / "further", ["dark_frame", "lit"], 4)
        (folder / "rename.csv").write_text("lit,Lit frame")
        flags = "--config.data.test_share=0", "--config.data.rename=rename.csv", "--workdir=run"
        arguments = [sys.executable, "-m", "chrf_jax.main", "train"]
        arguments += [*tiny_flags(tiny, "old,further"), *flags]
        done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        (folder / "said.txt").write_text(done.stderr + done.stdout)

    return once("sensor", train)


@pytest.mark.slow
def test_without_a_test_share_it_learns_all_and_reports_out_of_fold(sensor_run, command):
    run, said = Run.open(sensor_run / "run"), (sensor_run / "said.txt").read_text()
    results = run.read_json("results.json")
    assert run.taxonomy.names == [["Dark frame", "Lit frame"]] and run.training_photos == [[12, 12]]
    right = [int(row["right_label"]) for row in rows_in(run.read("predictions.csv").decode())]
    assert results["split"] == "out_of_fold" and results["examples"] == len(right) >= 10
    assert results["top1"]["label"] == pytest.approx(100 * np.mean(right))
    assert "Joined spellings" in said and "out of fold" in said
    assert "--data" in command("eval", run.folder, status=1).err
    assert "has learnt from" in command("eval", run.folder, "--split=train").out


@pytest.mark.slow
def test_the_range_of_the_training_photos_stays_with_the_run(sensor_run, command, tmp_path):
    command("export", sensor_run / "run", f"--output={tmp_path / 'export'}")
    ramp = np.linspace(0, 4000, 256).reshape(16, 16).astype(np.uint16)
    Image.fromarray(ramp).save(tmp_path / "ramp.png")
    for model in sensor_run / "run", tmp_path / "export":
        assert Run.open(model).settings.images.pixel_range == (0, 2**14 - 1)
        photos = [tmp_path / "ramp.png", Image.fromarray(ramp), (ramp // 64).astype(np.uint8)]
        *deep, shallow = chrf_jax.load(model).predict(photos, embeddings=True)
        for entry in deep:
            assert_allclose(entry["embedding"], shallow["embedding"], atol=1e-5)
        shown = command("predict", model, photos[0], "--format=jsonl").out
        assert json.loads(shown)["novelty"] == pytest.approx(shallow["novelty"], abs=1e-4)


def test_an_export_asks_for_its_data(sensor_run, command, tmp_path, monkeypatch):
    command("export", sensor_run / "run", f"--output={tmp_path / 'export'}")
    monkeypatch.setenv("CHRF_CACHE", str(tmp_path / "another cache"))
    for verb in ["eval", "--trust_code"], ["game", f"--output={tmp_path / 'game'}"]:
        said = command(*verb, tmp_path / "export", status=1).err
        assert "An export does not say where its photos are" in said and "--data=PATH" in said


def test_predict_makes_sightings_and_takes_any_spelling(sensor_run, command, tmp_path):
    for number, time in enumerate(["10:00:00", "10:00:50", "10:02:00"]):
        exif = Image.Exif()
        exif[ExifTags.Base.DateTime] = f"2025:05:01 {time}"
        Image.new("RGB", (16, 16), (number,) * 3).save(tmp_path / f"{number}.jpg", exif=exif)
    flags = "--group_gap=60", "--only=LIT_FRAME", "--format=jsonl"
    shown = command("predict", sensor_run / "run", tmp_path, *flags).out
    entries = list(map(json.loads, shown.splitlines()))
    assert [[path[-5] for path in entry["paths"]] for entry in entries] == [["0", "1"], ["2"]]
    assert {entry["levels"]["label"][0]["name"] for entry in entries} == {"Lit frame"}
    from_python = chrf_jax.load(sensor_run / "run").predict(tmp_path, group_gap=60)
    assert [entry["paths"] for entry in from_python] == [entry["paths"] for entry in entries]


def test_the_game_shows_no_copy_of_a_training_photo(sensor_run, command, tmp_path):
    root = write_folders(tmp_path / "data", {"test/Dark frame": 1, "test/Lit frame": 1})
    shutil.copy(sensor_run / "old/Lit frame/0.png", root / "test/Lit frame/copy.png")
    command("game", sensor_run / "run", f"--data={root}", f"--output={tmp_path / 'game'}")
    page = (tmp_path / "game/index.html").read_text("utf-8")
    assert "Lit frame/0.png" in page and "copy.png" not in page
