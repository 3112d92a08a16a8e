"""Checks the settings, derives what follows from them, and tells two recipes apart."""

import copy
import logging
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from ml_collections import ConfigDict

from chrf_jax.base import files
from chrf_jax.base.errors import UserError
from chrf_jax.config import METHOD_KEYS, PHASE_KEYS, flatten

log = logging.getLogger(__name__)

# σ by the number of levels, as the authors set it for Cars, Aircraft and Butterfly-200.
ORTHOGONAL_WEIGHTS = {1: (0.1,), 2: (1e-7, 0.1), 3: (0.01, 0.1, 0.4), 4: (1e-7, 0.01, 0.8, 0.8)}
WARMUP_EPOCHS = 5
DINOV2_PATCH = 14

# Settings that do not change what a run computes.
INCIDENTAL = {
    "name",
    "preset",
    "data.root",
    "data.threads",
    "train.remat",
    "train.validate_every_epochs",
    "train.log_every_steps",
    "train.checkpoint_every_steps",
    "train.checkpoint_every_minutes",
}

CHOICES = {
    "resize": ("square", "shorter_side"),
    "dtype": ("auto", "float32", "bfloat16"),
    "decode": ("independent", "tree"),
    "router_pooling": ("average", "max"),
    "leaf_pooling": ("average", "max"),
    "report_split": ("test", "val"),
}

# What the numbers under these keys must be. All others must be 0 or more.
RANGES: list[tuple[str, Callable[[Any], bool], str]] = [
    (
        "batch_size reference_batch_size epochs steps image_size threads log_every_steps regions "
        "finest_regions logit_scale_classes height width leaf_expansion aspp_rates reduction",
        lambda n: isinstance(n, int) and n >= 1,
        "whole and 1 or more",
    ),
    ("edge_depths seed", lambda n: isinstance(n, int) and 0 <= n < 2**31, "whole, from 0 to 2³¹"),
    ("train_resize_ratio test_resize_ratio", lambda n: 1 <= n < math.inf, "1 or more"),
    (
        "test_share validation_share momentum label_smoothing",
        lambda n: 0 <= n < 1,
        "from 0 to below 1",
    ),
    ("milestones brightness saturation", lambda n: 0 <= n <= 1, "from 0 to 1"),
]


def check(config: ConfigDict) -> None:
    method = config.model.method
    if method not in METHOD_KEYS or METHOD_KEYS[method].keys() - set(config.model):
        raise UserError("model.method cannot be set. Choose a preset, such as cub or acnet_cub.")
    if method == "acnet" and len(config.model.edge_depths) != 2:
        raise UserError("model.edge_depths takes two numbers, for left and right edges, as in 2,1.")
    for key, value in flatten(config).items():
        name = key.rpartition(".")[2]
        if name in CHOICES and value not in CHOICES[name]:
            raise UserError(f"{key} is '{value}', but must be one of {', '.join(CHOICES[name])}.")
        fits, wanted = next(
            ((fits, wanted) for names, fits, wanted in RANGES if name in names.split()),
            (lambda n: 0 <= n < math.inf, "0 or more"),
        )
        numbers = value if isinstance(value, tuple) else (value,)
        if not all(fits(number) for number in numbers if isinstance(number, int | float)):
            raise UserError(f"{key} is {value}, but must be {wanted}.")


def phase_names(config: ConfigDict) -> list[str]:
    return [key for key in config.train if key.startswith("phase")]


def resolve(
    config: ConfigDict, levels: int, train_examples: int, val_examples: int = 0
) -> ConfigDict:
    """A copy with nothing left open: each phase has all its keys, and its schedule in steps.

    `val_examples` counts the validation photos that a phase may train on.
    """
    settings = config.to_dict()
    data, model, train = settings["data"], settings["model"], settings["train"]
    for key in "root", "taxonomy":
        if data[key] and (key == "root" or files.absolute(data[key]).is_file()):
            data[key] = str(files.absolute(data[key]))
    _resolve_backbone(model, data)
    if model["method"] == "chrf":
        _resolve_levels(model, levels)
    if train["validate_every_epochs"] is None:
        train["validate_every_epochs"] = int(data["validation_share"] > 0)
    for name in phase_names(config):
        phase = phase_settings(config, name)
        phase["with_validation"] &= val_examples > 0 and train["report_split"] != "val"
        examples = train_examples + val_examples * phase["with_validation"]
        if config.train[name].epochs is None and config.train.epochs is None:
            least = math.ceil(phase["min_steps"] * phase["batch_size"] / examples)
            phase["epochs"] = max(phase["epochs"], least)
        train[name] = phase | _schedule(phase, train["scale_rate"], examples)
    settings["train"] = {key: value for key, value in train.items() if key not in PHASE_KEYS}
    resolved = ConfigDict(settings)
    if caches_trunk(resolved):  # so each photo has just one look
        resolved.data.update(flip=False, brightness=0.0, saturation=0.0)
        resolved.data.train_resize_ratio = data["test_resize_ratio"]
        resolved.model.update(train_views=False, test_views=False)
    return resolved


