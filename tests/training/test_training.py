"""Whole runs of the command, on drawn birds."""

import json
import shutil
import signal

import jax
import numpy as np
import pytest
from children import Child, on_two_hosts
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file
from support import TWO_LEVELS, losses, read_metrics, read_results, variables_of
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.plugin_hparams_pb2 import HParamsPluginData

import chrf_jax
from chrf_jax.data import splits
from chrf_jax.main import main
from chrf_jax.runs import checkpoints

pytestmark = pytest.mark.slow


def test_a_run_folder_holds_everything(finished):
    run = finished("chrf")
    config, results = json.loads((run / "config.json").read_text()), read_results(run)
    assert config["format_version"] == 3 and config["train"]["phase1"]["total_steps"] == 12
    assert config["provenance"]["versions"]["jax"] == jax.__version__
    assert (results["step"], results["examples"], results["full_benchmark"]) == (12, 15, False)
    assert results["flagged_unknown"] is None  # the paper's recipe holds no photos out
    assert set(results["outputs"]) == {"one_view", "two_views", "tree"}
    assert "data.image_size: 448 → 32" in results["recipe_changes"]
    rows = read_metrics(run)
    assert [row["step"] for row in rows] == list(range(1, 13)) and rows[-1]["epoch"] == 4
    assert rows[-1]["cross_entropy/species"] < rows[0]["cross_entropy/species"] / 2
    assert_allclose([rows[8]["rate"], rows[9]["rate"]], [1e-3, 1e-4])
    (events,) = (run / "tensorboard").iterdir()
    assert events.read_bytes().count(b"cross_entropy/species") == 12


def events_of(run):
    """Reads TensorBoard's records, each of which lies between a header and a checksum."""
    (file,) = (run / "tensorboard").iterdir()
    rest = file.read_bytes()
    while rest:
        end = 12 + int.from_bytes(rest[:8], "little")
        yield Event.FromString(rest[12:end])
        rest = rest[end + 4 :]


def test_tensorboard_has_the_settings_and_the_test_scores_but_no_folder(finished):
    run = finished("chrf")
    values = {value.tag: value for event in events_of(run) for value in event.summary.value}
    results = read_results(run)
    assert values["test/wap"].simple_value == pytest.approx(results["wap"])
    assert values["test/top1/species"].simple_value == pytest.approx(results["top1"]["species"])
    content = values["_hparams_/session_start_info"].metadata.plugin_data.content
    settings = HParamsPluginData.FromString(content).session_start_info.hparams
    assert settings["train.phase1.epochs"].number_value == 4
    assert settings["model.regions"].string_value == "(2, 3)"
    assert settings["data.taxonomy"].string_value.endswith("/two_levels.csv")
    assert str(TWO_LEVELS.parent).encode() not in content


@pytest.mark.slow
def test_the_validation_loss_is_the_cross_entropy_of_the_answers(tiny, command, tmp_path):
    flags = "--config.data.validation_share=0.25", "--config.train.epochs=1"
    command("train", *tiny["chrf"], *flags, f"--workdir={tmp_path}")
    model = chrf_jax.load(tmp_path)
    photos = splits.for_run(model.run.training_data, None).splits["val"]
    (answers,) = model.backend.predict_records(photos)
    coarse, fine = (
        -np.mean([row[photo.labels[n]] for row, photo in zip(level, photos, strict=True)])
        for n, level in enumerate(answers.log_probs["two_views"])
    )
    last = read_metrics(tmp_path)[-1]
    assert last["val/cross_entropy/species"] == pytest.approx(fine, rel=1e-4)
    assert last["val/loss"] == pytest.approx(coarse + fine, rel=1e-4)


def test_acnets_trunk_is_frozen_in_the_first_phase_and_learns_in_the_second(
    tiny, finished, tmp_path
):
    halfway = shutil.copytree(finished("acnet"), tmp_path / "run")
    shutil.rmtree(halfway / "checkpoints/12")
    given = load_file(tiny["acnet"][-1].partition("=")[2])
    for run, frozen in (halfway, True), (finished("acnet"), False):
        params, statistics = (
            variables_of(run)[kind]["trunk"] for kind in ("params", "batch_stats")
        )
        kernel = params["conv1"]["kernel"].transpose(3, 2, 0, 1)
        assert np.array_equal(kernel, given["conv1.weight"]) == frozen
        assert np.array_equal(statistics["bn1"]["mean"], given["bn1.running_mean"]) == frozen


