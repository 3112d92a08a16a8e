"""From a request to settings in which nothing is left open."""

import dataclasses
import math
from typing import Any

from chrf_jax import backbones
from chrf_jax.data import leaks, prompts, ranges
from chrf_jax.data.dataset import Dataset
from chrf_jax.inference import devices
from chrf_jax.methods import registry
from chrf_jax.methods.chrf import closed_form
from chrf_jax.settings import run, schema
from chrf_jax.settings.keys import Values, under
from chrf_jax.settings.parts import Phase
from chrf_jax.settings.run import Settings
from chrf_jax.training.request import Request
from chrf_jax.utils import own_code
from chrf_jax.utils.errors import UserError, some

WARMUP_EPOCHS = 5
VALIDATION_PHOTOS = 1000  # are enough, where they are between a twentieth and a fifth
# How the `train` keys end that a fit in closed form has no use for.
ONLY_FOR_STEPS = (
    *(".epochs", ".steps", ".min_steps", ".warmup_epochs"),
    *(".rate", ".scale_rate", ".reference_batch_size", ".milestones", ".schedule", "_factor"),
    *(".optimizer", ".weight_decay", "momentum"),
)
TO_TAKE_STEPS = "To train by steps, add --config.train.fit=steps"


def resolve(
    request: Request,
    ancestors: tuple[tuple[int, ...], ...],
    train_examples: int,
    val_examples: int = 0,
) -> Settings:
    """Leaves nothing open. `val_examples` counts the validation photos that a phase may use."""
    values = request.with_absolute_paths() | _backbone(request)
    kind = registry.find(values["model.method"])
    derived = schema.read(kind.switches, under("model", values)).derived(len(ancestors))
    values |= {f"model.{key}": value for key, value in derived.items()}
    values["data.validation_share"] = values["data.validation_share"] or 0.0
    if values["train.validate_every_epochs"] is None:
        values["train.validate_every_epochs"] = int(values["data.validation_share"] > 0)
    phases = tuple(
        _scheduled(values, name, train_examples, val_examples) for name in run.phase_names(values)
    )
    values["model.use_names"] = request.uses_names
    values["data.keep_classes_without_photos"] = request.data.keep_classes_without_photos
    method = registry.build(Settings.of(values).model, ancestors)

    is_frozen = all(phase.freeze_trunk for phase in phases)
    caches_trunk = is_frozen and method.trunk_stages == len(method.backbone.strides)
    if values["model.dtype"] != "auto":
        values["train.dtype"] = method.dtype
    elif not values.get("train.dtype"):
        values["train.dtype"] = devices.fastest_dtype(method, caches_trunk)
    values["data.closer_look"] = values["data.closer_look"] and caches_trunk
    if caches_trunk:  # so a photo is not changed at random
        values |= {f"model.{key}": value for key, value in kind.when_cached.items()}
        values |= {"train.caches_trunk": True, "data.flip": False}
        values |= {"data.brightness": 0.0, "data.saturation": 0.0}
        values["data.train_resize_ratio"] = values["data.test_resize_ratio"]

    if values["train.fit"] == "ridge":
        if not caches_trunk or not closed_form.has_only_classifiers_to_learn(method):
            raise UserError(
                "train.fit=ridge needs a pretrained backbone that stays frozen, and CHRF's own "
                f"heads with clustered regions, as in --config=fast.\n{TO_TAKE_STEPS}"
            )
        values |= closed_form.SETTINGS
        # The fit counts as one step, at the end of the last phase.
        phases = tuple(dataclasses.replace(p, total_steps=int(p is phases[-1])) for p in phases)
    return dataclasses.replace(Settings.of(values), phases=phases)


def for_dataset(request: Request, dataset: Dataset) -> Settings:
    sizes = (len(dataset.splits.get(split, ())) for split in ("train", "val"))
    settings = resolve(request, dataset.taxonomy.ancestors, *sizes)
    if settings.model.use_names:
        prompts.check(settings.data.prompt, dataset.taxonomy.levels)
    if not settings.images.shared_range:
        return settings
    shared = ranges.shared_by(record.ends for record in dataset.splits.get("train", ()))
    images = dataclasses.replace(settings.images, pixel_range=shared)
    return dataclasses.replace(settings, images=images)


