"""From presets, files, overrides and stored runs to settings."""

import json
import shutil

import numpy as np
import pytest
from own_data import capture_logs
from support import losses, read_results, resolved

import chrf_jax
from chrf_jax import UserError, config
from chrf_jax.evaluation import published
from chrf_jax.methods import registry
from chrf_jax.settings.run import Settings
from chrf_jax.training.optimizer import make_optimizer

OWN = """
import dataclasses
from chrf_jax import nn

class Focal(nn.Chrf):
    gamma: float = 2.0
    label_smoothing: float = 0.1

class Plain(nn.Method):
    widths: tuple[int, ...] = (4,)

class Needy(nn.Method):
    depth: int = dataclasses.field(kw_only=True)
"""


@pytest.fixture
def logs(caplog, monkeypatch):
    return capture_logs(caplog, monkeypatch)


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    return tmp_path / "own.py"


def test_variants_combine(logs):
    both = resolved("cub:small,baseline")
    assert (both.model.backbone, both.model.of_method["rfm"]) == ("resnet18", False)
    assert both.essentials() == resolved("cub:baseline,small").essentials() and not logs.text
    assert published.row_for(both.preset) == "cub:baseline"
    with pytest.raises(UserError, match="hse,rf do not combine: hse lacks model.center_bank"):
        resolved("cub:hse,rf")
    others = "cub:hse,small", "cub:fgn", "cars:flat"
    assert list(map(published.row_for, others)) == ["cub:hse", None, None]
    assert resolved("cub:lambda0.2,lambda0.6").model.of_method["fusion_weight"] == 0.6
    assert "lambda0.6 comes later" in logs.text


@pytest.mark.parametrize(
    ("rival", "rates"),
    [
        ("flat", {"trunk": 1e-3, "classifier": 1e-2}),
        ("fgn", {"trunk": 1e-3, "classifier_0": 1e-2}),
        ("baseline++", {"trunk": 1e-4, "branch_0": 1e-3, "classifier_0": 1e-3}),
    ],
)
def test_a_freed_trunk_learns_at_a_tenth_of_the_rate(rival, rates):
    settings = resolved(f"cub:{rival}")
    optimizer = make_optimizer(settings.phases[0], settings.train)
    ones = {name: np.ones(1, "f") for name in rates}
    updates, _ = optimizer.update(ones, optimizer.init(ones), ones)
    assert not settings.phases[0].freeze_trunk
    assert {name: -float(x[0]) for name, x in updates.items()} == pytest.approx(rates)


@pytest.mark.parametrize("rival", ["flat", "fgn", "hse", "baseline", "baseline++"])
def test_a_small_rival_is_the_same_in_either_order(rival, logs):
    one, other = resolved(f"cars:small,{rival}"), resolved(f"cars:{rival},small")
    assert one.essentials() == other.essentials() and not logs.text
    assert one.model.backbone == "resnet18"


def test_settings_survive_their_own_storage():
    for name in "fast", "acnet_cub":
        assert Settings.of(resolved(name).values()) == resolved(name)


@pytest.mark.parametrize(
    "key, given, value",
    [
        ("train.milestones", "0.5, 1", (0.5, 1.0)),
        ("train.milestones", [0.5], (0.5,)),
        ("train.milestones", 0.5, (0.5,)),
        ("train.epochs", np.int64(3), 3),
        ("train.rate", 1, 1.0),
        ("train.freeze_trunk", "False", False),
    ],
)
def test_text_and_python_values_mean_the_same(key, given, value):
    found = getattr(resolved("cub", **{key: given}).phases[0], key.partition(".")[2])
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    "key, given",
    [("train.epochs", 2.5), ("train.epochs", True), ("model.regions", "2.5,4"), ("data.root", 3)],
)
def test_a_value_of_another_kind_is_refused(key, given):
    with pytest.raises(UserError, match=f"{key} takes"):
        resolved("cub", **{key: given})


def test_a_subclass_has_its_parents_settings_and_its_own(own):
    settings = resolved("cub:small", model__gamma="1", model__method=f"{own}:Focal")
    method = registry.build(settings.model, ((0, 1),) * 4)
    assert (method.gamma, method.label_smoothing, method.backbone.dilate) == (1, 0.1, True)
    stepped = resolved("fast:stepped", model__method=f"{own}:Focal")
    assert stepped.model.of_method["label_smoothing"] == 0.5


