"""A trained model out of a run folder or an export, and into an export."""

import logging
from typing import NamedTuple

import jax
import safetensors.numpy
from etils import epath
from flax import traverse_util

from chrf_jax.backbones import weights
from chrf_jax.base import files
from chrf_jax.base.errors import UserError
from chrf_jax.inference import devices
from chrf_jax.inference.predictor import Predictor
from chrf_jax.methods.method import Variables
from chrf_jax.runs import checkpoints
from chrf_jax.runs import folder as runs
from chrf_jax.training import build
from chrf_jax.training.step import replicated

log = logging.getLogger(__name__)

WEIGHTS_FILE = "model.safetensors"
COPIED = (
    *("taxonomy.csv", "results.json", "metrics.jsonl"),
    *(runs.CALIBRATION_FILE, runs.FUSION_FILE, runs.SEEN_FILE),
)


class Trained(NamedTuple):
    predictor: Predictor
    variables: Variables
    step: int


def restore(run: runs.Run) -> Trained:
    """Opens a run's latest checkpoint, or an export."""
    step = run.exported_step or checkpoints.latest_step(run.folder)
    if not step:
        raise UserError(f"{run.folder} has no checkpoint yet. Let its training run for longer.")
    if run.fusion_source:
        log.warning("Running the code in %s.", run.folder / runs.FUSION_FILE)
    method, mesh = build.method(run.config, run.taxonomy, run.fusion_source), devices.make_mesh()
    predictor, shapes = Predictor(run.config, method, mesh), weights.shapes(method)
    predictor.calibration = run.calibration
    if run.exported_step:
        stored = _read_weights(run.folder / WEIGHTS_FILE, shapes)
        return Trained(predictor, jax.device_put(stored, replicated(mesh)), step)
    return Trained(
        predictor, checkpoints.restore(run.folder, step, "variables", shapes, mesh), step
    )


def export(run: runs.Run, folder: epath.Path) -> None:
    _, variables, step = restore(run)
    content = safetensors.numpy.save(jax.device_get(_exported(variables)))
    folder.mkdir(parents=True, exist_ok=True)
    files.write_bytes(folder / WEIGHTS_FILE, content)
    for name in COPIED:
        if (run.folder / name).exists():
            files.write_bytes(folder / name, (run.folder / name).read_bytes())
    # Written last, so that a half-written export does not open.
    runs.Run(folder).write_config(run.config, run.provenance | {"exported_step": step})


def _exported(variables: Variables) -> dict[str, jax.Array]:
    """Only training reads the banks."""
    kept = {kind: parts for kind, parts in variables.items() if kind != "center_bank"}
    return traverse_util.flatten_dict(kept, sep="/")


def _read_weights(file: epath.Path, shapes: Variables) -> Variables:
    stored = weights.read(str(file))
    found, wanted = ({n: x.shape for n, x in each.items()} for each in (stored, _exported(shapes)))
    if found != wanted:
        raise UserError(f"{file} does not fit the config.json and taxonomy.csv beside it.")
    return traverse_util.unflatten_dict(stored, sep="/")
