"""Reads a model's variables from a run's latest checkpoint, or from an export."""

import logging

import jax
from flax import traverse_util

from chrf_jax.inference import devices
from chrf_jax.inference.jax_backend import JaxBackend
from chrf_jax.layers.sharding import replicated
from chrf_jax.methods import registry
from chrf_jax.methods.method import Method, Variables, shapes
from chrf_jax.runs.layout import WEIGHTS_FILE
from chrf_jax.runs.run import Run
from chrf_jax.settings.keys import Values
from chrf_jax.settings.run import Settings
from chrf_jax.utils import files, tensors
from chrf_jax.utils.errors import UserError
from chrf_jax.utils.taxonomy import Taxonomy

log = logging.getLogger(__name__)


def restore(run: Run) -> JaxBackend:
    settings = Settings.of(run.settings.values() | run.own_copies())
    method = registry.build(settings.model, run.taxonomy.ancestors)
    if settings.model.dtype == "auto" and settings.train.dtype == "bfloat16":
        method = method.clone(dtype=devices.fastest_dtype(method, settings.train.caches_trunk))
    on_every_device = replicated(devices.make_mesh())
    if run.exported_step:
        step = run.exported_step
        variables = jax.device_put(_read_export(run, method), on_every_device)
    else:
        from chrf_jax.runs import checkpoints  # Orbax is slow to import

        step = checkpoints.latest_step(run.folder)
        if not step:
            raise UserError(f"{run.folder} has no checkpoint yet. Let its training run for longer.")
        like = shapes(method)
        variables = checkpoints.restore(run.folder, step, "variables", like, on_every_device)
    if step < settings.total_steps:
        log.warning("Its training has stopped at step %d of %d.", step, settings.total_steps)
    return JaxBackend(settings, method, variables, step, prototypes=run.prototypes)


def exported_variables(variables: Variables, method: Method) -> dict[str, jax.Array]:
    kept = {kind: parts for kind, parts in variables.items() if kind not in method.training_state}
    return traverse_util.flatten_dict(kept, sep="/")


def architecture_checksum(settings: Values, taxonomy: Taxonomy) -> str:
    """While an export's is as it was, its weights fit, and tracing their shapes can be spared."""
    model = sorted(item for item in settings.items() if item[0].startswith("model."))
    return files.checksum(repr((model, taxonomy.class_counts)).encode())


def _read_export(run: Run, method: Method) -> Variables:
    file = run.folder / WEIGHTS_FILE
    stored = tensors.read(file, run.read(WEIGHTS_FILE))
    architecture = architecture_checksum(run.settings.values(), run.taxonomy)
    if run.provenance.get("exported_model") != architecture:
        wanted = exported_variables(shapes(method), method)
        if {n: x.shape for n, x in stored.items()} != {n: x.shape for n, x in wanted.items()}:
            raise UserError(f"{file} does not fit the config.json and taxonomy.csv beside it.")
    return traverse_util.unflatten_dict(stored, sep="/")
