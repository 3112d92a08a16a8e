"""The settings, their defaults, and how presets and flags change them.

A config file defines `get_config(variant)`, and starts from `base()` or from `preset(name)`.
"""

import ast
import dataclasses
import difflib
import inspect
import pathlib
import runpy
import tempfile
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from chrf_jax.base import files
from chrf_jax.base.errors import UserError, some
from chrf_jax.settings.data import DataSettings

_PACKAGE = pathlib.Path(__file__).parent
# The wheel holds the presets inside the package, and a checkout beside it.
PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

# What can differ between phases: each key's type, and its value where nothing sets it.
PHASE_KEYS: dict[str, tuple[type, Any]] = {
    "batch_size": (int, 8),
    "epochs": (int, 80),
    "steps": (int, None),
    "min_steps": (int, 0),
    "rate": (float, 1e-3),
    "weight_decay": (float, 0.0),
    "milestones": (tuple, ()),
    "milestone_factor": (float, 0.1),
    "epoch_factor": (float, 1.0),
    "warmup_epochs": (float, None),
    "reference_batch_size": (int, None),
    "freeze_trunk": (bool, True),
    "with_validation": (bool, False),
}

METHOD_KEYS: dict[str, dict[str, Any]] = {
    "chrf": {
        "branch_stages": 2,
        "dilate": True,
        "rfm": True,
        "cluster_regions": False,
        "regions": (),
        "finest_regions": 32,
        "fusion": "orthogonal",
        "fusion_weight": 0.4,
        "center_bank": True,
        "bank_rate": 0.05,
        "orthogonal_weights": (),
        "regularize_coarsest": True,
        "logit_scale": 100.0,
        "logit_scale_classes": 1,
        "token_weight": 1.0,
        "label_smoothing": 0.0,
        "train_views": True,
        "test_views": True,
    },
    "acnet": {
        "height": 3,
        "width": 512,
        "leaf_expansion": 16,
        "edge_depths": (2, 1),
        "pool_below_root": bool,
        "aspp_rates": (1, 6, 12, 18),
        "relu": True,
        "attention": True,
        "context": True,
        "reduction": 16,
        "router_pooling": "average",
        "router_scale": 1.0,
        "leaf_pooling": "average",
        "leaf_norm": False,
        "logit_scale": 1.0,
    },
}


def base(method: str = "chrf", phases: tuple[Mapping[str, Any], ...] = ({},)) -> ConfigDict:
    """Every setting, locked against typos. docs/settings.md explains them.

    A phase takes each of `PHASE_KEYS` from `train.phaseN`, else from `train`, else from its
    entry in `phases`. So one `train` key can change all phases of a recipe.
    """

    def unset_phase() -> dict[str, Any]:
        return {key: placeholder(kind) for key, (kind, _) in PHASE_KEYS.items()}

    config = ConfigDict(
        {
            "name": "",
            "preset": "",
            "seed": 0,
            "data": {
                **dataclasses.asdict(DataSettings()),
                "image_size": 448,
                "resize": "square",
                "train_resize_ratio": 512 / 448,
                "test_resize_ratio": 1.0,
                "flip": True,
                "brightness": 0.126,
                "saturation": 0.5,
                "threads": 8,
            },
            "model": {
                "method": method,
                "backbone": "resnet50",
                "pretrained": "auto",
                "dtype": "auto",
                "decode": "independent",
                **{k: placeholder(v) if v is bool else v for k, v in METHOD_KEYS[method].items()},
            },
            "train": {
                **unset_phase(),
                **{
                    f"phase{number}": {**unset_phase(), "defaults": dict(defaults)}
                    for number, defaults in enumerate(phases, 1)
                },
                "momentum": 0.9,
                "rate_in_momentum": False,
                "backbone_rate_factor": 1.0,
                "scale_rate": False,
                "remat": False,
                "report_split": "test",
                "validate_every_epochs": placeholder(int),
                "log_every_steps": 10,
                "checkpoint_every_steps": 0,
                "checkpoint_every_minutes": 10.0,
            },
        }
    )
    return config.lock()