def test_acnet_runs_both_phases_and_reports_its_tree(finished):
    run = finished("acnet")
    assert [row["phase"] for row in read_metrics(run)] == [1] * 6 + [2] * 6
    results, params = read_results(run), variables_of(run)["params"]
    assert set(results["outputs"]) == {"mixture", "leaf1", "leaf2", "tree"}
    assert_allclose(sum(results["statistics"][f"leaf{n}/routing_share"] for n in (1, 2)), 100)
    kernels = [params[leaf]["conv"]["kernel"].ravel() for leaf in ("leaf1", "leaf2")]
    assert abs(np.corrcoef(kernels)[0, 1]) < 0.5  # like layers start differently


def assert_same_run(run, expected):
    assert losses(run) == losses(expected) and read_results(run) == read_results(expected)
    jax.tree.map(assert_array_equal, variables_of(run), variables_of(expected))


@pytest.mark.parametrize("method, step", [("chrf", 3), ("acnet", 8)])
def test_a_killed_run_ends_bit_for_bit_like_an_undisturbed_one(
    tiny, finished, command, tmp_path, method, step
):
    expected, arguments = finished(method), ("train", *tiny[method], f"--workdir={tmp_path}")
    child = Child(*arguments, "--config.train.checkpoint_every_steps=1")
    child.wait_for_checkpoint(tmp_path, step)
    child.kill()
    assert not (tmp_path / "results.json").exists()
    assert "Resuming" in command(*arguments).err
    assert_same_run(tmp_path, expected)


def test_a_signal_saves_and_exits_cleanly(tiny, finished, command, tmp_path, monkeypatch):
    """Each comes with the first checkpoint of a start, which the timer asks for."""
    arguments, save = ("train", *tiny["fast"], f"--workdir={tmp_path}"), checkpoints.Writer.save
    for number, last in (signal.SIGTERM, 2), (signal.SIGINT, 4):

        def save_and_signal(writer, step, *state, number=number):
            save(writer, step, *state)
            if step % 2:
                signal.raise_signal(number)

        with monkeypatch.context() as patch:
            patch.setattr(checkpoints.Writer, "save", save_and_signal)
            err = command(*arguments, "--config.train.checkpoint_every_minutes=1e-9").err
        assert f"Stopping at step {last}." in err and not (tmp_path / "results.json").exists()
        assert losses(tmp_path) == losses(finished("fast"))[:last]
        assert (tmp_path / f"checkpoints/{last}").exists()


def test_two_hosts_train_and_stop_like_one(tiny, finished, command, tmp_path):
    """Rounding soon parts runs this small, unless they split their sums alike."""
    expected, alike, run = finished("chrf"), tmp_path / "alike", tmp_path / "run"
    saving = "--config.train.checkpoint_every_steps=1"
    one_host = Child("train", *tiny["chrf"], saving, f"--workdir={alike}", devices=2)
    arguments = "train", *tiny["chrf"], f"--workdir={run}"
    hosts = on_two_hosts(*arguments, saving)
    try:
        hosts[0].wait_for_checkpoint(run, 2)
        hosts[1].process.terminate()  # one host's notice stops both
        assert "Stopping at step" in hosts[0].finish()[1] and "Phase" not in hosts[1].finish()[1]
        shared = len(losses(run))
        one_host.wait_for_checkpoint(alike, shared + 1)
    finally:
        for host in *hosts, one_host:
            host.kill()
    assert len(list((run / "tensorboard").iterdir())) == 1
    first, alone = read_metrics(run)[0], read_metrics(expected)[0]
    assert_allclose(first["loss"], alone["loss"], rtol=1e-5)
    assert_allclose(first["gradient_norm"], alone["gradient_norm"], rtol=1e-2)

    assert "Resuming" in command(*arguments).err
    assert [step for step, _ in losses(run)] == list(range(1, 13))
    assert_allclose(losses(run)[: shared + 1], losses(alike)[: shared + 1], rtol=1e-4)


