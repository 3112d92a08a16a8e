"""The launch scripts, against fakes."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from fake_cluster import LAUNCH, ROOT, World
from packaging.requirements import Requirement

AWKWARD = '--config.data.root=gs://b/it\'s  "a" $HOME `date`; * \\ é\nend'
RUNS = "--runs=gs://b/my runs"
WATCH = ("watch", "t", "--type=v4-8", "--poll=0.02", RUNS)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="TPU workers run Linux")


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


@pytest.fixture
def cluster(world):
    world.put_on_path("chrf")
    return world


def finish_run(folder):
    folder.mkdir(parents=True)
    (folder / "results.json").touch()


def planned(output):
    lines = [line for line in output.splitlines() if line.startswith("chrf train")]
    return [shlex.split(line)[2:] for line in lines]


def test_shellcheck():
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    shellcheck = shutil.which("shellcheck", path=path)
    assert shellcheck, "shellcheck comes with the dev extra"
    subprocess.run([shellcheck, "-x", *LAUNCH.glob("*.sh")], check=True)


def test_lock_covers_every_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = (LAUNCH / "requirements-tpu.txt").read_text().splitlines()
    assert all(re.fullmatch(r"[a-z0-9-]+==[\w.]+", line) for line in lines)
    locked = dict(line.split("==") for line in lines)
    for text in [*project["dependencies"], *project["optional-dependencies"]["tpu"], "libtpu"]:
        wanted = Requirement(text)
        version = locked.get(re.sub(r"[-_.]+", "-", wanted.name).lower())
        assert version and version in wanted.specifier, f"{text}: renew the lock (docs/launch.md)"


def test_watch_resumes_after_preemption_and_skips_finished_runs(world):
    finish_run(world.path / "b/my runs/cub-seed0")
    world.set(preempt="cub:baseline++", create_error="There is no more capacity in the zone.")
    world.tpu(*WATCH, "--spot", "--zone=z", "--seeds=0,1", "cub", "cub:baseline++", "--", AWKWARD)
    baseline = "cub-baseline++-seed"
    assert world.trained() == ["cub-seed1", f"{baseline}0", f"{baseline}0", f"{baseline}1"]
    workdir = "--workdir=gs://b/my runs/cub-seed1"
    assert world.calls("chrf")[0] == ["train", "--config=cub", workdir, "--config.seed=1", AWKWARD]
    assert world.verbs() == ["create", "create", "delete", "create", "create"]
    for call in world.calls("gcloud"):
        assert "--zone=z" in call
        assert ("--spot" in call) == (call[3] == "create")


def test_pod_trains_on_every_worker(world):
    world.set(hosts=2)
    world.tpu(*WATCH, "--delete-when-done", "cub")
    assert [call[-1] for call in world.calls("chrf")] == ["--multihost"] * 2
    assert world.verbs() == ["create", "delete"]


def test_a_pod_starts_over_when_one_worker_reboots(world):
    world.set(hosts=2, reboot=1, hang=1)
    world.tpu(*WATCH, "cub")
    assert (world.path / "b/my runs/cub-seed0/checkpoint").exists()  # so the other was stopped
    assert (world.path / "b/my runs/cub-seed0/results.json").exists()


def test_failed_run_is_reported_once_and_the_list_goes_on(world):
    world.set(fail="cub")
    output = world.tpu(*WATCH, "cub", "cars", ok=False)
    assert world.trained() == ["cub-seed0", "cars-seed0"]
    assert "cub-seed0: exit status 1" in output and "The loss is not finite." in output
    assert world.verbs() == ["create"]


def test_watch_resumes_a_run_that_got_a_signal(world):
    world.set(signal=1)
    world.tpu(*WATCH, "cub", "cars")
    assert world.trained() == ["cub-seed0", "cub-seed0", "cars-seed0"]


@pytest.mark.parametrize(
    ("wish", "message"),
    [
        ("create_error", "could not create t"),
        ("uv_error", "uv is broken"),
        ("bucket_error", "Cannot read gs://b/my runs/cub-seed0"),
    ],
)
def test_watch_gives_up_on_a_lasting_error(world, wish, message):
    world.set(**{wish: "Permission denied."})
    assert message in world.tpu(*WATCH, "cub", ok=False)
    assert world.verbs() == ["create"] and not world.trained()


def test_run_is_detached_and_stop_saves(world):
    world.set(hang=1)
    world.tpu("create", "t", "--type=v6e-4", "--create-flag=--network=my net")
    assert {"--version=v2-alpha-tpuv6e", "--network=my net"} <= set(world.calls("gcloud")[0])
    world.tpu("run", "t", RUNS, "cub", "cars")
    world.wait_until_taken("hang")
    assert re.match("running on .*: gs://b/my runs/cub-seed0", world.tpu("status", "t"))
    assert "still training" in world.tpu("run", "t", RUNS, "aircraft", ok=False)

    logs, watch = world.start("tpu.sh", "logs", "t"), world.start("tpu.sh", *WATCH, "cub")
    assert "running" in watch.stdout.readline()
    assert world.tpu("stop", "t").startswith("stopped")
    assert (world.path / "b/my runs/cub-seed0/checkpoint").exists()
    assert "were stopped" in world.finish(watch, ok=False)
    assert "training cub" in world.finish(logs, ok=True)
    assert world.trained() == ["cub-seed0"]

    world.tpu("delete", "t")
    assert world.calls("gcloud")[-1][3:] == ["delete", "t"]  # Without --quiet, gcloud asks.


def test_watch_leaves_a_deleted_tpu_deleted(world):
    world.set(hang=1)
    watch = world.start("tpu.sh", *WATCH, "cub")
    world.wait_until_taken("hang")
    world.set(state="")
    assert "deleted from elsewhere" in world.finish(watch, ok=False)
    assert world.verbs() == ["create"]
    world.set(state="READY")
    world.tpu("stop", "t")


def test_dry_run_plans_every_table_and_calls_nothing(world):
    tables = sorted(LAUNCH.glob("tables/*.txt"))
    output = world.tpu(*WATCH, "--dry-run", "--data=cars=gs://b/a=b c", *tables)
    runs = {run[0].removeprefix("--config="): run[3:] for run in planned(output)}
    assert len(runs) == len(planned(output)) == 24 + 16 + 6 + 8  # Shared rows run once.
    assert runs["cars:rf"] == ["--config.data.root=gs://b/a=b c"] and runs["acnet_cars"] == []
    assert "create t --accelerator-type=v4-8 --version=tpu-ubuntu2204-base" in output
    assert "--job-name=chrf-cub-seed0" in world.run("slurm.sh", "--dry-run", "cub")
    assert not list(world.path.glob("*.calls"))


def test_list_lines_take_quotes_and_expand_nothing(world):
    (world.checkout / "my list.txt").write_text(
        "# It's a comment.\n\n  cub --name=big \"--a=it's $HOME *\" '--b=\"x\"  y'\r\n"
        "configs/cars.py:rf"
    )
    first, second = planned(world.tpu("run", "t", RUNS, "--dry-run", "my list.txt"))
    assert first[1].endswith("/big-seed0") and first[3:] == ["--a=it's $HOME *", '--b="x"  y']
    assert second[:2] == ["--config=configs/cars.py:rf", "--workdir=gs://b/my runs/cars-rf-seed0"]


def test_mistakes_get_one_line(world):
    (world.checkout / "open.txt").write_text("cub\ncub --a='b\n")
    (world.checkout / "twice.txt").write_text("cub\ncub --config.train.epochs=1\n")
    (world.checkout / "mine.py").touch()
    run = "tpu.sh run t --runs=gs://b"
    for command, message in {
        "tpu.sh launch t": "not a command",
        "tpu.sh logs": "TPU's name",
        "tpu.sh delete t u": "only the TPU's name",
        "tpu.sh create t": "needs --type",
        "tpu.sh create t --type=v5e-8": "v5litepod",
        "tpu.sh create t --type v4-8": "=VALUE",
        "tpu.sh run t --runs=runs cub": "gs://",
        run: "nothing to run",
        f"{run} cubb": "no preset or config file for 'cubb'",
        f"{run} mine.py": "configs/NAME.py",
        f"{run} none.txt": "none.txt does not exist",
        f"{run} open.txt": "line 2",
        f"{run} twice.txt": "share the folder cub-seed0",
        f"{run} cub --seeds=1-3": "--seeds",
        f"{run} cub --data=gs://b": "PRESET=PATH",
        f"{run} cars --data=car=gs://b": "no run has the preset 'car'",
        f"{run} acnet_cars --data=cars=gs://b": "no run has the preset 'cars'",
        f"{run} cub -- --name x": "--name=NAME",
        f"{run} cub --config.train.epochs=1": "after --",
        f"{run} cub -- --config.seed=1": "--seeds",
        "slurm.sh cub --gpus=0": "--gpus",
        "slurm.sh cub": "chrf is not on PATH",
    }.items():
        output = world.run(*command.split(), ok=False)
        assert message in output and output.count("\n") == 1, command
    assert not list(world.path.glob("*.calls"))


def test_slurm_submits_the_unfinished_runs(cluster):
    finish_run(cluster.checkout / "my runs/cub-seed0")
    options = ["--runs=my runs", "--seeds=0,1", "--gpus=4", "--sbatch=--comment=a 'b'"]
    cluster.run("slurm.sh", *options, "cub", "--", AWKWARD)
    (sbatch,) = cluster.calls("sbatch")
    assert {"--gpus-per-node=4", "--ntasks-per-node=1", "--comment=a 'b'"} <= set(sbatch)
    assert cluster.calls("chrf") == [
        ["train", "--config=cub", "--workdir=my runs/cub-seed1", "--config.seed=1", AWKWARD]
    ]
    assert not cluster.calls("scontrol")


def test_slurm_finds_finished_runs_under_a_tilde(cluster):
    finish_run(cluster.path / "runs/cub-seed0")
    assert "skipped" in cluster.run("slurm.sh", "--runs=~/runs", "cub")


def test_slurm_across_nodes_has_one_task_a_gpu(cluster):
    cluster.run("slurm.sh", "--nodes=2", "--gpus=4", "cub")
    assert {"--nodes=2", "--ntasks-per-node=4"} <= set(cluster.calls("sbatch")[0])
    assert cluster.calls("chrf")[0][-1] == "--multihost"


def test_slurm_requeues_after_a_signal_but_not_after_a_failure(cluster):
    cluster.set(signal=1, fail="cars")
    cluster.run("slurm.sh", "cub", "cars")
    assert cluster.trained() == ["cub-seed0", "cars-seed0"]
    assert cluster.calls("scontrol") == [["requeue", "7"]]
    assert (cluster.path / "job_status").read_text() == "1"