def test_no_setting_is_dropped_in_silence(own, logs):
    plain = resolved("cub:small", model__method=f"{own}:Plain", model__widths="2,3")
    assert (
        plain.model.of_method == {"widths": (2, 3)} and "no use for model.logit_scale" in logs.text
    )
    with pytest.raises(UserError, match="no setting model.fusion_weight"):
        resolved("cub", model__method=f"{own}:Plain", model__fusion_weight=0.2)


def test_another_method_brings_its_own_defaults():
    by_attribute = config.preset("cub")
    by_attribute.model.method = "acnet"
    expected = resolved("acnet_cub").model
    assert resolved(by_attribute).model == resolved("cub", model__method="acnet").model == expected


@pytest.mark.parametrize(
    "key, name, cause",
    [
        ("model.method", "Absent", "does not define"),
        ("model.method", "Needy", "Needy.depth has no default"),
        ("model.backbone", "Plain", "no subclass of chrf_jax.nn.Backbone"),
    ],
)
def test_an_unfit_class_is_refused(own, key, name, cause):
    with pytest.raises(UserError, match=cause):
        resolved("cub", **{key: f"{own}:{name}"})


@pytest.mark.parametrize(
    "name, text, cause",
    [
        ("c.yaml", "epochs: three\n", "is not a config"),
        ("c.json", '{"epochs": 3}', "is not ours"),
        ("c.py", "def get_config():\n    return 1 / 0\n", "c.py, line 2: ZeroDivisionError"),
        ("c.py", "def get_config():\n    return {}\n", "must start from base"),
    ],
)
def test_a_file_that_is_no_config(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=cause):
        resolved(tmp_path / name)


def test_the_version(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        command("--version")
    assert capsys.readouterr().out == f"chrf_jax {chrf_jax.__version__}\n"


@pytest.mark.slow
def test_a_run_is_repeated_from_its_folder(tiny, finished, command, tmp_path):
    run = finished("chrf")
    recorded = json.loads((run / "config.json").read_text())["provenance"]["command"]
    assert recorded == ["chrf", "train", *tiny["chrf"], f"--workdir={run}"]
    command("train", f"--config={run}", f"--workdir={tmp_path}")
    assert losses(tmp_path) == losses(run) and read_results(tmp_path) == read_results(run)


def test_a_repeated_run_follows_flags_and_edits(finished, tmp_path):
    run = finished("fast")
    same = resolved(run / "config.json", 4, 44, 8)
    assert same.essentials() == chrf_jax.load(run).run.settings.essentials()
    assert same.model.backbone == f"{run}/backbone.py:Tiny"
    changed = resolved(
        run, 2, model__finest_regions=8, train__epochs=2, train__phase2__freeze_trunk=False
    )
    assert changed.model.of_method["regions"] == (4, 8) and changed.images.flip
    assert [phase.epochs for phase in changed.phases] == [2, 2]

    stored = json.loads((run / "config.json").read_text())
    stored["model"]["regions"], stored["train"]["phase1"]["rate"] = [1, 2, 3, 4], 0.5
    (tmp_path / "edited.json").write_text(json.dumps(stored))
    edited = resolved(tmp_path / "edited.json", data__image_size=16)
    assert edited.model.of_method["regions"] == (1, 2, 3, 4) and edited.phases[0].peak_rate == 0.5


@pytest.mark.slow
def test_a_run_resumes_after_its_presets_defaults_have_changed(
    tiny, finished, command, tmp_path, monkeypatch
):
    text = config.SHIPPED["cub"].read_text().replace("rate = 1e-3", "rate = 0.5")
    (tmp_path / "cub.py").write_text(
        text.replace("    return", "    config.data.validation_share = 0.5\n    return")
    )
    monkeypatch.setitem(config.SHIPPED, "cub", tmp_path / "cub.py")
    run = shutil.copytree(finished("chrf"), tmp_path / "run")
    shutil.rmtree(run / "checkpoints/12")
    (run / "results.json").unlink()
    shown = command("train", *tiny["chrf"], f"--workdir={run}")
    assert "keeps data.validation_share at 0.0, train.phase1.rate at 0.001" in shown.err
    assert losses(run) == losses(finished("chrf"))
    refused = command(
        "train", *tiny["chrf"], "--config.train.rate=0.5", f"--workdir={run}", status=1
    )
    assert "rate: 0.001 → 0.5" in refused.err