def test_two_hosts_go_on_and_evaluate_like_one(tiny, finished, tmp_path):
    """One host took ACNet's first phase. Two take a step of its second."""
    expected = finished("acnet")
    run = shutil.copytree(expected, tmp_path / "run")
    shutil.rmtree(run / "checkpoints/12")
    flags = "--config.train.phase2.steps=1", f"--workdir={run}"
    for arguments in ("train", *tiny["acnet"], *flags), ("eval", expected, f"--output={tmp_path}"):
        hosts = on_two_hosts(*arguments)
        try:
            assert "on 15 photos" in hosts[0].finish()[0] and "photos" not in hosts[1].finish()[0]
        finally:
            for host in hosts:
                host.kill()
    assert_allclose(losses(run), losses(expected)[:7], rtol=1e-5)
    assert read_results(tmp_path)["outputs"] == read_results(expected)["outputs"]


@pytest.mark.parametrize(
    "flag, message", [("--config.seed=", "hosts differ"), ("--workdir={}/", "Not every host sees")]
)
def test_hosts_that_are_not_in_one_run_are_refused(tiny, tmp_path, flag, message):
    arguments = "train", *tiny["acnet"], f"--workdir={tmp_path / 'run'}"
    for host in on_two_hosts(*arguments, each=lambda n: [f"{flag.format(tmp_path)}{n}"]):
        assert message in host.finish(status=1)[1]


def test_resuming_allows_more_epochs_but_no_other_recipe_or_data(
    tiny, finished, cub, tmp_path, capsys
):
    run = shutil.copytree(finished("chrf"), tmp_path / "run")
    command = ["train", *tiny["chrf"], f"--workdir={run}"]
    assert main(command) == 0 and "is finished" in capsys.readouterr().err
    assert main([*command, "--config.seed=1"]) == 1 and "seed: 0 → 1" in capsys.readouterr().err
    moved = shutil.copytree(cub, tmp_path / "moved")
    assert main([*command, f"--config.data.root={moved}", "--config.train.epochs=5"]) == 0
    assert read_results(run)["step"] == 15 and losses(run)[:12] == losses(finished("chrf"))
    with (moved / "images/002.Laysan_Albatross/0.jpg").open("ab") as photo:
        photo.write(b"more")
    assert main([*command, f"--config.data.root={moved}", "--config.train.epochs=5"]) == 1
    assert "photos or their labels have changed" in capsys.readouterr().err


def test_own_fusion_validation_and_a_loss_that_blows_up(tiny, tmp_path, capsys):
    """One run shows all three, since each would need a compilation of its own."""
    config = tmp_path / "mine.py"
    config.write_text(
        "import flax.linen as nn\n"
        "from chrf_jax.config import preset\n"
        "class Gate(nn.Module):\n"
        "    weight: float\n"
        "    @nn.compact\n"
        "    def __call__(self, regions, coarser):\n"
        "        clock = self.variable('batch_stats', 'clock', lambda: 0.0)\n"
        "        if self.is_mutable_collection('batch_stats') and not self.is_initializing():\n"
        "            clock.value += 1\n"
        "        gate = self.param('gate', nn.initializers.ones, ())\n"
        "        return gate * regions / (clock.value < 8)\n"
        "def get_config():\n"
        "    config = preset('cub')\n"
        "    config.model.fusion = f'{__file__}:Gate'\n"
        "    config.model.train_views = config.model.test_views = False\n"
        "    config.data.validation_share = 0.25\n"
        "    return config\n"
    )
    run = tmp_path / "run"
    flags = f"--config={config}", "--config.train.checkpoint_every_steps=3", f"--workdir={run}"
    assert main(["train", *tiny["chrf"], *flags]) == 1
    assert "not finite at step 8" in capsys.readouterr().err
    assert [row["step"] for row in read_metrics(run) if "val/top1/species" in row] == [3, 5, 7]
    config.unlink()
    assert (
        chrf_jax.load(run).backend.step == 6 and variables_of(run)["params"]["cof_0"]["gate"] != 1
    )
