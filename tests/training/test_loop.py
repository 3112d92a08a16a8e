"""What keeps the devices busy, and what the log says of it."""

import json
import shutil
import threading
import time
from concurrent.futures import Future
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from etils import epath
from numpy.testing import assert_allclose
from support import edit_config, losses, read_metrics, resolved

import chrf_jax
from chrf_jax import UserError
from chrf_jax.data import splits
from chrf_jax.inference.jax_backend import evaluation_batch_size
from chrf_jax.inference.step import repeatable
from chrf_jax.runs.run import Run
from chrf_jax.training import loop, memory, metrics_log
from chrf_jax.training.meter import Meter
from chrf_jax.training.plan import make_plan
from chrf_jax.training.request import Request
from chrf_jax.utils import files


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setattr(metrics_log, "FLUSH_SECONDS", -1)
    (tmp_path / "run").mkdir()
    return metrics_log.MetricsLog(epath.Path(tmp_path / "run"), 0)


def test_a_slow_upload_holds_up_no_step_and_loses_no_line(log, tmp_path, monkeypatch):
    through, write = threading.Event(), files.write_text
    monkeypatch.setattr(files, "write_text", lambda *both: through.wait(20) and write(*both))
    for step in 1, 2:
        log.write(step, {"loss": 1 / step})
    assert losses(tmp_path / "run") == []
    through.set()
    log.close()
    assert losses(tmp_path / "run") == [(1, 1), (2, 0.5)]


def test_a_passing_fault_loses_no_line_and_a_lasting_one_is_raised(log, tmp_path):
    (tmp_path / "run").rename(tmp_path / "away")
    log.write(1, {"loss": 2.0})
    with pytest.raises(UserError, match="Cannot write .*metrics.jsonl"):
        log.flush()
    (tmp_path / "away").rename(tmp_path / "run")
    log.write(2, {"loss": 1.0})
    log.close()
    assert losses(tmp_path / "run") == [(1, 2.0), (2, 1.0)]


def test_an_unforeseen_fault_of_the_logs_thread_reaches_the_loop(log):
    with pytest.raises(TypeError, match="not JSON serializable"):
        log.write(1, {"loss": object()})
        for step in range(2, 2000):
            time.sleep(0.01)
            log.write(step, {})


class Slow(float):
    """A loss that the devices have not computed yet."""

    def is_ready(self):
        return False


@pytest.mark.parametrize("busy", [False, True])
def test_late_input_counts_only_while_the_devices_are_idle(busy):
    rows, batch = [], Future()
    meter = Meter((), 1, resolved("cub").phases[0], lambda _, row: rows.append(row))
    meter.add(1, {"loss": Slow(1) if busy else jax.device_put(1.0), "gradient_norm": 1.0}, {})
    threading.Timer(0.5, batch.set_result, ["photos"]).start()
    assert meter.wait_for(batch) == "photos"
    meter.settle()
    assert rows[0]["input_wait_share"] == pytest.approx(0 if busy else 1, abs=0.4)


def test_the_peak_is_the_fullest_devices(monkeypatch):
    chips = [SimpleNamespace(memory_stats=lambda n=n: {"peak_bytes_in_use": n}) for n in (3, 7, 5)]
    monkeypatch.setattr(jax, "local_devices", lambda: chips)
    assert memory.peak() == 7


@pytest.mark.parametrize("number, rates", [(1, [0.1, 0.001]), (2, [1, 0.0001])])
def test_the_advice_on_diverging_lowers_that_phases_rate_alone(number, rates):
    meter = Meter((), number, resolved("acnet_cub").phases[number - 1], print)
    meter.add(5, {"loss": 1.0, "gradient_norm": np.inf}, None)
    with pytest.raises(UserError, match="not finite at step 5") as stop:
        meter.settle()
    key, value = str(stop.value).rpartition("--config.")[2].partition(",")[0].split("=")
    assert [phase.rate for phase in resolved("acnet_cub", **{key: value}).phases] == rates