def vary(config: ConfigDict, variant: str, variants: Mapping[str, Mapping[str, Any]]) -> ConfigDict:
    """Applies one of `variants`, each a mapping from dotted keys to values; "" is none."""
    if variant and variant not in variants:
        raise UserError(f"There is no variant '{variant}'. Choose from {some(variants, 30)}.")
    config.update_from_flattened_dict(variants[variant] if variant else {})
    return config


def chrf_variants() -> dict[str, dict[str, Any]]:
    """The ladder of CHRF's Tables 1 and 2, and the sweep of its Figure 6."""
    rf = {"model.fusion": "none", "model.center_bank": False}
    baseline = rf | {"model.rfm": False}
    return {
        "baseline": baseline,
        "baseline++": baseline | {"train.freeze_trunk": False},
        "rf": rf,
        **{f"lambda{weight}": {"model.fusion_weight": weight} for weight in (0.0, 0.2, 0.6, 0.8)},
    }


def preset(spec: str) -> ConfigDict:
    """Loads `NAME` or `FILE.py`, with an optional `:VARIANT`."""
    source, colon, variant = spec.rpartition(":")
    if not colon or "/" in variant or variant.endswith(".py"):
        source, variant = spec, ""
    shipped = {file.stem: file for file in PRESETS.glob("*.py")}
    file = files.absolute(shipped.get(source, source))
    if not file.is_file():
        raise UserError(
            f"The config '{source}' is neither a file nor a preset ({some(sorted(shipped), 30)})."
        )
    try:
        with tempfile.TemporaryDirectory() as scratch:
            local = file.copy(f"{scratch}/{file.name}") if files.is_remote(file) else file
            get_config = runpy.run_path(str(local))["get_config"]
        if variant and not inspect.signature(get_config).parameters:
            raise UserError(f"{file} has no variants: its get_config takes no argument.")
        config = get_config(variant) if variant else get_config()
        config.name = f"{file.stem}:{variant}" if variant else file.stem
    except (AttributeError, KeyError, TypeError, NameError, SyntaxError, ImportError) as error:
        cause = " ".join(str(error).replace("\\n", " ").split())
        raise UserError(f"Cannot load {file}: {type(error).__name__}: {cause}") from None
    if file.stem in shipped:
        config.preset = config.name
    return config


def flatten(settings: ConfigDict | Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Gives each value by its dotted key."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, ConfigDict | Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = tuple(value) if isinstance(value, list) else value
    return flat


def override(config: ConfigDict, key: str, text: str) -> None:
    """Sets a dotted key from the text of a flag."""
    keys = flatten(config)
    if key not in keys:
        close = difflib.get_close_matches(key, keys, 1)
        hint = f"Did you mean {close[0]}?" if close else "docs/settings.md lists the settings."
        raise UserError(f"There is no setting {key}. {hint}")
    parent, _, name = key.rpartition(".")
    owner = config[parent] if parent else config
    kind = owner.get_type(name)
    try:
        owner[name] = _parse(text, kind)
    except (KeyError, TypeError, ValueError, SyntaxError):
        wanted = {bool: "true or false", int: "a whole number", tuple: "numbers such as (4,8)"}
        raise UserError(f"{key} takes {wanted.get(kind, 'a number')}, not '{text}'.") from None


def _parse(text: str, kind: type) -> Any:
    if kind is bool:
        return {"true": True, "1": True, "false": False, "0": False}[text.lower()]
    if kind is tuple:
        numbers = tuple(ast.literal_eval(f"[{text.strip().strip('()[]')}]"))
        if not all(isinstance(number, int | float) for number in numbers):
            raise ValueError(text)
        return numbers
    return kind(text)
