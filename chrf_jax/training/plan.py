"""All that is decided about a run before it computes."""

import dataclasses
import logging
from typing import Any

import jax

from chrf_jax.backbones import weights
from chrf_jax.data import leaks, splits
from chrf_jax.data.dataset import Dataset, Record
from chrf_jax.data.pipeline import preparation
from chrf_jax.data.signatures import Thumbnails
from chrf_jax.inference import devices
from chrf_jax.inference.trunk_cache import TrunkCache
from chrf_jax.layers.sharding import replicated
from chrf_jax.methods import registry
from chrf_jax.methods.method import Method, Variables
from chrf_jax.runs import checkpoints
from chrf_jax.runs.run import Run
from chrf_jax.settings.parts import Phase
from chrf_jax.settings.run import Settings
from chrf_jax.training import memory, preflight, provenance, resuming
from chrf_jax.training.request import Request
from chrf_jax.utils import own_code

log = logging.getLogger(__name__)

HIGH_RATE_FOR_ADAMW = 0.01


@dataclasses.dataclass(frozen=True)
class Plan:
    run: Run
    request: Request
    settings: Settings
    provenance: dict[str, Any]

    found: Dataset  # with only the splits and groups that it brings
    clusters: dict[str, str] | None  # of near-duplicates, once they have been looked for
    dataset: Dataset
    thumbnails: Thumbnails

    method: Method
    step: int  # of the checkpoint to go on from; 0 for a new run
    pretrained: Variables  # empty when resuming, and for a random start
    cache: TrunkCache | None = None  # if looking for near-duplicates has filled it

    @property
    def validation(self) -> list[Record]:
        return self.dataset.splits.get("val", [])

    @property
    def has_photos(self) -> bool:
        return any(self.dataset.splits.values())

    @property
    def is_published(self) -> bool:
        return leaks.is_published(self.settings.data.name, self.found)

    @property
    def reports_out_of_fold(self) -> bool:
        return self.settings.data.learns_from_all and self.settings.train.report_split == "test"

    def records(self, phase: Phase) -> list[Record]:
        """The photos that a phase learns from."""
        return self.dataset.splits["train"] + (self.validation if phase.with_validation else [])

    def held_out(self, split: str) -> list[Record]:
        """The photos of `val` or `test` that may be measured on. A benchmark keeps them all."""
        if self.is_published:
            return self.dataset.splits.get(split, [])
        return leaks.independent(self.dataset, split)


def make_plan(
    request: Request, run: Run, read: preflight.ReadData = splits.found_for_training
) -> Plan:
    asked, begun, found, clusters, dataset, settings = preflight.check(
        request, run, jax.device_count(), read
    )
    origin = provenance.of_run(asked, settings, dataset)
    step = 0
    if begun:
        is_soon_redone = settings.train.fit == "ridge"
        on_every_device = replicated(devices.make_mesh())
        step = checkpoints.sound_step(run.folder, on_every_device, needed=not is_soon_redone)
        settings = resuming.on_stored_schedule(run, settings, step)
        resuming.remark_on_kept_settings(settings, request, found, dataset)
        origin = resuming.provenance_of(run, origin, finished=step >= settings.total_steps)
        asked = dataclasses.replace(asked, chosen=frozenset(run.config.chosen))
    splits.log_remarks(found, dataset, settings.data)

    pretrained: Variables = {}
    if not step:
        settings, pretrained = _with_pretrained(settings)
    method = _build_method(settings, dataset)
    _remark_on_settings(asked, settings)
    memory.check(method)
    origin.setdefault("devices", devices.describe() | {"dtype": method.dtype})
    return Plan(
        run=run,
        request=asked,
        settings=settings,
        provenance=origin,
        found=found,
        clusters=clusters,
        dataset=dataset,
        thumbnails=Thumbnails(preparation(settings.images, train=False)),
        method=method,
        step=step,
        pretrained=pretrained,
    )


def _with_pretrained(settings: Settings) -> tuple[Settings, Variables]:
    """Fetches the weights, and notes in the settings how they expect photos to be normalised."""
    if not settings.model.pretrained:
        log.info("There are no pretrained weights, so the whole network learns from scratch.")
        return settings, {}
    backbone = registry.find_backbone(settings.model.backbone, settings.model.configs)
    backbone, pretrained = weights.load_pretrained(backbone, settings.model.pretrained)
    model = dataclasses.replace(
        settings.model, pixel_mean=backbone.mean, pixel_deviation=backbone.deviation
    )
    return dataclasses.replace(settings, model=model), pretrained


def _build_method(settings: Settings, dataset: Dataset) -> Method:
    method = registry.build(settings.model, dataset.taxonomy.ancestors, settings.train.remat)
    dtype = settings.train.dtype
    if dtype not in (method.dtype, devices.fastest_dtype(method, settings.train.caches_trunk)):
        log.warning("It trains in %s, as the run began, not %s.", dtype, method.dtype)
    return method.clone(dtype=dtype)


def _remark_on_settings(asked: Request, settings: Settings) -> None:
    model = settings.model
    if model.backbone != asked.values["model.backbone"] and not own_code.is_own(model.backbone):
        log.warning("The weights %s make the backbone %s.", model.pretrained, model.backbone)
    rate = max(phase.peak_rate for phase in settings.phases)
    if settings.train.optimizer == "adamw" and rate > HIGH_RATE_FOR_ADAMW:
        log.warning("A rate of %g suits SGD. For AdamW, try --config.train.rate=0.001.", rate)