def caches_trunk(resolved: ConfigDict) -> bool:
    """Whether no part of the backbone ever learns, so that its output is worth keeping."""
    frozen = all(resolved.train[name].freeze_trunk for name in phase_names(resolved))
    return frozen and resolved.model.get("branch_stages") == 0


def phase_settings(config: ConfigDict, name: str) -> dict[str, Any]:
    own = config.train[name]
    defaults = {key: value for key, (_, value) in PHASE_KEYS.items()} | own.defaults.to_dict()
    defaults["reference_batch_size"] = defaults["batch_size"]
    phase = {
        key: next((given for given in (own[key], config.train[key]) if given is not None), default)
        for key, default in defaults.items()
    }
    phase["freeze_trunk"] &= bool(config.model.pretrained)  # a random trunk must learn
    return phase


def _resolve_backbone(model: dict[str, Any], data: dict[str, Any]) -> None:
    named = re.fullmatch(r"facebook/(dinov2-(base|large|giant))", model["pretrained"])
    if named and model["backbone"] == "dinov2-small":
        model["backbone"] = named[1]
    dinov2 = model["backbone"].startswith("dinov2")
    if model["pretrained"] == "auto":
        model["pretrained"] = "facebook/{backbone}" if dinov2 else "timm/{backbone}.tv_in1k"
    model["pretrained"] = model["pretrained"].replace("{backbone}", model["backbone"])
    if dinov2:
        data["image_size"] = DINOV2_PATCH * round(data["image_size"] / DINOV2_PATCH)


def _resolve_levels(model: dict[str, Any], levels: int) -> None:
    weights = ORTHOGONAL_WEIGHTS[min(levels, 4)]
    derived = {
        "regions": tuple(
            max(model["finest_regions"] >> finer, 2) for finer in reversed(range(levels))
        ),
        "orthogonal_weights": weights[:1] * (levels - len(weights)) + weights,
    }
    for key, values in derived.items():
        model[key] = model[key] or values
        if len(model[key]) != levels:
            raise UserError(
                f"model.{key} has {len(model[key])} values, but the taxonomy has {levels} levels."
            )


def _schedule(phase: Mapping[str, Any], scale_rate: bool, examples: int) -> dict[str, Any]:
    epoch = examples / phase["batch_size"]
    full = math.ceil(phase["epochs"] * examples / phase["batch_size"])
    growth = phase["batch_size"] / phase["reference_batch_size"] if scale_rate else 1
    warmup = phase["warmup_epochs"]
    if warmup is None:
        warmup = min(WARMUP_EPOCHS, phase["epochs"] / 10) if growth > 1 else 0
    return {
        "total_steps": min(full, phase["steps"] or full),
        "peak_rate": phase["rate"] * growth,
        "warmup_steps": round(warmup * epoch),
        "milestone_steps": tuple(round(share * full) for share in phase["milestones"]),
        "step_factor": phase["epoch_factor"] ** (1 / epoch),
    }


# What `_schedule` adds to a phase.
DERIVED = {"total_steps", "peak_rate", "warmup_steps", "milestone_steps", "step_factor"}


def essentials(resolved: ConfigDict) -> dict[str, Any]:
    """The settings that decide a run's result, by dotted key."""
    unused = set() if resolved.train.scale_rate else {"reference_batch_size"}
    return {
        key: value
        for key, value in flatten(resolved).items()
        if key not in INCIDENTAL and key.rpartition(".")[2] not in DERIVED | unused
    }


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    """Describes the change under each key that has one."""
    return {
        key: f"{key}: {old.get(key)!r} → {new.get(key)!r}"
        for key in sorted(old.keys() | new.keys())
        if old.get(key) != new.get(key)
    }


def resume(stored: ConfigDict, asked: ConfigDict, step: int) -> ConfigDict:
    """The recipe to go on with: as asked, if only its length differs, on the stored schedule."""
    changes = [
        change
        for key, change in differences(essentials(stored), essentials(asked)).items()
        if not key.endswith((".epochs", ".steps", "data.taxonomy"))
    ]
    if changes:
        raise UserError(f"it was started with other settings ({'; '.join(changes)})")
    resumed = copy.deepcopy(asked)
    start = 0
    for name in phase_names(asked):
        old, new = stored.train[name], resumed.train[name]
        done = min(max(step - start, 0), old.total_steps)
        if new.epochs < old.epochs:
            raise UserError(f"its {name} has {old.epochs} epochs, and cannot have {new.epochs}")
        if new.total_steps < done:
            raise UserError(f"it is at step {step}, too far to shorten {name} so")
        if step > start + old.total_steps and new.total_steps != old.total_steps:
            log.warning("%s is over, so it keeps its length.", name)
            resumed.train[name] = new = old
        new.update({key: old[key] for key in DERIVED - {"total_steps"}})
        start += old.total_steps
    return resumed
