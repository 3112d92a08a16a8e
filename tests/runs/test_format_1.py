"""What was stored in format version 1 must always open. Never remake the files in format_1/."""

import copy
import hashlib
import json
import pathlib
import subprocess

import numpy as np
import openpyxl
import pytest
from flax.traverse_util import flatten_dict
from numpy.testing import assert_allclose
from support import losses, read_metrics, read_results, resolved, sureness

import chrf_jax
from chrf_jax import config
from chrf_jax.methods import registry
from chrf_jax.methods.method import shapes
from chrf_jax.runs import migration
from chrf_jax.runs.run import Run
from chrf_jax.settings.keys import nest
from chrf_jax.utils.taxonomy import Taxonomy

pytestmark = pytest.mark.slow

STORED = pathlib.Path(__file__).parents[1] / "format_1"
EXPECTED = json.loads((STORED / "expected.json").read_text())
MORE = json.loads((STORED / "more.json").read_text())
PHOTO = np.linspace(0, 255, 32 * 32 * 3).reshape(32, 32, 3).astype(np.uint8)


def unpack(archive, folder):
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)


@pytest.fixture
def stored(tmp_path):
    """A run of the tiny fast recipe, its export, its photos, and those photos as prepared data."""
    unpack(STORED / "stored.tar.xz", tmp_path)
    return tmp_path


@pytest.fixture
def more(stored, monkeypatch):
    """Beside those: an unfinished run, an ACNet, and a run and export with their own fusion."""
    unpack(STORED / "more.tar.xz", stored)
    monkeypatch.chdir(stored)  # their commands name files by relative paths
    return stored


def assert_answers(folder, expected):
    *_, finest = (
        chrf_jax.load(folder, trust_code=True).predict(PHOTO, top_k=5)[0]["levels"].values()
    )
    found = {guess["name"]: sureness(guess) for guess in finest}
    assert_allclose([found[name] for name in expected], list(expected.values()), atol=1e-3)


def layout(method):
    found = sorted((path, x.shape) for path, x in flatten_dict(shapes(method)).items())
    return hashlib.sha256(repr(found).encode()).hexdigest()[:16]


@pytest.mark.parametrize("name", ["run", "export"])
def test_it_gives_the_answers_that_it_gave(stored, name):
    assert_answers(stored / name, EXPECTED["probabilities"])


def test_its_export_can_become_an_onnx_one(stored):
    chrf_jax.load(stored / "export").export(stored / "onnx", "onnx")
    assert_answers(stored / "onnx", EXPECTED["probabilities"])


@pytest.mark.parametrize("name", MORE)
def test_each_kind_of_run_answers_evaluates_and_resumes_as_it_did(more, command, name):
    then = MORE[name]
    assert_answers(name, then["probabilities"])
    command("eval", name, "--data=photos", "--output=again", "--trust_code")
    assert read_results(more / "again")["top1"] == pytest.approx(then["top1"])
    command("train", *then["command"], f"--workdir={name}")
    resumed = [loss for step, loss in losses(more / name) if step > then["step"]]
    assert len(resumed) == len(then["losses_after_resuming"])
    # Rounding differs among processors, and training amplifies it.
    assert_allclose(resumed[:3], then["losses_after_resuming"][:3], rtol=2e-3)


def test_an_export_needs_only_its_own_copy_of_the_fusion(more):
    (more / "mine.py").unlink()
    assert_answers("fusion_export", MORE["fusion"]["probabilities"])


def test_the_run_evaluates_compares_and_resumes(stored, command):
    run = stored / "run"
    command("eval", run, f"--data={stored / 'prepared'}", f"--output={stored / 'again'}")
    assert read_results(stored / "again")["top1"] == read_results(run)["top1"]
    assert "fast" in command("compare", run).out
    flags = (
        f"--config.data.root={stored / 'photos'}",
        f"--config.model.pretrained={Run.open(run).settings.model.pretrained}",
    )
    command(
        "train",
        *MORE["unfinished"]["command"],
        *flags,
        "--config.train.epochs=7",
        f"--workdir={run}",
    )
    assert [row["step"] for row in read_metrics(run)] == list(range(1, 80))


@pytest.mark.parametrize("preset", EXPECTED["recipes"])
def test_stored_settings_still_give_the_same_variables(preset, tmp_path):
    """Real runs of these are too large to keep, but their names and shapes decide if they open."""
    stored, digest = EXPECTED["recipes"][preset]
    (tmp_path / "config.json").write_text(json.dumps({"format_version": 1, **stored}))
    method = registry.build(Run.open(tmp_path).settings.model, Taxonomy.read("cars").ancestors)
    assert layout(method) == digest


@pytest.mark.parametrize("preset", EXPECTED["recipes"])
def test_the_migration_gives_every_later_setting_a_value(preset):
    stored = migration.up_to_date({"format_version": 1, **EXPECTED["recipes"][preset][0]})
    assert migration.settings_in(stored).keys() == resolved(preset).values().keys()


def test_an_unfinished_run_resumes_after_its_preset_and_its_tree_have_changed(
    more, command, monkeypatch
):
    (more / "fast.py").write_text(config.SHIPPED["fast"].read_text().replace("= 0.4", "= 0.7"))
    monkeypatch.setitem(config.SHIPPED, "fast", more / "fast.py")
    rows = [
        "realm,kind,plant,sort",
        *(f"all,{name},{name},{name}" for name in ("gala", "=granny", "banana", "beet", "rare")),
    ]
    workbook = openpyxl.Workbook()  # which version 1 passed over
    for row in rows:
        workbook.active.append(row.replace("all,gala,gala", "all,fruit,apple").split(","))
        for cell in workbook.active[workbook.active.max_row]:
            cell.data_type = "s"
    workbook.save(more / "photos/taxonomy.xlsx")
    err = command("train", *MORE["unfinished"]["command"], "--workdir=unfinished").err
    assert "model.token_weight at 0.4" in err
    expected = MORE["unfinished"]["losses_after_resuming"][:3]
    assert_allclose([loss for _, loss in losses(more / "unfinished")[12:15]], expected, rtol=2e-3)


def test_an_earlier_acnet_of_height_1_keeps_its_leaf_and_its_rates(tmp_path):
    stored = copy.deepcopy(EXPECTED["recipes"]["acnet_cub:small"][0])
    stored["model"]["height"] = 1
    (tmp_path / "config.json").write_text(json.dumps({"format_version": 1, **stored}))
    method = registry.build(Run.open(tmp_path).settings.model, Taxonomy.read("cars").ancestors)
    assert shapes(method)["params"]["leaf1"]["conv"]["kernel"].shape == (1, 1, 64, 1024)
    assert method.aspp_rates == (1, 6, 12, 18)


def test_an_earlier_hse_keeps_its_guide_without_a_relu():
    stored = nest(resolved("cub:hse").values()) | {"format_version": 2}
    del stored["model"]["guide_relu"]
    current = migration.up_to_date(stored)
    assert current["model"]["guide_relu"] is False
    assert current["request"]["settings"]["model.guide_relu"] is False