def test_a_level_whose_masks_have_died_stops_the_run():
    meter = Meter(("order", "species"), 1, resolved("cub", train__rate=0.01).phases[0], print)
    healthy = {"loss": 1.0, "gradient_norm": 1.0, "empty_masks/0": 0.0, "empty_masks/1": 0.0}
    dead = healthy | {"empty_masks/0": 1.0}
    for step, metrics in enumerate([dead] * 9 + [healthy] + [dead] * 10, 1):
        meter.add(step, metrics, None)
    with pytest.raises(UserError, match="level order has stopped learning by step 20") as stop:
        meter.settle()
    assert "--config.train.phase1.rate=0.002" in str(stop.value)


@pytest.fixture
def unfinished(finished, tmp_path):
    """The tiny fast run, at the end of its first phase."""
    run = shutil.copytree(finished("fast"), tmp_path / "run")
    shutil.rmtree(run / "checkpoints/72")
    (run / "results.json").unlink()
    return run


@pytest.mark.slow
def test_eager_code_in_the_loop_is_refused(tiny, unfinished, command, monkeypatch):
    monkeypatch.setattr(loop, "make_schedule", lambda *_: lambda step: jnp.minimum(step, 1))
    with pytest.raises(jax.errors.JaxRuntimeError, match="Disallowed host-to-device transfer"):
        command("train", *tiny["fast"], f"--workdir={unfinished}")


def test_a_profile_holds_its_steps_and_changes_nothing(tiny, finished, unfinished, command):
    flags = "--config.train.profile_steps=3", "--config.train.deterministic=true"
    command("train", *tiny["fast"], *flags, f"--workdir={unfinished}")
    (file,) = unfinished.glob("profile/plugins/profile/*/*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(file)).planes
    events = [event for plane in planes for line in plane.lines for event in line.events]
    steps = [dict(event.stats)["step_num"] for event in events if event.name == "train"]
    assert steps == [36, 37, 38] and losses(unfinished) == losses(finished("fast"))
    for row in read_metrics(unfinished):
        assert 0 <= row["input_wait_share"] < 1 and 0.1 < row["peak_memory_gb"] < 100


def test_xla_knows_the_options_that_make_a_gpu_repeatable(monkeypatch):
    assert not repeatable(True)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert repeatable(True) and not repeatable(False)
    assert jax.jit(lambda x: x + 1, compiler_options=repeatable(True))(1) == 2


def test_a_run_keeps_its_dtype_on_other_devices_but_predicts_in_theirs(tiny, unfinished):
    assert json.loads((unfinished / "config.json").read_text())["train"]["dtype"] == "float32"
    edit_config(unfinished, lambda stored: stored["train"].update(dtype="bfloat16"))
    given = dict(flag.removeprefix("--config.").split("=") for flag in tiny["fast"][1:])
    assert make_plan(Request.of("fast", given), Run.open(unfinished)).method.dtype == "bfloat16"
    assert resolved(unfinished).train.dtype == "bfloat16"
    assert resolved(unfinished, model__dtype="auto").train.dtype == "float32"
    assert chrf_jax.load(unfinished).backend.method.dtype == "float32"


@pytest.mark.parametrize(
    "backend, asked, size", [("cpu", None, 8), ("tpu", None, 32), ("tpu", 5, 5)]
)
def test_evaluation_has_a_batch_size_of_its_own(backend, asked, size, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    assert evaluation_batch_size(resolved("cub", train__eval_batch_size=asked)) == size


def test_evaluation_fetches_embeddings_only_if_asked(finished):
    model = chrf_jax.load(finished("fast"))
    records = splits.for_run(model.run.training_data, None).splits["test"]
    whole = list(model.backend.predict_records(records, embeddings=True))
    bare = list(model.backend.predict_records(records))
    assert [each.embedding.shape for each in bare] == [(8, 0), (4, 0)] and whole[0].embedding.size
    assert_allclose(*(np.vstack([p.paths for p in each]) for each in (whole, bare)), atol=1e-4)
