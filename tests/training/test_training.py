"""Whole runs of the command, on drawn birds."""

import json
import shutil
import signal
import socket
import time

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file
from support import finish, losses, read_metrics, read_results, start, variables_of

from chrf_jax.inference import trained
from chrf_jax.main import main
from chrf_jax.runs.folder import Run

METHODS = ["chrf", "acnet"]


def wait_for_checkpoint(process, run, step):
    deadline = time.monotonic() + 300
    while not any(p.name.isdigit() and int(p.name) >= step for p in run.glob("checkpoints/*")):
        assert process.poll() is None and time.monotonic() < deadline, process.communicate()[1]
        time.sleep(0.01)


def on_two_hosts(*arguments, each=lambda host: ()):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        flags = f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--num_hosts=2"
    return [start(*arguments, *flags, *each(host), f"--host_id={host}") for host in range(2)]


def test_a_run_folder_holds_everything(finished):
    run = finished("chrf")
    config, results = json.loads((run / "config.json").read_text()), read_results(run)
    assert config["format_version"] == 2 and config["train"]["phase1"]["total_steps"] == 12
    assert config["provenance"]["versions"]["jax"] == jax.__version__
    assert (results["step"], results["examples"], results["full_benchmark"]) == (12, 15, False)
    assert results["flagged_unknown"] is None  # the test photos have set what is familiar
    assert set(results["outputs"]) == {"one_view", "two_views", "tree"}
    assert "data.image_size: 448 → 32" in results["recipe_changes"]
    rows = read_metrics(run)
    assert [row["step"] for row in rows] == list(range(1, 13)) and rows[-1]["epoch"] == 4
    assert rows[-1]["cross_entropy/species"] < rows[0]["cross_entropy/species"] / 2
    assert_allclose([rows[8]["rate"], rows[9]["rate"]], [1e-3, 1e-4])
    (events,) = (run / "tensorboard").iterdir()
    assert events.read_bytes().count(b"cross_entropy/species") == 12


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


@pytest.mark.parametrize("method, step", [("chrf", 3), ("acnet", 8)])
def test_a_killed_run_ends_bit_for_bit_like_an_undisturbed_one(
    tiny, finished, tmp_path, method, step
):
    expected = finished(method)
    command = "train", *tiny[method], f"--workdir={tmp_path}"
    process = start(*command, "--config.train.checkpoint_every_steps=1")
    wait_for_checkpoint(process, tmp_path, step)
    process.kill()
    process.communicate()
    assert not (tmp_path / "results.json").exists()
    assert "Resuming" in finish(start(*command))[1]
    assert losses(tmp_path) == losses(expected) and read_results(tmp_path) == read_results(expected)
    jax.tree.map(assert_array_equal, variables_of(tmp_path), variables_of(expected))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_exits_cleanly(tiny, tmp_path, number):
    """The first checkpoint comes from the timer."""
    flags = "--config.train.checkpoint_every_minutes=1e-9", f"--workdir={tmp_path}"
    process = start("train", *tiny["chrf"], *flags)
    wait_for_checkpoint(process, tmp_path, 1)
    process.send_signal(number)
    _, err = finish(process)
    last = read_metrics(tmp_path)[-1]["step"]
    assert f"Stopping at step {last}." in err and "Traceback" not in err and last < 12
    assert (tmp_path / f"checkpoints/{last}").exists() and not (tmp_path / "results.json").exists()


@pytest.mark.parametrize("method", METHODS)
def test_two_hosts_train_stop_and_evaluate_like_one(tiny, finished, tmp_path, method):
    """Rounding soon parts runs this small, unless they split their sums alike."""
    expected, alike, run = finished(method), tmp_path / "alike", tmp_path / "run"
    saving, two_devices = "--config.train.checkpoint_every_steps=1", {"JAX_NUM_CPU_DEVICES": "2"}
    one_host = start("train", *tiny[method], saving, f"--workdir={alike}", env=two_devices)
    command = "train", *tiny[method], f"--workdir={run}"
    hosts = on_two_hosts(*command, saving)
    try:
        wait_for_checkpoint(hosts[0], run, 2)
        hosts[1].terminate()  # one host's notice stops both
        assert "Stopping at step" in finish(hosts[0])[1] and "Phase" not in finish(hosts[1])[1]
        assert len(list((run / "tensorboard").iterdir())) == 1
        shared = len(losses(run))
        wait_for_checkpoint(one_host, alike, shared + 1)
        one_host.kill()
        first, alone = read_metrics(run)[0], read_metrics(expected)[0]
        assert_allclose(first["loss"], alone["loss"], rtol=1e-5)
        assert_allclose(first["gradient_norm"], alone["gradient_norm"], rtol=1e-2)

        assert "Resuming" in finish(start(*command))[1]
        assert [step for step, _ in losses(run)] == list(range(1, 13))
        assert_allclose(losses(run)[: shared + 1], losses(alike)[: shared + 1], rtol=1e-4)

        hosts = on_two_hosts("eval", expected, f"--output={tmp_path / 'eval'}")
        assert "15 test images" in finish(hosts[0])[0] and "images" not in finish(hosts[1])[0]
    finally:
        for host in *hosts, one_host:
            host.kill()
    assert read_results(tmp_path / "eval")["outputs"] == read_results(expected)["outputs"]


@pytest.mark.parametrize(
    "flag, message", [("--config.seed=", "hosts differ"), ("--workdir={}/", "Not every host sees")]
)
def test_hosts_that_are_not_in_one_run_are_refused(tiny, tmp_path, flag, message):
    command = "train", *tiny["chrf"], f"--workdir={tmp_path / 'run'}"
    for host in on_two_hosts(*command, each=lambda n: [f"{flag.format(tmp_path)}{n}"]):
        assert message in host.communicate(timeout=100)[1] and host.returncode == 1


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
    _, variables, step = trained.restore(Run.open(run))
    assert step == 6 and variables["params"]["cof_0"]["gate"] != 1
