"""Everything that can be checked and decided before a run compiles."""

import dataclasses
import importlib.metadata
import itertools
import logging
import platform
from typing import Any

from ml_collections import ConfigDict

from chrf_jax import recipe
from chrf_jax.backbones import weights
from chrf_jax.base import files
from chrf_jax.base.errors import UserError
from chrf_jax.config import preset
from chrf_jax.data import sources, splits
from chrf_jax.data.dataset import Dataset, Record
from chrf_jax.evaluation import published
from chrf_jax.inference import devices
from chrf_jax.methods.method import Method, Variables
from chrf_jax.runs import checkpoints
from chrf_jax.runs import folder as runs
from chrf_jax.runs.folder import Run
from chrf_jax.settings import schema
from chrf_jax.settings.data import DataSettings
from chrf_jax.training import build, memory
from chrf_jax.training.optimizer import Phase

log = logging.getLogger(__name__)

PACKAGES = "chrf-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "pillow"


@dataclasses.dataclass(frozen=True)
class Plan:
    run: Run
    config: ConfigDict  # resolved
    dataset: Dataset
    method: Method
    step: int  # of the checkpoint to go on from; 0 for a new run
    pretrained: Variables  # empty when resuming, and for a random start
    fusion_source: str
    provenance: dict[str, Any]

    @property
    def total_steps(self) -> int:
        return sum(phase.steps for phase in build.phases(self.config))

    @property
    def validation(self) -> list[Record]:
        return self.dataset.splits.get("val", [])

    @property
    def calibration_step(self) -> int:
        """The last step at which the validation photos are still unseen."""
        unseen = itertools.takewhile(lambda p: not p.with_validation, build.phases(self.config))
        return sum(phase.steps for phase in unseen)

    def records(self, phase: Phase) -> list[Record]:
        return self.dataset.splits["train"] + (self.validation if phase.with_validation else [])

    def write(self) -> None:
        """Also removes what training will outdate."""
        (self.run.folder / "results.json").unlink(missing_ok=True)
        if self.step < self.calibration_step or not self.step:
            (self.run.folder / runs.CALIBRATION_FILE).unlink(missing_ok=True)
        self.run.write_config(self.config, self.provenance)
        self.run.write_data(self.dataset)
        if self.fusion_source:
            files.write_text(self.run.folder / runs.FUSION_FILE, self.fusion_source)


def make_plan(asked: ConfigDict, run: Run) -> Plan:
    recipe.check(asked)
    for phase in recipe.phase_names(asked):
        devices.check_batch_size(recipe.phase_settings(asked, phase)["batch_size"])
    run.check_ownership()
    needed = ["train", asked.train.report_split]
    if asked.train.validate_every_epochs and not asked.data.validation_share:
        needed.append("val")
    dataset = splits.for_training(schema.read(DataSettings, asked.data.to_dict()), needed)
    sizes = (len(dataset.splits.get(split, ())) for split in ("train", "val"))
    config = recipe.resolve(asked, len(dataset.taxonomy.levels), *sizes)
    fusion_source = build.read_fusion_source(config)
    method = build.method(config, dataset.taxonomy, fusion_source)
    memory.check(config, method)
    provenance = _provenance(config, dataset, method)

    pretrained = {}
    if step := checkpoints.latest_step(run.folder):
        try:
            config = recipe.resume(run.config, config, step)
            _check_unchanged(run, provenance, dataset, fusion_source)
        except UserError as error:
            raise UserError(
                f"Cannot resume {run.folder}: {error}.\nUndo that, or choose another --workdir."
            ) from None
        provenance = run.provenance | {"recipe_changes": provenance["recipe_changes"]}
    elif (run.folder / "results.json").exists():
        raise UserError(
            f"{run.folder} has results but no checkpoint. Delete it, or choose another --workdir."
        )
    elif source := config.model.pretrained:
        pretrained = weights.convert(weights.read(source), method.backbone, source)
    else:
        log.info("model.pretrained is empty, so the whole network learns from a random start.")
    return Plan(run, config, dataset, method, step, pretrained, fusion_source, provenance)


def _provenance(config: ConfigDict, dataset: Dataset, method: Method) -> dict[str, Any]:
    changes = {}
    if row := published.row_for(config.preset):
        levels = len(dataset.taxonomy.levels)
        paper = recipe.essentials(recipe.resolve(preset(row), levels, train_examples=1))
        changes = recipe.differences(paper | {"seed": config.seed}, recipe.essentials(config))
    return {
        "versions": {"python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in PACKAGES},
        "devices": devices.describe() | {"dtype": method.dtype},
        "source_fingerprint": runs.source_fingerprint(),
        "data_fingerprint": dataset.fingerprint(),
        "data_note": sources.shortfall(config.data.name, dataset),
        "recipe_changes": list(changes.values()),
    }


def _check_unchanged(run: Run, now: dict[str, Any], dataset: Dataset, fusion_source: str) -> None:
    if run.taxonomy != dataset.taxonomy:
        raise UserError("the classes are no longer those of its taxonomy.csv")
    if run.provenance["data_fingerprint"] != now["data_fingerprint"]:
        raise UserError("the photos or their labels have changed")
    sources_then = run.provenance["source_fingerprint"], run.fusion_source
    if sources_then != (now["source_fingerprint"], fusion_source):
        log.warning("The source code has changed since this run began.")
