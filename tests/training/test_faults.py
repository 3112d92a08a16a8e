"""Runs that are killed, fill the disk, meet each other, or cannot fit."""

import multiprocessing
import os
import resource
import shutil
import signal
import sys
import time

import jax
import numpy as np
import pytest
from etils import epath
from numpy.testing import assert_array_equal
from support import contents, losses, read_results, resolved, variables_of

from chrf_jax import UserError
from chrf_jax.base.taxonomy import Taxonomy
from chrf_jax.main import main
from chrf_jax.methods import registry
from chrf_jax.training import memory, metrics_log

# Children of a server that has done the imports start in a moment.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["chrf_jax.commands.train"])


def train_in_child(arguments, log, environment, file_limit):
    os.environ.update(environment)
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    sys.exit(main(arguments))


@pytest.fixture
def start(tiny, tmp_path):
    """Starts the tiny fast run in tmp_path/run, with an empty cache, saving at every step."""
    flags = (
        *tiny["fast"],
        f"--workdir={tmp_path / 'run'}",
        "--config.train.checkpoint_every_steps=1",
    )
    environment = {
        "CHRF_CACHE": str(tmp_path / "cache"),
        "JAX_PLATFORMS": "cpu",
    }
    started = []

    def call(*more, file_limit=resource.RLIM_INFINITY):
        arguments = ["train", *flags, *more], tmp_path / "log", environment, file_limit
        started.append(PROCESSES.Process(target=train_in_child, args=arguments))
        started[-1].start()
        return started[-1]

    yield call
    for process in started:
        process.kill()


def saved_step(run):
    names = [folder.name for folder in run.glob("checkpoints/*")]
    return max((int(name) for name in names if name.isdigit()), default=0)


def wait_until(happened, process):
    deadline = time.monotonic() + 120
    while not happened():
        assert process.is_alive() and time.monotonic() < deadline
        time.sleep(0.002)


def status(process):
    process.join(200)
    return process.exitcode


def assert_same_run(run, expected):
    assert losses(run) == losses(expected) and read_results(run) == read_results(expected)
    assert (run / "calibration.json").read_text() == (expected / "calibration.json").read_text()
    jax.tree.map(assert_array_equal, variables_of(run), variables_of(expected))


def test_ten_kills_change_nothing(start, finished, tmp_path):
    """Three fall in the start and the filling of the cache, and the rest among the saves."""
    run, rng, torn = tmp_path / "run", np.random.default_rng(0), 0
    moments = [
        lambda: (run / "config.json").exists(),
        *(lambda n=n: len(list(tmp_path.glob("cache/trunk/*/*"))) >= n for n in (5, 30)),
        *(lambda n=n: saved_step(run) >= n for n in range(1, 50, 8)),
    ]
    for number, happened in enumerate(moments):
        before, process = saved_step(run), start()
        wait_until(happened, process)
        if number >= 3:
            wait_until(lambda before=before: saved_step(run) > before, process)
            time.sleep(rng.uniform(0, 0.1))
            if not torn:
                wait_until(lambda: any(run.glob("checkpoints/*tmp*")), process)
        process.kill()
        assert status(process) == -signal.SIGKILL and saved_step(run) >= before
        torn += any(run.glob("checkpoints/*tmp*"))
    assert len(moments) == 10 and torn
    assert status(start("--config.train.checkpoint_every_steps=0")) == 0
    assert_same_run(run, finished("fast"))


def test_a_busy_folder_is_refused_and_a_full_disk_loses_nothing(
    start, tiny, finished, command, tmp_path
):
    run, process = tmp_path / "run", start()
    wait_until(lambda: saved_step(run) >= 1, process)
    os.kill(process.pid, signal.SIGSTOP)
    before = contents(run)
    refusal = command("train", *tiny["fast"], f"--workdir={run}", status=1).err
    assert "Another run is using" in refusal and contents(run) == before
    process.kill()
    process.join()

    # A limit on the size of files stands in for the disk: the logs fit, and a checkpoint does not.
    step = saved_step(run)
    assert status(start(file_limit=12_000)) == 1 and saved_step(run) == step
    log = (tmp_path / "log").read_text()
    assert "Cannot save a checkpoint" in log and "File too large" in log and "Traceback" not in log
    assert status(start("--config.train.checkpoint_every_steps=0")) == 0
    assert_same_run(run, finished("fast"))


def test_a_passing_fault_in_the_log_loses_no_line(tmp_path, monkeypatch):
    monkeypatch.setattr(metrics_log, "FLUSH_SECONDS", -1)
    log = metrics_log.MetricsLog(epath.Path(tmp_path / "run"), 0)
    (tmp_path / "run").rename(tmp_path / "away")
    log.write(1, {"loss": 2.0})
    (tmp_path / "away").rename(tmp_path / "run")
    log.write(2, {"loss": 1.0})
    log.close()
    assert losses(tmp_path / "run") == [(1, 2.0), (2, 1.0)]


def test_a_half_copied_checkpoint_is_not_taken_for_whole(finished, groceries, command, tmp_path):
    run = shutil.copytree(finished("fast"), tmp_path / "run")
    largest = max(run.glob("checkpoints/72/variables/**/d/*"), key=lambda f: f.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:1000])
    err = command("predict", run, groceries / "food/root/rare", status=1).err
    assert "Cannot read the checkpoint" in err and len(err[err.index("chrf: ") :].splitlines()) == 2


@pytest.mark.parametrize("name", ["cub:small", "acnet_cub:small"])
def test_a_taxonomy_that_cannot_fit_is_told_what_would(name, monkeypatch):
    monkeypatch.setattr(memory, "device_memory", lambda: 10**9)
    taxonomy = Taxonomy(("species",), tuple((str(n),) for n in range(30_000)))

    def check(**overrides):
        memory.check(registry.build(resolved(name, 1, **overrides).model, taxonomy.ancestors))

    # 30,000 × 4 bytes × (32 regions × 512 channels × 4 copies, or 4 leaves × 1,025 inputs × 3)
    needed = {"cub:small": "7.86 GB", "acnet_cub:small": "1.48 GB"}[name]
    with pytest.raises(UserError, match=f"30,000 classes need {needed}") as refusal:
        check()
    check(**dict([str(refusal.value).rpartition("--config.")[2].rstrip(".").split("=")]))