def holding_out(request: Request, found: Dataset) -> Request:
    """Decides `data.validation_share`, if it is open.

    Probabilities and novelty need photos that the model has not learnt from. A benchmark has none
    to spare, since the papers train on all its training photos.
    """
    values = request.values
    if values["data.validation_share"] is not None:
        return request
    brings_its_own = found.splits.get("val") and found.splits.get("test")
    is_benchmark = found.origin != "drawn" and leaks.is_published(values["data.name"], found)
    learns_all = not values["data.test_share"] and values["train.report_split"] == "test"
    has_enough = brings_its_own or is_benchmark or learns_all
    share = 0.0 if has_enough else validation_share(len(found.splits.get("train", ())))
    return dataclasses.replace(request, values=values | {"data.validation_share": share})


def validation_share(photos: int) -> float:
    return round(min(max(VALIDATION_PHOTOS / max(photos, 1), 0.05), 0.2), 2)


def check_closed_form(request: Request) -> None:
    """Refuses a setting that the fit would ignore."""
    keys = request.overridden if request.repeated_run else request.chosen
    unused = [key for key in keys if key.startswith("train.") and key.endswith(ONLY_FOR_STEPS)]
    unused += keys.intersection(closed_form.ONLY_FOR_STEPS)
    if unused:
        raise UserError(
            f"This recipe is fitted in closed form, so it has no use for {some(sorted(unused))}.\n"
            f"Leave that out. {TO_TAKE_STEPS}"
        )


def asked_phase(values: Values, name: str) -> Phase:
    def first(*parents: str) -> dict[str, Any]:
        layers = (under(parent, values) for parent in reversed(parents))
        return {key: value for layer in layers for key, value in layer.items() if value is not None}

    usual_batch = schema.read(Phase, first(f"{name}.defaults")).batch_size
    asked = first(name, "train", f"{name}.defaults")
    return schema.read(Phase, {"reference_batch_size": usual_batch} | asked)


def _backbone(request: Request) -> dict[str, Any]:
    """Weights that we know choose their backbone, and a backbone its weights."""
    name, weights = request.values["model.backbone"], request.values["model.pretrained"]
    if "model.backbone" not in request.overridden and not own_code.is_own(name):
        for other, backbone in backbones.BACKBONES.items():
            if weights in backbones.published_weights(other, backbone):
                name = other
    configs = request.configs if name == request.values["model.backbone"] else ""
    backbone = registry.find_backbone(name, configs)
    if weights == "auto":
        weights = next(iter(backbones.published_weights(name, backbone)), "")
    size = request.values["data.image_size"]
    is_open = "data.image_size" not in request.chosen and request.values["train.fit"] == "ridge"
    size = backbone.fitting_size(backbone.own_size if is_open and backbone.own_size else size)
    if size < backbone.stride():
        raise UserError(f"data.image_size must be {backbone.stride()} or more for this backbone.")
    chosen = {} if name == request.values["model.backbone"] else {"model.backbone": name}
    return chosen | {
        "model.pretrained": weights.replace("{backbone}", name),
        "model.configs": configs,
        "data.image_size": size,
    }


def _scheduled(values: Values, name: str, train_examples: int, val_examples: int) -> Phase:
    phase = asked_phase(values, name)
    spare = val_examples > 0 and values["train.report_split"] != "val"
    examples = max(train_examples + val_examples * (phase.with_validation and spare), 1)
    epochs, epoch = phase.epochs, examples / phase.batch_size
    if values[f"{name}.epochs"] is None and values["train.epochs"] is None:
        epochs = max(epochs, math.ceil(phase.min_steps * phase.batch_size / examples))
    full = math.ceil(epochs * examples / phase.batch_size)
    growth = (
        phase.batch_size / (phase.reference_batch_size or 1) if values["train.scale_rate"] else 1
    )
    warmup = phase.warmup_epochs
    if warmup is None:
        warmup = min(WARMUP_EPOCHS, epochs / 10) if growth > 1 else 0
    return dataclasses.replace(
        phase,
        epochs=epochs,
        with_validation=phase.with_validation and spare,
        freeze_trunk=phase.freeze_trunk and bool(values["model.pretrained"]),  # a random one learns
        total_steps=min(full, phase.steps or full),
        schedule_steps=full,
        peak_rate=phase.rate * growth,
        warmup_steps=round(warmup * epoch),
        milestone_steps=tuple(round(share * full) for share in phase.milestones),
        step_factor=phase.epoch_factor ** (1 / epoch),
    )
