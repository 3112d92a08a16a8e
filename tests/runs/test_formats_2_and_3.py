"""What was stored must always open. Never remake the files in format_2/ and format_3/."""

import json
import pathlib
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import losses, sureness

import chrf_jax

PHOTO = np.linspace(0, 255, 32 * 32 * 3).reshape(32, 32, 3).astype(np.uint8)


@pytest.fixture(params=["format_2", "format_3"])
def expected(request, tmp_path, monkeypatch):
    """Unpacks a run in closed form, a halted run with its own code, and their exports."""
    stored = pathlib.Path(__file__).parents[1] / request.param
    monkeypatch.chdir(tmp_path)  # their commands name files by relative paths
    for archive in "stored.tar.xz", "onnx.tar.xz":
        subprocess.run(["tar", "-xf", stored / archive], check=True)
    return json.loads((stored / "expected.json").read_text())


@pytest.mark.parametrize("name", ["solved", "own", "own_export"])
def test_it_answers_and_evaluates_as_it_did(expected, name):
    pathlib.Path("mine.py").unlink()
    model, then = chrf_jax.load(name, trust_code=True), expected[name.removesuffix("_export")]
    (entry,) = model.predict(PHOTO, top_k=5)
    found = {guess["name"]: sureness(guess) for guess in entry["levels"]["level4"]}
    assert found == pytest.approx(then["probabilities"], abs=1e-3)
    assert entry["novelty"] == pytest.approx(then["novelty"], abs=0.01)
    results = model.evaluate("photos", accuracy=0.8)
    assert results["top1"] == pytest.approx(then["top1"])
    assert results["sure_answers"]["min_confidence"] == then["sure"]


@pytest.mark.slow
def test_each_goes_on_with_the_command_that_began_it(expected, command, tmp_path):
    assert "is finished" in command("train", *expected["solved"]["command"], "--workdir=solved").err
    command("train", *expected["own"]["command"], "--workdir=own")
    resumed = [loss for _, loss in losses(tmp_path / "own")[12:]]
    assert_allclose(resumed, expected["own"]["losses_after_resuming"], rtol=2e-3)


@pytest.mark.parametrize(("name", "tolerance"), [("solved_onnx", 1e-3), ("solved_int8", 0.05)])
def test_an_onnx_export_answers_as_its_run_did(expected, name, tolerance):
    (entry,) = chrf_jax.load(name).predict(PHOTO, top_k=5)
    found = {guess["name"]: sureness(guess) for guess in entry["levels"]["level4"]}
    assert found == pytest.approx(expected["solved"]["probabilities"], abs=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["", "_export", "_onnx"])
@pytest.mark.parametrize("name", ["names_alone", "with_photos"])
def test_a_model_with_names_and_a_closer_look_answers_as_it_did(name, form, tmp_path):
    stored = pathlib.Path(__file__).parents[1] / "format_3"
    subprocess.run(["tar", "-xf", stored / "names.tar.xz", "-C", tmp_path], check=True)
    model = chrf_jax.load(tmp_path / f"{name}{form}")
    for photo, then in json.loads((stored / "names.json").read_text())[name].items():
        (entry,) = model.predict(tmp_path / photo, top_k=4)
        found = {guess["name"]: sureness(guess) for guess in entry["levels"]["name"]}
        assert found == pytest.approx(then["probabilities"], abs=1e-3)
        assert entry["novelty"] == pytest.approx(then["novelty"], abs=0.01)
        assert (entry["box"], entry["unknown"]) == (then["box"], then["unknown"])
