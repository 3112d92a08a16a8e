"""From resolved settings to the objects that they describe."""

import dataclasses
import types
from collections.abc import Callable

import flax.linen as nn
import jax
from ml_collections import ConfigDict

from chrf_jax.backbones import BACKBONES
from chrf_jax.base import files
from chrf_jax.base.errors import UserError, some
from chrf_jax.base.taxonomy import Taxonomy
from chrf_jax.data.images import Preparation
from chrf_jax.methods.acnet.method import Acnet
from chrf_jax.methods.chrf.cof import OrthogonalFusion
from chrf_jax.methods.chrf.method import Chrf
from chrf_jax.methods.method import Method
from chrf_jax.recipe import phase_names
from chrf_jax.training.optimizer import Phase

FUSIONS = {"orthogonal": OrthogonalFusion, "none": None}


def method(config: ConfigDict, taxonomy: Taxonomy, fusion_source: str = "") -> Method:
    """`fusion_source` is the code of the user's own fusion module, if the settings name one."""
    model = config.model
    if model.backbone not in BACKBONES:
        raise UserError(f"model.backbone is '{model.backbone}', not one of {some(BACKBONES, 20)}.")
    backbone = BACKBONES[model.backbone]
    if config.data.image_size < backbone.stride():
        raise UserError(f"data.image_size must be {backbone.stride()} or more for this backbone.")
    automatic = "float32" if jax.default_backend() == "cpu" else "bfloat16"
    settings = model.to_dict() | {
        "backbone": dataclasses.replace(backbone, dilate=model.get("dilate", False)),
        "ancestors": taxonomy.ancestors,
        "dtype": automatic if model.dtype == "auto" else model.dtype,
        "remat": config.train.remat,
    }
    kind: type[Method]
    if model.method == "chrf":
        kind = Chrf
        if model.branch_stages >= (stages := len(backbone.strides)):
            raise UserError(f"model.branch_stages must be below {stages} for this backbone.")
        settings["regions"] = model.regions if model.rfm else ()
        settings["fusion"] = _fusion(model.fusion, fusion_source)
    else:
        kind = Acnet
        settings["leaf_width"] = model.leaf_expansion * model.width
        if model.pool_below_root is None:  # the tree works at 1/16 of the image
            settings["pool_below_root"] = backbone.stride(-1) < 16
    fields = {field.name for field in dataclasses.fields(kind)}
    return kind(**{key: value for key, value in settings.items() if key in fields})


def read_fusion_source(config: ConfigDict) -> str:
    """Reads the file of a `model.fusion` of the form FILE.py:CLASS."""
    fusion = config.model.get("fusion", "none")
    if fusion in FUSIONS:
        return ""
    if ".py:" not in fusion:
        raise UserError(
            f"model.fusion is '{fusion}', but must be {some(FUSIONS)} or FILE.py:CLASS."
        )
    return files.read_text(files.absolute(fusion.rpartition(":")[0]))


def _fusion(name: str, source: str) -> Callable[..., nn.Module] | None:
    if name in FUSIONS:
        return FUSIONS[name]
    file, _, class_name = name.rpartition(":")
    module = types.ModuleType(__name__)  # dataclasses look their module up by its name
    exec(compile(source, file, "exec"), vars(module))
    if not hasattr(module, class_name):
        raise UserError(f"model.fusion names {class_name}, which {file} does not define.")
    return getattr(module, class_name)


def phases(config: ConfigDict) -> list[Phase]:
    return [
        Phase(
            batch_size=phase.batch_size,
            rate=phase.peak_rate,
            steps=phase.total_steps,
            freeze_trunk=phase.freeze_trunk,
            weight_decay=phase.weight_decay,
            momentum=config.train.momentum,
            rate_in_momentum=config.train.rate_in_momentum,
            backbone_rate_factor=config.train.backbone_rate_factor,
            with_validation=phase.with_validation,
            warmup_steps=phase.warmup_steps,
            milestone_steps=phase.milestone_steps,
            milestone_factor=phase.milestone_factor,
            step_factor=phase.step_factor,
        )
        for phase in (config.train[name] for name in phase_names(config))
    ]


def preparation(config: ConfigDict, train: bool) -> Preparation:
    data = config.data
    ratio = data.train_resize_ratio if train else data.test_resize_ratio
    return Preparation(
        size=data.image_size,
        resize=round(data.image_size * ratio),
        keep_aspect=data.resize == "shorter_side",
        flip=train and data.flip,
    )
