"""A trained model out of a run folder or an export, and into an export."""

from typing import NamedTuple

import jax
import safetensors.numpy
from etils import epath
from flax import traverse_util

from chrf_jax.base import files, tensors
from chrf_jax.base.errors import UserError
from chrf_jax.inference import devices
from chrf_jax.inference.predictor import Predictor
from chrf_jax.layers.sharding import replicated
from chrf_jax.methods import registry
from chrf_jax.methods.method import Method, Variables, shapes
from chrf_jax.runs import folder
from chrf_jax.runs.folder import WEIGHTS_FILE, Run
from chrf_jax.settings.run import Settings

EXPORTED_IF_THERE = (
    *(folder.CALIBRATION_FILE, folder.NOVELTY_FILE, folder.DUPLICATES_FILE),
    *(folder.RESULTS_FILE, folder.CLASSES_FILE, folder.METRICS_FILE),
)


class Trained(NamedTuple):
    predictor: Predictor
    variables: Variables
    step: int


def restore(run: Run) -> Trained:
    """Opens a run's latest checkpoint, or an export."""
    settings, mesh = Settings.of(run.settings.values() | run.own_copies()), devices.make_mesh()
    method = registry.build(settings.model, run.taxonomy.ancestors)
    if step := run.exported_step:
        variables = jax.device_put(_read_weights(run, method), replicated(mesh))
    else:
        from chrf_jax.runs import checkpoints  # Orbax is slow to import

        if not (step := checkpoints.latest_step(run.folder)):
            raise UserError(f"{run.folder} has no checkpoint yet. Let its training run for longer.")
        variables = checkpoints.restore(
            run.folder, step, "variables", shapes(method), replicated(mesh)
        )
    predictor = Predictor(settings, method, mesh)
    predictor.judge = predictor.judge._replace(calibration=run.calibration, novelty=run.novelty)
    return Trained(predictor, variables, step)


def export(run: Run, trained: Trained, output: epath.Path) -> None:
    weights = jax.device_get(_exported(trained.variables, trained.predictor.method))
    contents = {WEIGHTS_FILE: safetensors.numpy.save(weights)}
    needed = folder.TAXONOMY_FILE, folder.SEEN_FILE, *(f"{k}.py" for k in run.settings.own_code())
    optional = filter(run.has, EXPORTED_IF_THERE)
    contents |= {name: run.read(name) for name in (*needed, *optional)}
    output.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        files.write_bytes(output / name, content)
    # Written last, so that a half-written export does not open.
    Run(output).write(
        {},
        run.settings,
        provenance=run.provenance | {"exported_step": trained.step},
        request=run.records["request"],
        checksums={name: files.checksum(content) for name, content in contents.items()},
    )


def _exported(variables: Variables, method: Method) -> dict[str, jax.Array]:
    kept = {kind: parts for kind, parts in variables.items() if kind not in method.training_state}
    return traverse_util.flatten_dict(kept, sep="/")


def _read_weights(run: Run, method: Method) -> Variables:
    file = run.folder / WEIGHTS_FILE
    stored, wanted = tensors.read(file, run.read(WEIGHTS_FILE)), _exported(shapes(method), method)
    if {n: x.shape for n, x in stored.items()} != {n: x.shape for n, x in wanted.items()}:
        raise UserError(f"{file} does not fit the config.json and taxonomy.csv beside it.")
    return traverse_util.unflatten_dict(stored, sep="/")
